package egress

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
)

const (
	smallBuffer = 8 << 10
	largeBuffer = 128 << 10
)

// stream is a connection whose first bytes can be looked at before they are read.
type stream struct {
	net.Conn
	pending []byte
	onClose func()
}

func (s *stream) Read(p []byte) (int, error) {
	if len(s.pending) == 0 {
		return s.Conn.Read(p)
	}
	n := copy(p, s.pending)
	s.pending = s.pending[n:]
	return n, nil
}

// fill waits until at least n bytes are pending.
func (s *stream) fill(n int) error {
	for len(s.pending) < n {
		more := make([]byte, 2<<10)
		got, err := s.Conn.Read(more)
		if s.pending = append(s.pending, more[:got]...); got == 0 && err != nil {
			return err
		}
	}
	return nil
}

// forward sends on the first n pending bytes.
func (s *stream) forward(to io.Writer, n int) error {
	_, err := to.Write(s.pending[:n])
	s.pending = s.pending[n:]
	return err
}

// watch reads the first bytes in the background, and then closes spoke. No other read may
// start before stop, which leaves the stream as it was but for what is now pending.
func (s *stream) watch() (spoke <-chan struct{}, stop func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = s.fill(1)
	}()
	return done, func() {
		_ = s.SetReadDeadline(time.Unix(1, 0))
		<-done
		_ = s.SetReadDeadline(time.Time{})
	}
}

func (s *stream) CloseWrite() error {
	if conn, ok := s.Conn.(interface{ CloseWrite() error }); ok {
		return conn.CloseWrite()
	}
	return s.Close()
}

func (s *stream) Close() error {
	defer s.onClose()
	return s.Conn.Close()
}

// reset closes the connection and throws away what it has not yet delivered, so that the peer sees an error.
func (s *stream) reset() {
	if conn, ok := s.Conn.(interface{ SetLinger(int) error }); ok {
		_ = conn.SetLinger(0)
	}
	_ = s.Close()
}

// metered charges a guest's connection to its sandbox's bandwidth.
type metered struct {
	*net.TCPConn
	ctx       context.Context
	bandwidth *rate.Limiter
	fenced    func() bool
}

func (m *metered) Read(p []byte) (int, error) {
	n, err := m.TCPConn.Read(p[:min(len(p), largeBuffer)])
	if n > 0 {
		err = m.bandwidth.WaitN(m.ctx, n)
	}
	if m.fenced() {
		return 0, errFencedOff
	}
	return n, err
}

func (m *metered) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		part := p[written:min(len(p), written+largeBuffer)]
		if err = m.bandwidth.WaitN(m.ctx, len(part)); err == nil {
			var n int
			n, err = m.TCPConn.Write(part)
			written += n
		}
	}
	return written, err
}

var largeBuffers = sync.Pool{New: func() any { return new([largeBuffer]byte) }}

// relay copies until from ends, and passes that end on: an orderly one as a half-close, any other as a reset.
func relay(to, from *stream) {
	small := make([]byte, smallBuffer)
	for {
		n, err := copyOnce(to, from, small)
		if n == len(small) { // a large buffer is borrowed only while data flows
			large := largeBuffers.Get().(*[largeBuffer]byte)
			for n >= len(small) && err == nil {
				n, err = copyOnce(to, from, large[:])
			}
			largeBuffers.Put(large)
		}
		switch {
		case errors.Is(err, io.EOF):
			_ = to.CloseWrite()
			return
		case errors.Is(err, errPeerGone):
			return // the other direction still delivers that peer's last words, and then meets its error
		case err != nil:
			to.reset()
			return
		}
	}
}

var errPeerGone = errors.New("the receiving side has gone")

func copyOnce(to, from *stream, buffer []byte) (int, error) {
	n, err := from.Read(buffer)
	if n > 0 {
		if _, err := to.Write(buffer[:n]); err != nil {
			return n, errPeerGone
		}
	}
	return n, err
}

// flow is a connection or request under way, which a new policy must judge again.
type flow struct {
	decision audit.Decision
	check    func(*policy.Matcher) *refusal
	cut      func()
}

// track checks traffic against the present policy, and against each later one until it is released.
func (g *Gateway) track(f *flow) (release func(), why *refusal) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.fenced() {
		return nil, errFencedOff
	}
	if why := f.check(g.matcher.Load()); why != nil {
		return nil, why
	}
	g.flows[f] = struct{}{}
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.flows, f)
	}, nil
}

// SetPolicy replaces the sandbox's policy. What the new one does not allow has been cut when it returns.
func (g *Gateway) SetPolicy(p policy.Policy) error {
	matcher, err := policy.NewMatcher(g.pool, p)
	if err != nil {
		return err
	}
	if g.broker == nil && (matcher.Inspect() || len(p.Credentials)+len(p.Headers) > 0) {
		return fault.New(fault.Invalid, "credentials and inspect need Vault: give the job the yurt_egress identity, and the plugin a vault block")
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.matcher.Store(matcher)
	for f := range g.flows {
		if why := f.check(matcher); why != nil {
			f.cut()
			delete(g.flows, f)
			g.refuse(f.decision, deny(ruleChanged, "cut by rule %q: %s", why.rule, why.reason))
		}
	}
	return nil
}

var errFencedOff = deny(ruleFenced, "the node has lost touch with the cluster, and this sandbox may be running elsewhere")

// fenced asks at every read, so that a process which was suspended passes nothing on before its timers fire.
func (g *Gateway) fenced() bool { return g.isFenced != nil && g.isFenced() }

// Cut resets the connections and requests under way. Call it when Config.Fenced turns true.
func (g *Gateway) Cut() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for f := range g.flows {
		f.cut()
		delete(g.flows, f)
		g.refuse(f.decision, errFencedOff)
	}
}

// Sent returns all that the sandbox has sent, and the hosts to which it is still connected.
func (g *Gateway) Sent() audit.Outbound {
	g.mu.Lock()
	defer g.mu.Unlock()
	sent := g.audit.Sent()
	sent.Open = nil
	for f := range g.flows {
		sent.Open = append(sent.Open, audit.Decision{Host: f.decision.Host, Port: f.decision.Port}.Destination())
	}
	slices.Sort(sent.Open)
	sent.Open = slices.Compact(sent.Open)
	return sent
}

// Busy reports whether a connection or request of the guest is under way.
func (g *Gateway) Busy() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.flows) > 0
}
