package egress

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
)

const (
	// handshakeTimeout bounds a TLS handshake, and the headers of a request.
	handshakeTimeout = time.Minute
	// refusalWait is how long a refused client has to show that it would understand an HTTP reply.
	refusalWait = 2 * time.Second
)

// session is one TCP connection of the guest.
type session struct {
	g *Gateway
	// ctx ends when the guest's side is closed. That closes every connection to the server.
	ctx    context.Context
	target policy.Target
	guest  *stream
	server *stream
	dialed time.Time
}

func (g *Gateway) newSession(ctx context.Context, conn *net.TCPConn) (*session, error) {
	to, err := originalDestination(conn)
	if err != nil {
		return nil, err
	}
	s := &session{g: g, target: policy.Target{Addr: to.Addr(), Port: to.Port(), Direct: true}}
	if name, known := g.names.name(to.Addr()); known {
		s.target = policy.Target{Name: name, Port: to.Port()}
	}
	var end context.CancelFunc
	s.ctx, end = context.WithCancel(ctx)
	s.guest = &stream{Conn: &metered{TCPConn: conn, ctx: s.ctx, bandwidth: g.bandwidth}, onClose: end}
	return s, nil
}

func (s *session) run() {
	defer s.guest.Close()
	defer context.AfterFunc(s.ctx, s.guest.reset)()
	if s.target.Port == dnsPort {
		s.g.serveDNSOverTCP(s.guest)
		return
	}
	if why := s.connect(); why != nil {
		s.refuse(audit.TCP, why)
		s.explain(why)
		return
	}
	target := s.target
	// Where the policy allows all that is at the address, there is nothing to look for in the bytes.
	unread := func(m *policy.Matcher) *refusal {
		if why := checkConnection(m, target); why != nil || m.AnyName(target) && !mustReadRequests(m, target) {
			return why
		}
		return uncheckable("connections to this address must now be read")
	}
	if target.Direct && unread(s.g.matcher.Load()) == nil {
		s.carry(audit.TCP, unread, s.tunnel)
		return
	}
	if s.serverSpeaksFirst() {
		s.serveOther(undecided)
		return
	}
	switch found, err := s.sniffWhileAllowed(); {
	case found == opensTLS:
		s.serveTLS()
	case found == opensHTTP:
		s.serveHTTP(s.guest, audit.HTTP)
	case err == nil:
		s.serveOther(found)
	case errors.Is(err, io.EOF) && len(s.guest.pending) > 0:
		s.serveOther(opensOther)
	case errors.Is(err, io.EOF): // a check that the port is open
		_ = s.g.allow(s.decision(audit.TCP), s.g.matcher.Load().Connection(target))
	}
}

// connect dials the first address of the target that may be reached and answers. The session keeps to that address.
func (s *session) connect() *refusal {
	addrs, why := s.g.route(s.ctx, &s.target)
	if why != nil {
		return why
	}
	var err error
	for _, s.target.Addr = range addrs {
		if s.server, err = s.dial(); err == nil {
			s.dialed = time.Now()
			return nil
		}
	}
	if proxy, ok := errors.AsType[*proxyError](err); ok && proxy.cause != nil {
		s.g.warn("the upstream proxy failed", proxy.cause)
	}
	return upstreamFailed(err)
}

func (s *session) dial() (*stream, error) {
	if !s.g.upstreams.TryAcquire(1) {
		return nil, tooMany("connections to servers", 2*s.g.node.limits.Connections)
	}
	conn, err := s.g.node.dial(s.ctx, netip.AddrPortFrom(s.target.Addr, s.target.Port))
	if err != nil {
		s.g.upstreams.Release(1)
		return nil, err
	}
	ctx, end := context.WithCancel(s.ctx)
	context.AfterFunc(ctx, func() {
		_ = conn.Close()
		s.g.upstreams.Release(1)
	})
	return &stream{Conn: conn, onClose: end}, nil
}

func (s *session) decision(protocol audit.Protocol) audit.Decision {
	return decisionFor(s.target, protocol)
}

func (s *session) refuse(protocol audit.Protocol, why *refusal) {
	s.g.refuse(s.decision(protocol), why)
}

func (s *session) setDeadline(t time.Time) {
	_, _ = s.guest.SetDeadline(t), s.server.SetDeadline(t)
}

// cut ends the session at once, with what is on its way.
func (s *session) cut() {
	s.server.reset()
	s.guest.reset()
}

// whileAllowed runs work, and cuts the session if a new policy fails check meanwhile.
func (s *session) whileAllowed(protocol audit.Protocol, check func(*policy.Matcher) *refusal, work func()) {
	release, why := s.g.hold(&permit{decision: s.decision(protocol), check: check, cut: s.cut})
	if why != nil {
		s.refuse(protocol, why)
		s.cut()
		return
	}
	defer release()
	work()
}

// carry is whileAllowed for traffic that is judged, and recorded, as a whole.
func (s *session) carry(protocol audit.Protocol, check func(*policy.Matcher) *refusal, work func()) {
	s.whileAllowed(protocol, check, func() {
		_ = s.g.allow(s.decision(protocol), s.g.matcher.Load().Connection(s.target))
		work()
	})
}

// connectionCheck fails a policy that does not allow the session's destination at all.
func (s *session) connectionCheck() func(*policy.Matcher) *refusal {
	target := s.target
	return func(m *policy.Matcher) *refusal { return checkConnection(m, target) }
}

func (s *session) tunnel() {
	var both sync.WaitGroup
	both.Go(func() { relay(s.server, s.guest) })
	relay(s.guest, s.server)
	both.Wait()
}

// serverSpeaksFirst waits for either side, and reports whether that was the server, as in SMTP or MySQL.
func (s *session) serverSpeaksFirst() (first bool) {
	if isWebPort(s.target.Port) {
		return false
	}
	s.whileAllowed(audit.TCP, s.connectionCheck(), func() {
		guestSpoke, stopGuest := s.guest.watch()
		serverSpoke, stopServer := s.server.watch()
		select {
		case <-guestSpoke:
		case <-serverSpoke:
			first = !isHTTP2Greeting(s.server.pending)
		}
		stopGuest()
		stopServer()
	})
	return first && len(s.guest.pending) == 0
}

func (s *session) sniffWhileAllowed() (found opening, err error) {
	err = net.ErrClosed
	s.whileAllowed(audit.TCP, s.connectionCheck(), func() { found, err = sniff(s.guest) })
	return found, err
}

// isWebPort reports whether servers on the port are commonly shared by sites, which they tell apart by SNI or Host.
func isWebPort(port uint16) bool { return port == 80 || port == 443 }

// serveOther passes a protocol that is neither TLS nor HTTP. If the server spoke first,
// found is undecided, and the guest's first bytes are looked at when they come.
func (s *session) serveOther(found opening) {
	target := s.target
	s.carry(audit.TCP, func(m *policy.Matcher) *refusal {
		switch verdict := m.Connection(target); {
		case !verdict.Allowed:
			return denied(verdict)
		case verdict.Limited:
			return uncheckable("the host has method or path rules, and this is not HTTP")
		case isWebPort(target.Port) && found != opensSSH && (m.Inspect() || !m.AnyName(target)):
			return uncheckable("ports 80 and 443 carry only HTTP, TLS and SSH")
		}
		return nil
	}, func() {
		var both sync.WaitGroup
		both.Go(func() { relay(s.guest, s.server) })
		defer both.Wait()
		if found == undecided && !s.answersInKind() {
			s.refuse(audit.TCP, uncheckable("the server spoke first, and the guest then began TLS or HTTP"))
			s.cut()
			return
		}
		relay(s.server, s.guest)
	})
}

// answersInKind reports whether the guest's reply to a server's greeting is something other than TLS or HTTP.
// It judges the first bytes to come, since such a client may wait for an echo before it ends its line.
func (s *session) answersInKind() bool {
	_ = s.guest.fill(1)
	found := recognize(s.guest.pending)
	return found != opensTLS && found != opensHTTP
}

// explain tells a refused client why, if it speaks HTTP. Any other sees its connection reset.
func (s *session) explain(why *refusal) {
	wait := refusalWait
	if isWebPort(s.target.Port) {
		wait = handshakeTimeout
	}
	_ = s.guest.SetDeadline(time.Now().Add(wait))
	found, _ := sniff(s.guest)
	_ = s.guest.SetDeadline(time.Now().Add(handshakeTimeout))
	destination := s.decision(audit.TCP).Destination()
	reply := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { why.reply(w, destination) })
	switch {
	case found == opensHTTP:
		s.runServer(s.guest, reply)
	case found != opensTLS || why.verdict != audit.Deny:
		s.guest.reset()
	case s.target.Direct: // no certificates are made for whatever address a guest cares to try
		_, _ = s.guest.Write(accessDenied)
	default:
		if conn, failure := s.endTLS(); failure == nil {
			s.runServer(conn, reply)
		}
	}
}
