package sandbox

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/yurt-sandbox/yurt/internal/node/host"
	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

const (
	// quiesceTimeout is how long a snapshot waits for the agent. A guest cannot refuse one.
	quiesceTimeout       = 10 * time.Second
	fencedQuiesceTimeout = time.Second
	// flushTimeout is how long a guest gets to write out its files for a snapshot that has no memory.
	flushTimeout = time.Minute
)

var errNotFlushed = errors.New("the guest's writes are not all on its disk")

// vm is a sandbox's machine and its guest's agent. A snapshot, a lapsed lease, a revoked key
// and a full disk each freeze it, and it thaws only when none of them is left.
type vm struct {
	st   *state
	node *Shared
	// outOfSpace reports whether the disk guard keeps the VM frozen.
	outOfSpace func() bool
	// lacksMemory reports whether the VM has a backlog. Its VMM then answers no call while one of its devices waits for a page.
	lacksMemory func() bool

	// The start's steps set these.
	machine vmm.Machine
	net     *host.Network

	// saving is taken for a snapshot or an export, which must not be thawed by anybody else.
	saving *semaphore.Weighted
	// freezing orders the freezes and thaws, and guards the fields below. It is kept during calls to the guest.
	freezing *semaphore.Weighted
	frozen   bool
	waking   bool // wakeGuest is at work
}

func (v *vm) spec() vmm.Spec {
	r := v.st.current()
	shape := r.shape()
	return vmm.Spec{
		ID: r.VM, Dir: v.st.dir, Netns: host.NetnsPath(v.st.dir), BaseDisk: r.Template.BaseDisk, UID: r.UID,
		TopDisk: r.Template.TopDisk, ModulesDisk: r.Template.ModulesDisk,
		VCPUs: shape.VCPUs, MemoryMiB: shape.MemoryMiB, DiskMiB: shape.DiskMiB, DiskRate: v.node.DiskRate, Limits: r.limits(),
	}
}

// own takes the result of starting or finding a machine.
func (v *vm) own(machine vmm.Machine, err error) error {
	if err == nil {
		v.machine, v.st.undo = machine, append(v.st.undo, v.kill)
		v.st.current().Template.Keep()
	}
	return err
}

// connect takes the result of making or opening a network.
func (v *vm) connect(network *host.Network, err error) error {
	if err == nil {
		v.net, v.st.undo = network, append(v.st.undo, network.Close)
	}
	return err
}

// kill ends the machine alone. The sandbox then treats that as a crash, so a pool's keeps its disk.
func (v *vm) kill() {
	ctx, cancel := context.WithTimeout(context.Background(), guestTimeout)
	defer cancel()
	if err := v.machine.Kill(ctx); err != nil {
		v.st.log.Error("cannot kill the VM", "error", err)
	}
}

func (v *vm) logConsole() {
	if v.machine != nil {
		v.st.log.Warn("the guest's console", "tail", v.machine.Console())
	}
}

// usage is zero while there is no machine.
func (v *vm) usage() vmm.Usage {
	if !wait.Closed(v.st.ready) || v.machine == nil || v.st.ended() {
		return vmm.Usage{}
	}
	usage, _ := v.machine.Usage() // it fails only for a VM that has just ended
	return usage
}

func (v *vm) lock() (unlock func()) {
	_ = v.freezing.Acquire(context.Background(), 1) // it cannot fail
	return func() { v.freezing.Release(1) }
}

func (v *vm) isFrozen() bool {
	defer v.lock()()
	return v.frozen
}

// flush has the guest write out its files. The guest still runs meanwhile, and cannot put off a snapshot by stalling.
func (v *vm) flush(ctx context.Context) {
	if v.isFrozen() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, quiesceTimeout)
	defer cancel()
	if err := v.net.Guest.Flush(ctx); err != nil {
		v.st.log.Debug("the guest did not write out its files", "error", err)
	}
}

// freeze stops the guest's processes and then the VM, so that a copy can be told who it is before any of them runs.
func (v *vm) freeze(ctx context.Context) error {
	defer v.lock()()
	if v.frozen {
		return nil
	}
	if v.st.current().Crash != nil {
		return vmm.ErrGone
	}
	patience, cancel := v.patience(ctx)
	defer cancel()
	if err := v.net.Guest.Quiesce(patience); err != nil && ctx.Err() == nil {
		v.st.log.Warn("the guest's processes were not stopped for a snapshot", "error", err)
	}
	err := v.machine.Freeze(ctx)
	v.frozen = err == nil
	return err
}

// freezeFlushed is freeze for a snapshot that has no memory. It gives errNotFlushed unless the disk has every write of the guest's.
func (v *vm) freezeFlushed(ctx context.Context) error {
	if v.isFrozen() {
		return errNotFlushed
	}
	// The first pass may be slow, so it does without the lock, which a fence needs. The second is for a wakeGuest that came in between.
	if err := v.quiesceAndFlush(ctx); err != nil {
		return err
	}
	defer v.lock()()
	patience, cancel := v.patience(ctx)
	defer cancel()
	if err := v.quiesceAndFlush(patience); err != nil {
		return err
	}
	err := v.machine.Freeze(ctx)
	v.frozen = v.frozen || err == nil
	return err
}

// quiesceAndFlush stops the processes first, so that none has a write acknowledged after the flush.
func (v *vm) quiesceAndFlush(ctx context.Context) error {
	ctx, cancel := v.st.limited(ctx, flushTimeout)
	defer cancel()
	stopping, cancel := context.WithTimeout(ctx, quiesceTimeout)
	defer cancel()
	err := v.net.Guest.Quiesce(stopping)
	if err == nil {
		err = v.net.Guest.Flush(ctx)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", errNotFlushed, err)
	}
	return nil
}

// halt is freeze for a caller that can do nothing about a failure.
func (v *vm) halt() {
	for {
		mayStall := v.lacksMemory()
		ctx, cancel := v.st.limited(v.st.life, v.callTimeout())
		err := v.freeze(ctx)
		if cancel(); err == nil || v.st.ended() {
			return
		}
		v.st.log.Warn("cannot freeze the VM", "error", err)
		if !mayStall || !errors.Is(err, context.DeadlineExceeded) {
			return
		}
	}
}

// callTimeout is short for a VMM that may be waiting for the store, since such a call is repeated.
func (v *vm) callTimeout() time.Duration {
	if v.lacksMemory() {
		return 2 * quiesceTimeout
	}
	return guestTimeout
}

// haltAtOnce does not ask the guest first, which could write gigabytes while it stalls.
func (v *vm) haltAtOnce() {
	// The lock may be held for a call to the guest, so the first freeze does without. The second undoes a thaw that was under way.
	_ = v.machine.Freeze(v.st.life)
	defer v.lock()()
	if err := v.machine.Freeze(v.st.life); err == nil {
		v.frozen = true
	} else if !v.st.ended() {
		v.st.log.Warn("cannot freeze the VM", "error", err)
	}
}

// patience bounds a call to the agent that holds up a freeze. The leader starts another copy
// a few seconds after the lease has lapsed, so the guest must not be able to put off the fence.
func (v *vm) patience(ctx context.Context) (context.Context, context.CancelFunc) {
	if v.st.lease.Lapsed() {
		return context.WithTimeout(ctx, fencedQuiesceTimeout)
	}
	ctx, release := v.st.lease.Within(ctx)
	ctx, expire := context.WithTimeout(ctx, quiesceTimeout)
	return ctx, func() { expire(); release() }
}

// thaw undoes a whole or partial freeze, unless the key is revoked, the lease has lapsed or the disk is full.
// It takes no context, since a caller that has left must not leave the VM frozen.
func (v *vm) thaw() {
	defer v.lock()()
	if v.st.revoked.Load() || v.st.lease.Lapsed() || v.outOfSpace() || v.st.current().Crash != nil {
		return
	}
	v.frozen = false
	mayStall := v.lacksMemory()
	ctx, cancel := v.st.limited(context.Background(), v.callTimeout())
	defer cancel()
	if err := v.machine.Thaw(ctx); mayStall && errors.Is(err, context.DeadlineExceeded) {
		go func() {
			for v.st.sleep(time.Second); !v.st.ended() && !v.tryThaw(); {
				v.st.sleep(time.Second)
			}
		}()
		return
	} else if err != nil {
		if !v.st.ended() {
			v.st.warn("The VM did not go on after a snapshot", err)
			v.kill()
		}
		return
	}
	// Each wakeGuest would hold up the next freeze, so a guest that never answers must not collect them.
	if !v.waking {
		v.waking = true
		go v.wakeGuest()
	}
}

// tryThaw is thaw for a freeze that was not a snapshot's. It reports false if a snapshot or a pause has to finish first.
func (v *vm) tryThaw() bool {
	if !v.saving.TryAcquire(1) {
		return false
	}
	defer v.saving.Release(1)
	if !v.st.current().running() || v.st.lease.Lapsed() {
		return false
	}
	v.thaw()
	return true
}

// wakeGuest insists until the agent has let the processes go on, or they are frozen again.
func (v *vm) wakeGuest() {
	for !v.st.ended() && v.st.current().Crash == nil {
		unlock := v.lock()
		var err error
		if !v.frozen {
			ctx, cancel := v.patience(v.st.life)
			err = v.net.Guest.Wake(ctx, nil)
			cancel()
		}
		v.waking = err != nil
		if unlock(); err == nil {
			return
		}
		v.st.sleep(time.Second)
	}
}
