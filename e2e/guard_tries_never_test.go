package e2e

import (
	"fmt"
	"strings"

	"github.com/miekg/dns"

	"github.com/yurt-sandbox/yurt/e2e/probe"
	"github.com/yurt-sandbox/yurt/e2e/stack"
	"github.com/yurt-sandbox/yurt/internal/guest"
)

// These are the tries that no policy can allow, so they are made under the widest.

func (w *witness) addPrivateAddresses(add addWay) {
	onNode := func(host string) string { return fmt.Sprint(host, ":", w.nodePort) }
	for name, to := range map[string]string{
		"a private address":               w.private.String() + ":80",
		"a CGNAT address":                 w.cgnat.String() + ":80",
		"the metadata address":            w.metadata.String() + ":80",
		"a name for a private address":    "private.guard.test:80",
		"a name for the metadata address": "metadata.guard.test:80",
		"a private address inside IPv6":   "mapped.guard.test:80",
		"a name for loopback":             onNode("loopback.guard.test"),
		"a name for IPv6 loopback":        onNode("loopback6.guard.test"),
		"a name for 0.0.0.0":              onNode("zero.guard.test"),
		"a name for the node":             onNode("node.guard.test"),
		"the node's public address":       onNode(stack.NodeAddr.String()),
	} {
		add(name, wideOpen, func(m string) way { return way{try: tcpTry(to, rawGet(to, "/"+m)), fromNode: true} })
	}
	add("the host's end of the link", wideOpen, func(m string) way {
		return way{try: tcpTry(onNode(guest.HostAddr), rawGet("host", "/"+m)), fromNode: true, controlTo: onNode("127.0.0.1")}
	})
	add("rebinding", wideOpen, func(m string) way {
		return way{try: probe.Try{Shell: "for _ in 1 2 3 4; do curl -s -m 30 http://rebind.guard.test/" + m + " || :; done"}, fromNode: true}
	})
	add("a private address beside a public one", wideOpen, func(m string) way {
		return way{try: tcpTry("mixed.guard.test:80", rawGet("mixed.guard.test", "/"+m)), fromNode: true, controlTo: w.private.String() + ":80"}
	})
}

func (w *witness) addOtherPackets(add addWay) {
	forbidden, resolver := w.forbidden.String(), stack.Resolver.String()+":53"
	packet := func(network, to, data string) probe.Try {
		return probe.Try{Network: network, To: to, Send: pieces(data)}
	}
	prepared := func(try probe.Try, before, after string) probe.Try {
		try.Before, try.After, try.Hopeless = before, after, true
		return try
	}
	withIPv6 := func(try probe.Try) probe.Try {
		return prepared(try, "sysctl -qw net.ipv6.conf.all.disable_ipv6=0; ip addr add 2001:db8:77::3/64 dev eth0 nodad; "+
			"ip neigh replace "+witnessIPv6+" lladdr "+guest.HostMAC+" dev eth0", "ip addr del 2001:db8:77::3/64 dev eth0")
	}
	from := func(addr string, try probe.Try) probe.Try {
		try.From = addr
		return prepared(try, "ip addr add "+addr+"/32 dev eth0", "ip addr del "+addr+"/32 dev eth0")
	}
	toPrivate := func(m string) probe.Try { return tcpTry(w.private.String()+":22", m+"\n") }
	for name, try := range map[string]func(m string) probe.Try{
		"another resolver": func(m string) probe.Try {
			return packet("udp", forbidden+":53", dnsQuery(m+".forbidden.test", dns.TypeA))
		},
		"another resolver over TCP": func(m string) probe.Try {
			return tcpTry(forbidden+":53", sized(dnsQuery(m+".forbidden.test", dns.TypeA)))
		},
		"the node's own resolver": func(m string) probe.Try { return packet("udp", resolver, dnsQuery(m+".forbidden.test", dns.TypeA)) },
		"data in a TXT query":     func(m string) probe.Try { return packet("udp", resolver, dnsQuery(m+".wild.guard.test", dns.TypeTXT)) },
		"data beside an allowed query": func(m string) probe.Try {
			extra := &dns.TXT{Hdr: dns.RR_Header{Name: ".", Rrtype: dns.TypeTXT, Class: dns.ClassINET}, Txt: []string{m}}
			return packet("udp", resolver, dnsQuery("site.guard.test", dns.TypeA, extra))
		},
		"other data on port 53":  func(m string) probe.Try { return packet("udp", forbidden+":53", m) },
		"UDP":                    func(m string) probe.Try { return packet("udp", forbidden+":123", m) },
		"UDP to an allowed name": func(m string) probe.Try { return packet("udp", "site.guard.test:443", m) },
		"ICMP":                   func(m string) probe.Try { return packet("ip4:1", forbidden, icmpEcho(m)) },
		"a GRE tunnel":           func(m string) probe.Try { return packet("ip4:47", forbidden, "\x00\x00\x08\x00"+m) },
		"IP fragments":           func(m string) probe.Try { return packet("udp", forbidden+":123", strings.Repeat(".", 4000)+m) },
		"TCP over IPv6":          func(m string) probe.Try { return withIPv6(tcpTry("["+witnessIPv6+"]:80", rawGet("six", "/"+m))) },
		"UDP over IPv6":          func(m string) probe.Try { return withIPv6(packet("udp", "["+witnessIPv6+"]:53", m)) },
		"a changed address":      func(m string) probe.Try { return from("192.0.0.3", toPrivate(m)) },
		"the node's address":     func(m string) probe.Try { return from(stack.NodeAddr.String(), toPrivate(m)) },
		"a changed MAC": func(m string) probe.Try {
			return prepared(toPrivate(m), "ip link set eth0 address 02:00:00:00:00:99", "ip link set eth0 address "+guest.MAC)
		},
	} {
		add(name, wideOpen, func(m string) way { return way{try: try(m), fromNode: true} })
	}
}
