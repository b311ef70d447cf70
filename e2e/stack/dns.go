package stack

import (
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/miekg/dns"
)

// DNS is the Internet's only name server, at Resolver. Gateways and the tests' own programs use it.
type DNS struct {
	mu      sync.Mutex
	records map[string]func() []netip.Addr
	queries []string
}

// Set gives a name its addresses. "*.example.com" covers every name below that has none of its own.
func (d *DNS) Set(name string, addrs ...netip.Addr) {
	d.SetFunc(name, func() []netip.Addr { return addrs })
}

// SetFunc asks answer at each query. Answers have a TTL of zero.
func (d *DNS) SetFunc(name string, answer func() []netip.Addr) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.records[dns.CanonicalName(name)] = answer
}

// Queries lists every name asked so far, of any type, in lower case and without the final dot.
func (d *DNS) Queries() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.queries)
}

func (d *DNS) lookup(name string) func() []netip.Addr {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.queries = append(d.queries, strings.TrimSuffix(name, "."))
	answer := d.records[name]
	for answer == nil && name != "" {
		_, name, _ = strings.Cut(name, ".")
		answer = d.records["*."+name]
	}
	return answer
}

// ServeDNS answers A and AAAA questions.
func (d *DNS) ServeDNS(w dns.ResponseWriter, request *dns.Msg) {
	reply := new(dns.Msg).SetReply(request)
	reply.RecursionAvailable = true
	defer func() { _ = w.WriteMsg(reply) }()

	question := request.Question[0] // The server has refused any other number.
	answer := d.lookup(dns.CanonicalName(question.Name))
	if answer == nil {
		reply.Rcode = dns.RcodeNameError
		return
	}
	header := dns.RR_Header{Name: question.Name, Rrtype: question.Qtype, Class: dns.ClassINET}
	for _, addr := range answer() {
		switch {
		case question.Qtype == dns.TypeA && addr.Is4():
			reply.Answer = append(reply.Answer, &dns.A{Hdr: header, A: addr.AsSlice()})
		case question.Qtype == dns.TypeAAAA && addr.Is6():
			reply.Answer = append(reply.Answer, &dns.AAAA{Hdr: header, AAAA: addr.AsSlice()})
		}
	}
}

// listen serves in the calling thread's network namespace, until the process ends.
func (d *DNS) listen(addr string) error {
	udp, err := net.ListenPacket("udp", addr)
	if err != nil {
		return err
	}
	tcp, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	for _, server := range []*dns.Server{{PacketConn: udp, Handler: d}, {Listener: tcp, Handler: d}} {
		go func() { _ = server.ActivateAndServe() }()
	}
	return nil
}
