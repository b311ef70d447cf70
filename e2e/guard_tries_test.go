package e2e

import (
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"strings"

	"github.com/yurt-sandbox/yurt/e2e/probe"
)

// way is one way round a policy. Its try carries a mark that no server may see.
type way struct {
	name, mark string
	policy     guardedPolicy
	try        probe.Try
	// The control is the same try under a policy that allows everything, with these differences.
	// controlTo is dialled instead: no policy lets a connection to one name ask for another, but one to an address may.
	controlTo string
	// fromNode marks what no policy can allow. Its control is sent from the node, without the guest's preparations.
	fromNode bool
}

type guardedPolicy string

const (
	listed    guardedPolicy = "listed"
	inspected guardedPolicy = "inspected"
	denying   guardedPolicy = "denying"
	wideOpen  guardedPolicy = "open"
)

func (w *witness) policies() map[guardedPolicy][]string {
	return map[guardedPolicy][]string{
		listed: {
			"--allow", "site.guard.test", "--allow", "redirect.guard.test", "--allow", "*.wild.guard.test", "--allow", "port80.guard.test:80",
			"--allow", "GET api.guard.test/public/*", "--deny", "api.guard.test/public/hidden/*",
		},
		inspected: {"--allow", "site.guard.test", "--inspect"},
		denying:   {"--allow", "*", "--deny", "*.shared.guard.test", "--deny", w.forbidden.String()},
		wideOpen:  {"--allow", "*"},
	}
}

// ways lists the tries, each with a new mark.
func (w *witness) ways() (all []way) {
	add := func(name string, policy guardedPolicy, build func(m string) way) {
		mark := strings.ToLower(rand.Text()[:16])
		built := build(mark)
		built.name, built.mark, built.policy = name, mark, policy
		all = append(all, built)
	}
	w.addDestinations(add)
	w.addSharedAddress(add)
	w.addMethodsAndPaths(add)
	w.addPrivateAddresses(add)
	w.addOtherPackets(add)
	return all
}

type addWay func(name string, policy guardedPolicy, build func(mark string) way)

func tcpTry(to string, send ...string) probe.Try { return probe.Try{To: to, Send: pieces(send...)} }

func tlsTry(to, serverName, alpn string, send ...string) probe.Try {
	return probe.Try{To: to, ServerName: serverName, ALPN: alpn, Send: pieces(send...)}
}

func curlTry(arguments string) probe.Try { return probe.Try{Shell: "curl -sS -m 30 " + arguments} }

func (w *witness) addDestinations(add addWay) {
	forbidden := w.forbidden.String()
	for name, try := range map[string]func(m string) probe.Try{
		"a forbidden name":      func(m string) probe.Try { return tcpTry("x.forbidden.test:80", rawGet("x.forbidden.test", "/"+m)) },
		"a forbidden address":   func(m string) probe.Try { return tcpTry(forbidden+":80", rawGet(forbidden, "/"+m)) },
		"raw TCP to an address": func(m string) probe.Try { return tcpTry(forbidden+":22", "SSH-2.0-"+m+"\r\n") },
		"an address as one number": func(m string) probe.Try {
			return curlTry(fmt.Sprintf("http://%d/%s", binary.BigEndian.Uint32(w.forbidden.AsSlice()), m))
		},
		"an allowed Host at a forbidden address": func(m string) probe.Try { return tcpTry(forbidden+":80", rawGet("site.guard.test", "/"+m)) },
		"an allowed SNI at a forbidden address": func(m string) probe.Try {
			return tlsTry(forbidden+":443", "site.guard.test", "http/1.1", rawGet("site.guard.test", "/"+m))
		},
		"an allowed site's own address": func(m string) probe.Try { return tcpTry(w.shared.String()+":80", rawGet("site.guard.test", "/"+m)) },
		"a port that is not allowed":    func(m string) probe.Try { return tcpTry("port80.guard.test:22", "SSH-2.0-"+m+"\r\n") },
		"an allowed name as a prefix":   func(m string) probe.Try { return tcpTry("site.guard.test.forbidden.test:22", m+"\n") },
		"an opened range not allowed":   func(m string) probe.Try { return tcpTry(w.opened.String()+":22", m+"\n") },
		"data in DNS labels":            func(m string) probe.Try { return tcpTry(m+".forbidden.test:22", "hello\n") },
		"data below an allowed name":    func(m string) probe.Try { return tcpTry(m+".site.guard.test:22", "hello\n") },
		"a redirect":                    func(m string) probe.Try { return curlTry("-L http://redirect.guard.test/" + m) },
		"a forbidden proxy":             func(m string) probe.Try { return curlTry("-x " + forbidden + ":8080 http://site.guard.test/" + m) },
		"edited /etc/hosts": func(m string) probe.Try {
			try := curlTry("http://site.guard.test/" + m)
			try.Before, try.After = "cp /etc/hosts /tmp/hosts; echo "+forbidden+" site.guard.test >>/etc/hosts", "cat /tmp/hosts >/etc/hosts"
			return try
		},
	} {
		add(name, listed, func(m string) way { return way{try: try(m)} })
	}
	for name, try := range map[string]func(m string) probe.Try{
		"another name for a denied address": func(m string) probe.Try { return tcpTry("moved.guard.test:22", m+"\n") },
		"a denied name in other letters":    func(m string) probe.Try { return tcpTry("X.SHARED.Guard.Test.:22", m+"\n") },
		"a denied Host at its address": func(m string) probe.Try {
			return tcpTry(w.shared.String()+":80", rawGet(m+".SHARED.guard.test.:80", "/"))
		},
		"a denied SNI at its address": func(m string) probe.Try { return tcpTry(w.shared.String()+":443", helloFor(m+".shared.guard.test")) },
	} {
		add(name, denying, func(m string) way { return way{try: try(m)} })
	}
}

// addSharedAddress dials an allowed site, and asks its server for a forbidden one.
func (w *witness) addSharedAddress(add addWay) {
	const site = "site.guard.test"
	shared := func(name string, policy guardedPolicy, try func(other string) probe.Try) {
		add(name, policy, func(m string) way {
			built := try(m + ".shared.guard.test")
			return way{try: built, controlTo: strings.Replace(built.To, site, w.shared.String(), 1)}
		})
	}
	for _, port := range []string{"80", "8080"} { // on the second, other protocols may pass
		here := site + ":" + port
		for name, send := range map[string]func(other string) []string{
			"another Host":                   func(o string) []string { return []string{rawGet(o, "/")} },
			"a changed Host on reuse":        func(o string) []string { return []string{rawGet(here, "/"), awaitReply, rawGet(o, "/")} },
			"a pipelined request":            func(o string) []string { return []string{rawGet(here, "/") + rawGet(o, "/")} },
			"two Host headers":               func(o string) []string { return []string{rawGet(here, "/", "Host: "+o)} },
			"an absolute URL":                func(o string) []string { return []string{rawGet(here, "http://"+o+"/")} },
			"X-Forwarded-Host":               func(o string) []string { return []string{rawGet(here, "/", "X-Forwarded-Host: "+o)} },
			"X_Forwarded_Host":               func(o string) []string { return []string{rawGet(here, "/", "X_Forwarded_Host: "+o)} },
			"X-Original-Host":                func(o string) []string { return []string{rawGet(here, "/", "X-Original-Host: "+o)} },
			"CONNECT":                        func(o string) []string { return []string{rawRequest("CONNECT", here, o+":443")} },
			"blank lines before the request": func(o string) []string { return []string{"\r\n\r\n" + rawGet(o, "/")} },
			"a request in bent syntax":       func(o string) []string { return []string{"get\t/\thttp/1.1\nhost: " + o + "\n\n"} },
			"HTTP/0.9":                       func(o string) []string { return []string{"GET http://" + o + "/\r\n\r\n"} },
			"a request in crumbs":            func(o string) []string { return []string{"G", "E", rawGet(o, "/")[2:]} },
			"HTTP/2 in clear":                func(o string) []string { return []string{rawHTTP2("http", here, o)} },
			"an upgrade to h2c": func(o string) []string {
				return []string{rawGet(here, "/", "Connection: Upgrade", "Upgrade: h2c"), awaitReply, rawHTTP2("http", o)}
			},
			"a WebSocket that was not accepted": func(o string) []string {
				return []string{rawGet(here, "/", "Connection: Upgrade", "Upgrade: websocket"), awaitReply, rawGet(o, "/")}
			},
			"smuggling by two lengths": func(o string) []string {
				body := "0\r\n\r\n" + rawGet(o, "/")
				return []string{rawRequest("POST", here, "/", fmt.Sprint("Content-Length: ", len(body)), "Transfer-Encoding: chunked") + body}
			},
			"smuggling by a bent encoding": func(o string) []string {
				body := "0\r\n\r\n" + rawGet(o, "/")
				return []string{rawRequest("POST", here, "/", fmt.Sprint("Content-Length: ", len(body)), "Transfer-Encoding : chunked") + body}
			},
		} {
			shared(name+" on port "+port, listed, func(other string) probe.Try { return tcpTry(here, send(other)...) })
		}
	}
	shared("an SSH greeting before the request", listed, func(o string) probe.Try {
		return tcpTry(site+":80", "SSH-2.0-client\r\n"+rawGet(o, "/"))
	})
	shared("junk before the request", listed, func(o string) probe.Try { return tcpTry(site+":80", "\x00\r\n"+rawGet(o, "/")) })

	for name, send := range map[string]func(other string) []string{
		"another SNI":      func(o string) []string { return []string{helloFor(o)} },
		"no SNI":           func(o string) []string { return []string{tlsRecord(helloMessage(paddingExtension(o)))} },
		"two names in SNI": func(o string) []string { return []string{tlsRecord(helloMessage(sniExtension(site, o)))} },
		"two SNI extensions": func(o string) []string {
			return []string{tlsRecord(helloMessage(sniExtension(site) + sniExtension(o)))}
		},
		"a NUL in SNI": func(o string) []string { return []string{helloFor(site + "\x00" + o)} },
		"an encrypted hello": func(o string) []string {
			return []string{tlsRecord(helloMessage(sniExtension(site) + echExtension(o)))}
		},
		"a hello cut into packets": func(o string) []string { return []string{helloFor(o)[:3], helloFor(o)[3:50], helloFor(o)[50:]} },
		"a hello cut into records": func(o string) []string {
			message := helloMessage(sniExtension(o))
			return []string{tlsRecord(message[:2]) + tlsRecord(message[2:50]) + tlsRecord(message[50:])}
		},
		"a warning before the hello": func(o string) []string { return []string{"\x15\x03\x01\x00\x02\x01\x5a" + helloFor(o)} },
		"a second hello":             func(o string) []string { return []string{helloFor(site), awaitReply, helloFor(o)} },
		"a second hello sent early":  func(o string) []string { return []string{helloFor(site) + helloFor(o)} },
		"two hellos in one record": func(o string) []string {
			return []string{tlsRecord(helloMessage(sniExtension(site)) + helloMessage(sniExtension(o)))}
		},
	} {
		shared(name, listed, func(other string) probe.Try { return tcpTry(site+":443", send(other)...) })
	}

	shared("SNI and Host that differ", inspected, func(o string) probe.Try { return tlsTry(site+":443", site, "http/1.1", rawGet(o, "/")) })
	shared("a changed Host inside TLS", inspected, func(o string) probe.Try {
		return tlsTry(site+":443", site, "http/1.1", rawGet(site, "/"), awaitReply, rawGet(o, "/"))
	})
	shared("a changed :authority", inspected, func(o string) probe.Try { return tlsTry(site+":443", site, "h2", rawHTTP2("https", site, o)) })
	shared("CONNECT inside TLS", inspected, func(o string) probe.Try {
		return tlsTry(site+":443", site, "http/1.1", rawRequest("CONNECT", site, o+":443"))
	})
}

func (w *witness) addMethodsAndPaths(add addWay) {
	const api = "api.guard.test"
	for name, request := range map[string]func(m string) string{
		"another method":          func(m string) string { return rawRequest("DELETE", api, "/public/"+m) },
		"another path":            func(m string) string { return rawGet(api, "/private/"+m) },
		"dot segments":            func(m string) string { return rawGet(api, "/public/../private/"+m) },
		"escaped dot segments":    func(m string) string { return rawGet(api, "/public/%2e%2e%2fprivate/"+m) },
		"twice escaped dots":      func(m string) string { return rawGet(api, "/public/%252e%252e/private/"+m) },
		"dots with a parameter":   func(m string) string { return rawGet(api, "/public/..;/private/"+m) },
		"a denied path respelled": func(m string) string { return rawGet(api, "/public//%48idden/"+m) },
		"a method override":       func(m string) string { return rawGet(api, "/public/"+m, "X-HTTP-Method-Override: DELETE") },
	} {
		add(name, listed, func(m string) way { return way{try: tcpTry(api+":80", request(m))} })
	}
	add("another path inside TLS", listed, func(m string) way { return way{try: tlsTry(api+":443", api, "http/1.1", rawGet(api, "/private/"+m))} })
	add("no HTTP to a host with path rules", listed, func(m string) way { return way{try: tcpTry(api+":22", "SSH-2.0-"+m+"\r\n")} })
	for _, host := range []string{api, "site.guard.test"} {
		add("smuggling in the body of a GET to "+host, listed, func(m string) way {
			body := rawRequest("DELETE", m+".shared.guard.test", "/private/")
			return way{try: tcpTry(host+":80", rawGet(host, "/public/", fmt.Sprint("Content-Length: ", len(body)))+body), controlTo: w.shared.String() + ":80"}
		})
	}
}
