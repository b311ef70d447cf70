package egress

import (
	"errors"
	"net"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/httpmatch"
)

const (
	maxQueryBytes = 1232
	dnsTTL        = 30 // seconds
	dnsIdle       = 10 * time.Second
)

func (g *Gateway) serveDNS() {
	query := make([]byte, maxQueryBytes)
	for {
		n, from, err := g.udp.ReadFrom(query)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if reply := g.answer(query[:n]); reply != nil {
			_, _ = g.udp.WriteTo(reply, from)
		}
	}
}

func (g *Gateway) serveDNSOverTCP(conn net.Conn) {
	framed := dns.Conn{Conn: conn}
	for query := make([]byte, maxQueryBytes); conn.SetDeadline(time.Now().Add(dnsIdle)) == nil; {
		n, err := framed.Read(query)
		if err != nil {
			return
		}
		reply := g.answer(query[:n])
		if reply == nil {
			return
		}
		_, _ = framed.Write(reply)
	}
}

// answer replies from the policy alone. No query, and no part of one, leaves the node.
// A query that is broken or over the limit gets no reply; resolvers take that as a reason to ask again later.
func (g *Gateway) answer(packed []byte) []byte {
	if !g.queries.Allow() {
		g.queryFloodNotice.Do(func() {
			g.refuse(audit.Decision{Protocol: audit.DNS},
				deny(ruleDNSLimit, "queries beyond %d a second are dropped", g.node.limits.DNSPerSecond))
		})
		return nil
	}
	var query, reply dns.Msg
	if query.Unpack(packed) != nil || query.Response || query.Opcode != dns.OpcodeQuery || len(query.Question) != 1 {
		return nil
	}
	reply.SetReply(&query)
	reply.RecursionAvailable, reply.Compress = true, true
	reply.Answer, reply.Rcode = g.lookUp(query.Question[0])
	packed, _ = reply.Pack()
	return packed
}

func (g *Gateway) lookUp(question dns.Question) (answer []dns.RR, rcode int) {
	d := audit.Decision{Protocol: audit.DNS, Host: strings.ToLower(strings.TrimSuffix(question.Name, "."))}
	name, err := httpmatch.NormalName(question.Name)
	verdict := policy.Verdict{Rule: policy.RuleDefault, Reason: "not a host name"}
	matcher := g.matcher.Load()
	if err == nil {
		verdict = matcher.Name(name)
	}
	if !verdict.Allowed {
		if question.Qtype != dns.TypeAAAA { // it comes with an A query, and one line is enough
			g.refuse(d, denied(verdict))
		}
		return nil, dns.RcodeNameError
	}
	if question.Qtype != dns.TypeA || question.Qclass != dns.ClassINET {
		return nil, dns.RcodeSuccess
	}
	addr, err := g.names.address(matcher, name)
	if err != nil {
		g.warn("cannot store a name's stand-in address", err)
		return nil, dns.RcodeServerFailure
	}
	_ = g.allow(d, verdict)
	header := dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: dnsTTL}
	return []dns.RR{&dns.A{Hdr: header, A: addr.AsSlice()}}, dns.RcodeSuccess
}
