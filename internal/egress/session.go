package egress

import (
	"context"
	"errors"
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
	if name, known := g.names.name(g.matcher.Load(), to.Addr()); known {
		s.target = policy.Target{Name: name, Port: to.Port()}
	}
	var end context.CancelFunc
	s.ctx, end = context.WithCancel(ctx)
	s.guest = &stream{Conn: &metered{TCPConn: conn, ctx: s.ctx, bandwidth: g.bandwidth, fenced: g.fenced}, onClose: end}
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
		if why := checkConnection(m, target); why != nil || m.AnyName(target) && !s.g.node.mustReadRequests(m, target) {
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
	case err == nil && len(s.guest.pending) > 0:
		s.serveOther(found)
	case err == nil: // the guest has closed its side unused, and may only listen
		s.carry(audit.TCP, s.connectionCheck(), s.tunnel)
	}
}

// connect dials the first address of the target that may be reached and answers. The session keeps to that address.
func (s *session) connect() *refusal {
	if s.g.fenced() {
		return errFencedOff
	}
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
	release, why := s.g.track(&flow{decision: s.decision(protocol), check: check, cut: s.cut})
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

// explain tells a refused client why, if it speaks HTTP. Any other sees its connection reset.
func (s *session) explain(why *refusal) {
	wait := refusalWait
	if isWebPort(s.target.Port) {
		wait = handshakeTimeout
	}
	_ = s.guest.SetDeadline(time.Now().Add(wait))
	found, _ := sniff(s.guest, 0)
	_ = s.guest.SetDeadline(time.Now().Add(handshakeTimeout))
	destination := s.decision(audit.TCP).Destination()
	reply := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { why.reply(w, destination) })
	switch {
	case found == opensHTTP:
		s.runServer(s.guest, reply, nil)
	case found != opensTLS || why.verdict != audit.Deny:
		s.guest.reset()
	case s.target.Direct: // no certificates are made for whatever address a guest cares to try
		_, _ = s.guest.Write(accessDenied)
	default:
		if conn, failure := s.endTLS(); failure == nil {
			s.runServer(conn, reply, nil)
		}
	}
}
