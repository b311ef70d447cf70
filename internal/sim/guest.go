package sim

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"sync/atomic"

	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/node/host"
)

// fakeGuest is the agent in a VM.
type fakeGuest struct {
	host.Guest
	handle
}

var errFrozen = errors.New("the guest does not answer")

func (g fakeGuest) tell(ctx context.Context, what string, change func(*vm)) error {
	return g.alter(ctx, what, func(v *vm) error {
		if v.frozen {
			return errFrozen
		}
		change(v)
		return nil
	})
}

func (fakeGuest) WaitReady(context.Context, <-chan struct{}) error { return nil }
func (fakeGuest) Configure(context.Context, guest.Settings) error  { return nil }
func (fakeGuest) Rehearse(context.Context) error                   { return nil }
func (fakeGuest) Metrics(context.Context) (guest.Metrics, error)   { return guest.Metrics{}, nil }

func (g fakeGuest) Prepare(ctx context.Context, identity guest.Identity, _ map[string]string) error {
	return g.tell(ctx, "prepare", func(v *vm) { v.setHostname(identity.Hostname) })
}

func (g fakeGuest) Claim(ctx context.Context, _ map[string]string) error {
	return g.tell(ctx, "claim", func(*vm) {})
}

func (g fakeGuest) Flush(ctx context.Context) error {
	return g.tell(ctx, "syncfs", func(*vm) {})
}

func (g fakeGuest) Quiesce(ctx context.Context) error {
	return g.tell(ctx, "quiesce", func(v *vm) { v.quiesced = true })
}

func (g fakeGuest) Wake(ctx context.Context, reborn *guest.Rebirth) error {
	return g.tell(ctx, "wake", func(v *vm) {
		if v.quiesced = false; reborn != nil {
			v.setHostname(reborn.Hostname)
		}
	})
}

func (g fakeGuest) Dial(ctx context.Context, _ int) (net.Conn, error) {
	conn := &guestConn{}
	return conn, g.tell(ctx, "dial", func(v *vm) { conn.vm = v })
}

// guestConn is a connection to a server in the guest that keeps one number, in its memory and on its disk.
type guestConn struct {
	net.Conn
	vm     *vm
	closed atomic.Bool
}

func (c *guestConn) Close() error {
	c.closed.Store(true)
	return nil
}

// exchange is one request: it gives the server a new number, and sees the old one.
type exchange struct {
	value uint64
	// vm answered, and had these.
	vm           *vm
	memory, disk uint64
}

// Write takes the index of an exchange in world.exchanges, since only bytes pass through the node's tunnel.
func (c *guestConn) Write(request []byte) (int, error) {
	v := c.vm
	defer v.w.lock()()
	if c.closed.Load() || !v.runs() {
		return 0, errFrozen
	}
	e := v.w.exchanges[binary.BigEndian.Uint64(request)]
	e.vm, e.memory, e.disk = v, v.now.memory.sum(), v.now.disk.sum()
	page := e.value % uint64(len(v.now.memory))
	v.now.memory[page] += e.value - e.memory
	v.now.disk[page] += e.value - e.disk
	return len(request), nil
}
