package sandbox

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/splice"
)

// acceptPause keeps a listener from spinning while the process is out of descriptors.
const acceptPause = 100 * time.Millisecond

// dial connects to envd or to a server on the guest's localhost. The connection is closed when the
// sandbox pauses or ends: a VM that is killed sends no reset, so its peers would otherwise wait for ever.
func (s *Sandbox) dial(ctx context.Context, port int) (net.Conn, error) {
	if port == guest.ControlPort {
		return nil, fault.New(fault.Forbidden, "port %d belongs to yurt's agent", port)
	}
	if s.host.space.stops(s) {
		return nil, s.errDiskFull()
	}
	dial := s.guest.Dial
	if port == guest.EnvdPort {
		dial = s.network.DialGuest
	}
	s.touch()
	s.mu.Lock()
	tunnels := s.tunnels
	s.mu.Unlock()
	ctx, cancel := s.bounded(ctx)
	defer cancel()
	defer context.AfterFunc(tunnels, cancel)()
	conn, err := dial(ctx, port)
	switch {
	case err == nil:
		return &mortalConn{Conn: conn, touch: s.touch, unwatch: context.AfterFunc(tunnels, func() { _ = conn.Close() })}, nil
	case tunnels.Err() != nil:
		return nil, s.errGone()
	case errors.Is(err, guest.ErrPortClosed):
		return nil, fault.New(fault.PortClosed, "nothing listens on port %d of sandbox %s", port, s.id)
	default:
		return nil, fault.Wrap(err, fault.Unavailable, "the agent of sandbox %s does not answer", s.id)
	}
}

// openTunnels lets connections into the guest live. The caller holds mu.
func (s *Sandbox) openTunnels() { s.tunnels, s.closeTunnels = context.WithCancel(s.life) }

type mortalConn struct {
	net.Conn
	touch   func()
	unwatch func() bool
}

func (c *mortalConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 {
		c.touch()
	}
	return n, err
}

func (c *mortalConn) Write(p []byte) (int, error) {
	c.touch()
	return c.Conn.Write(p)
}

func (c *mortalConn) Close() error {
	c.unwatch()
	return c.Conn.Close()
}

func (c *mortalConn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return c.Close()
}

func (s *Sandbox) openPorts(ctx context.Context) error {
	for _, port := range s.spec.Ports {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", port.Listen)
		if err != nil {
			return err
		}
		s.onRelease(func() { _ = listener.Close() })
		go s.forward(listener, port.To)
	}
	return nil
}

func (s *Sandbox) forward(listener net.Listener, port int) {
	<-s.ready
	for {
		outside, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(acceptPause)
			continue
		}
		go func() {
			defer outside.Close()
			// Nobody has checked a token here, so the agent stays out of reach whatever the spec says.
			if s.mustBeRunning() != nil || guest.IsAgentPort(port) {
				return
			}
			if inside, err := s.dial(s.life, port); err == nil {
				splice.Join(outside, inside)
			}
		}()
	}
}
