package egress

import (
	"crypto/tls"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/httpmatch"
)

var (
	errNoBroker    = uncheckable("the gateway must read this connection, and for that the job needs the yurt_egress identity")
	errPassthrough = uncheckable("the node's tls_passthrough setting has this host, so it can have no credential and no method or path rule")
)

// serveTLS checks the name in the guest's hello, and then passes TLS through or ends it.
func (s *session) serveTLS() {
	s.setDeadline(time.Now().Add(handshakeTimeout))
	first, err := peekHello(s.guest)
	if err != nil {
		s.refuseTLS(uncheckable("the TLS hello cannot be read"))
		return
	}
	if first.serverName != "" {
		named, why := claim(s.target, first.serverName, "the TLS server name")
		if why != nil {
			s.refuseTLS(why)
			return
		}
		s.target = named
	}
	target := s.target
	check := func(m *policy.Matcher) *refusal {
		if why := checkConnection(m, target); why != nil {
			return why
		}
		if first.serverName == "" && !target.Direct && !m.AnyName(target) {
			return deny(ruleMismatch, "the TLS hello names no server, so it could reach any site at that address")
		}
		return nil
	}
	matcher := s.g.matcher.Load()
	if why := check(matcher); why != nil {
		s.refuseTLS(why)
		return
	}
	if s.g.node.mustEndTLS(matcher, target, first) {
		if conn, why := s.endTLS(); why != nil {
			if !s.g.node.mustReadRequests(matcher, target) {
				why = blameECH(why)
			}
			s.refuse(audit.TLS, why)
		} else {
			s.serveHTTP(conn, audit.HTTPS)
		}
		return
	}
	s.carry(audit.TLS, func(m *policy.Matcher) *refusal {
		if why := check(m); why != nil || !s.g.node.mustEndTLS(m, target, first) {
			return why
		}
		return uncheckable("requests to this host must now be read")
	}, func() {
		if s.passHellos(first) {
			s.setDeadline(time.Time{})
			s.tunnel()
		}
	})
}

// blameECH explains a failure to end TLS that would have passed unread but for its ECH.
func blameECH(why *refusal) *refusal {
	const cause = "the TLS hello has ECH or a browser's decoy of it, which can hide another host, so turn ECH off in the client; "
	blamed := *why
	if why == errPassthrough {
		blamed.reason = "the node's tls_passthrough setting forbids reading this host"
	}
	blamed.reason = cause + blamed.reason
	return &blamed
}

// mustEndTLS treats a decoy like real ECH, from which nothing tells it. Neither can be cut out of a
// hello, which both ends sign. Nor does a server that has keys for ECH always admit to them.
func (n *Node) mustEndTLS(m *policy.Matcher, t policy.Target, h hello) bool {
	return n.mustReadRequests(m, t) || h.encrypted && !m.AnyName(t)
}

func (n *Node) mustReadRequests(m *policy.Matcher, t policy.Target) bool {
	return m.Inspect() && !n.passesThrough(t) || m.Connection(t).Limited || len(secretRules(m, t)) > 0
}

// passesThrough reports whether the operator forbids ending TLS to t. A name that the guest only claims does not count.
func (n *Node) passesThrough(t policy.Target) bool {
	return !t.Direct && slices.ContainsFunc(n.passthrough, func(h httpmatch.Host) bool { return h.HasName(t.Name) })
}

// passHellos sends the first hello, and holds back whatever follows it until the server has answered.
// A server that asks for a second hello may believe the name in that one, so it is checked too.
func (s *session) passHellos(first hello) bool {
	if s.guest.forward(s.server, first.size) != nil {
		return false
	}
	retry, size, err := peekRetry(s.server)
	if err != nil { // an alert, most likely, which the guest should see
		_ = s.server.forward(s.guest, len(s.server.pending))
		return false
	}
	if !retry {
		return true
	}
	if s.server.forward(s.guest, size) != nil {
		return false
	}
	for {
		record, err := peekRecord(s.guest, 0)
		if err != nil && !errors.Is(err, errNotHello) {
			return false
		}
		if err != nil || record[0] == recordHandshake {
			break
		}
		if s.guest.forward(s.server, len(record)) != nil { // early data, or the compatibility record
			return false
		}
	}
	second, err := peekHello(s.guest)
	if err != nil || second.serverName != first.serverName || second.encrypted && !first.encrypted {
		s.refuseTLS(deny(ruleMismatch, "the second TLS hello does not name the same server as the first"))
		return false
	}
	return true
}

func (s *session) refuseTLS(why *refusal) {
	s.refuse(audit.TLS, why)
	_, _ = s.guest.Write(accessDenied)
}

func (s *session) endTLS() (*tls.Conn, *refusal) {
	if s.g.node.passesThrough(s.target) {
		_, _ = s.guest.Write(accessDenied)
		return nil, errPassthrough
	}
	if s.g.broker == nil {
		_, _ = s.guest.Write(accessDenied)
		return nil, errNoBroker
	}
	certificate, err := s.g.broker.Certificate(s.ctx, siteOf(s.target))
	if err != nil {
		s.g.warn("cannot get an interception certificate", err)
		_, _ = s.guest.Write(accessDenied)
		return nil, failed(http.StatusServiceUnavailable, ruleInterception, "no certificate for the host: "+fault.Public(err).Message)
	}
	conn := tls.Server(s.guest, &tls.Config{
		Certificates:           []tls.Certificate{*certificate},
		NextProtos:             []string{"h2", "http/1.1"},
		SessionTicketsDisabled: true, // their key would end with this connection
	})
	if err := conn.Handshake(); err != nil {
		return nil, failed(http.StatusBadGateway, ruleInterception,
			"the client gave up the TLS handshake: it must speak HTTP and trust the guest's system certificates")
	}
	return conn, nil
}
