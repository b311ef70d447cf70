package sandbox

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/yurt-sandbox/yurt/internal/egress/gatewayd"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/guest/envd"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/tapnet"
	"github.com/yurt-sandbox/yurt/internal/vmm"
)

// guestTimeout bounds a call that the guest should answer at once. It allows for an emulated guest on a busy host.
const guestTimeout = 2 * time.Minute

// Sandbox is one VM and all that serves it.
type Sandbox struct {
	host *Host
	dir  string
	id   string
	vm   string
	spec Spec
	log  *slog.Logger
	// gateway is there from the start, and passes traffic once a step has opened it.
	gateway *gatewayd.Gateway
	// timeline is nil if the task lacks the identity that snapshots need, or the node has no Vault.
	timeline *timeline
	// witness is nil unless the pool recovers its sandboxes. vetted is set once it has answered.
	witness Witness
	vetted  atomic.Bool
	lease   lease

	// life is cancelled when the sandbox ends. ready is closed when its steps have run or failed,
	// closed when what they made is undone, and done when all that it held is released.
	life                context.Context
	endLife             context.CancelFunc
	ready, closed, done chan struct{}
	startErr            error
	// claimed is closed once the guest runs for good.
	claimed chan struct{}

	// The steps set these before ready is closed.
	network *tapnet.Namespace
	machine vmm.Machine
	guest   *guest.Client
	envd    *envd.Client
	closers []func()

	// These keep two changes of policy, and two copies of local/, from overtaking each other.
	changingPolicy, copyingLocal sync.Mutex

	// freezing orders the freezes and thaws of a running VM, and guards frozen and waking.
	freezing sync.Mutex
	frozen   bool
	waking   bool // wakeGuest is at work
	revoked  atomic.Bool

	// asker is the request that the next start or pause is for, in whose trace it belongs.
	asker atomic.Pointer[context.Context]

	// lastUsed is in Unix nanoseconds. attached is the guest's last word on whether it has a client.
	lastUsed atomic.Int64
	attached atomic.Bool
	sampler  sampler

	mu        sync.Mutex
	record    record
	held      bool // by a claim
	timer     *time.Timer
	announce  Announcer
	pausing   *pause
	successor *Sandbox
	// tunnels is cancelled, by closeTunnels, to cut the connections into the guest.
	tunnels      context.Context
	closeTunnels context.CancelFunc
}

// ID is the name by which users know the sandbox.
func (s *Sandbox) ID() string { return s.id }

// Ready waits until the sandbox is warm or running, or returns why it could not start.
func (s *Sandbox) Ready(ctx context.Context) error {
	select {
	case <-s.ready:
		return s.startErr
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Wait returns once the sandbox has ended and its VM is gone.
func (s *Sandbox) Wait(ctx context.Context) (Outcome, error) {
	select {
	case <-s.done:
		if next := s.next(); next != nil {
			return next.Wait(ctx)
		}
		return s.current().Outcome, nil
	case <-ctx.Done():
		return Outcome{}, ctx.Err()
	}
}

// next is the sandbox that has taken this slot's place, or nil.
func (s *Sandbox) next() *Sandbox {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.successor
}

// Ended reports whether the sandbox has ended or is ending.
func (s *Sandbox) Ended() bool { return s.life.Err() != nil }

// Collect notes that the outcome has been taken, so that the task's next start is a new sandbox.
func (s *Sandbox) Collect() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.record.Collected = true
	return s.record.save(s.dir)
}

// Usage is what the VM costs the host. It is zero once the VM is gone.
func (s *Sandbox) Usage() vmm.Usage {
	select {
	case <-s.ready:
	default:
		return vmm.Usage{}
	}
	if s.machine == nil || s.Ended() {
		return vmm.Usage{}
	}
	usage, _ := s.machine.Usage() // it fails only for a VM that has just ended
	return usage
}

// Envd is the client of the guest's commands and files.
func (s *Sandbox) Envd() (*envd.Client, error) {
	if err := s.mustBeRunning(); err != nil {
		return nil, err
	} else if s.host.space.stops(s) {
		return nil, s.errDiskFull()
	}
	return s.envd, nil
}

// User is who runs the sandbox's command. Empty is the template's user.
func (s *Sandbox) User() string { return s.spec.User }

func (s *Sandbox) mustBeRunning() error {
	switch s.current().State {
	case nodeapi.Running:
		if s.revoked.Load() {
			return s.errRevoked()
		} else if s.lease.lapsed() {
			return s.errFenced()
		}
		return nil
	case ended, nodeapi.Pausing:
		return s.errGone()
	default:
		return fault.New(fault.Conflict, "%s is a slot that nobody has claimed, and it is frozen; create a sandbox through yurt's API", s.id)
	}
}

// errGone is the answer for a sandbox that has stopped running.
func (s *Sandbox) errGone() error {
	if r := s.current(); r.State == nodeapi.Pausing || r.Paused != nil {
		return fault.New(fault.SandboxPaused, "sandbox %s is paused; resume it first", s.id)
	} else if r.State == nodeapi.Running && s.witness != nil {
		return s.errFenced()
	}
	return errNotFound(s.id)
}

func errNotFound(id string) error {
	return fault.New(fault.SandboxNotFound, "sandbox %s was not found; it may have timed out or been destroyed", id)
}

func (s *Sandbox) current() record {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.record
}

// update is the one way that a live sandbox's record changes. The change counts only once it is stored.
func (s *Sandbox) update(change func(*record)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.record.State == ended {
		return errNotFound(s.id)
	}
	changed, before := s.record, s.record.Deadline
	change(&changed)
	if err := changed.save(s.dir); err != nil {
		return err
	}
	if s.record = changed; !changed.Deadline.Equal(before) {
		s.armTimer()
	}
	return nil
}

// amend is update for what a user asks. It refuses once a pause has begun, whose snapshot may lack the change.
func (s *Sandbox) amend(change func(*record)) error {
	pausing := false
	err := s.update(func(r *record) {
		if pausing = r.State == nodeapi.Pausing; !pausing {
			change(r)
		}
	})
	if pausing {
		return s.errGone()
	}
	return err
}

// armTimer makes the timer agree with the record's deadline. The caller holds mu.
func (s *Sandbox) armTimer() {
	if s.timer != nil {
		s.timer.Stop()
	}
	if deadline := s.record.Deadline; !deadline.IsZero() && s.record.State != ended {
		s.timer = time.AfterFunc(time.Until(deadline), func() { s.expire(deadline) })
	}
}
