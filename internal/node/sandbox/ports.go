package sandbox

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/guest/envd"
	"github.com/yurt-sandbox/yurt/internal/node/space"
	"github.com/yurt-sandbox/yurt/internal/splice"
)

// acceptPause keeps a listener from spinning while the process is out of descriptors.
const acceptPause = 100 * time.Millisecond

// Ports makes connections into the guest.
type Ports struct {
	st    *state
	vm    *vm
	space *space.Guard
}

// Envd is the client of the guest's commands and files.
func (p *Ports) Envd() (*envd.Client, error) {
	if err := p.st.mustBeRunning(); err != nil {
		return nil, err
	} else if p.space.Stops(p.st.vm) {
		return nil, errDiskFull(p.st.id)
	}
	return p.vm.net.Envd, nil
}

// Dial connects to envd or to a server on the guest's localhost. The connection is closed when the
// sandbox pauses or ends: a VM that is killed sends no reset, so its peers would otherwise wait for ever.
func (p *Ports) Dial(ctx context.Context, port int) (net.Conn, error) {
	st := p.st
	if port == guest.ControlPort {
		return nil, fault.New(fault.Forbidden, "port %d belongs to yurt's agent", port)
	}
	if p.space.Stops(st.vm) {
		return nil, errDiskFull(st.id)
	}
	dial := p.vm.net.Guest.Dial
	if port == guest.EnvdPort {
		dial = p.vm.net.Dial
	}
	st.touch()
	st.mu.Lock()
	tunnels := st.tunnels
	st.mu.Unlock()
	ctx, cancel := st.limited(ctx, guestTimeout)
	defer cancel()
	defer context.AfterFunc(tunnels, cancel)()
	conn, err := dial(ctx, port)
	switch {
	case err == nil:
		return &tunnel{Conn: conn, touch: st.touch, unwatch: context.AfterFunc(tunnels, func() { _ = conn.Close() })}, nil
	case tunnels.Err() != nil:
		return nil, st.current().errGone()
	case errors.Is(err, guest.ErrPortClosed):
		return nil, fault.New(fault.PortClosed, "nothing listens on port %d of sandbox %s", port, st.id)
	default:
		return nil, fault.Wrap(err, fault.Unavailable, "the agent of sandbox %s does not answer", st.id)
	}
}

// tunnel counts its traffic as use of the sandbox.
type tunnel struct {
	net.Conn
	touch   func()
	unwatch func() bool
}

func (c *tunnel) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 {
		c.touch()
	}
	return n, err
}

func (c *tunnel) Write(p []byte) (int, error) {
	c.touch()
	return c.Conn.Write(p)
}

func (c *tunnel) Close() error {
	c.unwatch()
	return c.Conn.Close()
}

func (c *tunnel) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return c.Close()
}

// listen opens the ports of the task's network block on the host.
func (p *Ports) listen(ctx context.Context) error {
	for _, port := range p.st.spec.Ports {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", port.Listen)
		if err != nil {
			return err
		}
		p.st.undo = append(p.st.undo, func() { _ = listener.Close() })
		go p.forward(listener, port.To)
	}
	return nil
}

func (p *Ports) forward(listener net.Listener, port int) {
	<-p.st.ready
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
			if p.st.mustBeRunning() != nil || guest.IsAgentPort(port) {
				return
			}
			if inside, err := p.Dial(p.st.life, port); err == nil {
				splice.Join(outside, inside)
			}
		}()
	}
}
