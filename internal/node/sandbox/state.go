package sandbox

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/node/keys"
	"github.com/yurt-sandbox/yurt/internal/node/lease"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

// guestTimeout bounds a call that the guest should answer at once. It allows for an emulated guest on a busy host.
const guestTimeout = 2 * time.Minute

// state is what all the parts of a sandbox share: its record, and how far its life has come.
type state struct {
	id, vm, dir string
	spec        Spec
	log         *slog.Logger
	// identity is nil if the task lacks the one that snapshots need, or the node has no Vault.
	identity *keys.Identity
	lease    lease.Lease
	// unrecorded is set if the last read of Nomad found no record of the sandbox.
	unrecorded atomic.Bool
	revoked    atomic.Bool

	// life is cancelled when the sandbox ends.
	life    context.Context
	endLife context.CancelFunc
	// ready is closed when the start's steps have run or failed, and claimed once the guest runs for a user.
	ready, claimed chan struct{}
	startErr       error
	// undo has a function for each thing that a step has made.
	undo []func()
	// onDeadline is called when the record's deadline passes.
	onDeadline func(time.Time)

	// requester is the context of the request that the next start or pause is for, in whose trace that belongs.
	requester atomic.Pointer[context.Context]
	lastUsed  atomic.Int64 // Unix nanoseconds

	mu       sync.Mutex
	record   Record
	reserved bool // by a claim
	timer    *time.Timer
	announce Announcer
	// tunnels is cancelled, by closeTunnels, to cut the connections into the guest.
	tunnels      context.Context
	closeTunnels context.CancelFunc
}

func (st *state) current() Record {
	st.mu.Lock()
	defer st.mu.Unlock()
	return st.record
}

// update changes a live sandbox's record. The change counts only once it is stored.
func (st *state) update(change func(*Record)) error {
	return st.updateIf(func(r *Record) bool { change(r); return true })
}

// advance is update for a change that goes with an event.
func (st *state) advance(event lifecycle.VMEvent, change func(*Record)) error {
	return st.updateIf(func(r *Record) bool { change(r); return r.Status.Apply(event) })
}

// amend is update for what a user asks. It refuses once a pause has begun, whose snapshot may lack the change.
func (st *state) amend(change func(*Record)) error {
	return st.updateIf(func(r *Record) bool { change(r); return !r.Status.Is(lifecycle.VMPausing) })
}

func (st *state) updateIf(change func(*Record) bool) error {
	st.mu.Lock()
	defer st.mu.Unlock()
	changed, before := st.record, st.record.Deadline
	if changed.Status.Is(lifecycle.VMEnded) {
		return ErrNotFound(st.id)
	} else if !change(&changed) {
		return st.record.errGone()
	} else if err := changed.save(st.dir); err != nil {
		return err
	}
	if st.record = changed; !changed.Deadline.Equal(before) {
		st.armTimer(0)
	}
	return nil
}

// armTimer sets the timer to the record's deadline, or to atLeast from now if that is later. The caller holds mu.
func (st *state) armTimer(atLeast time.Duration) {
	if st.timer != nil {
		st.timer.Stop()
	}
	if deadline := st.record.Deadline; !deadline.IsZero() && !st.record.Status.Is(lifecycle.VMEnded) {
		st.timer = time.AfterFunc(max(time.Until(deadline), atLeast), func() { st.onDeadline(deadline) })
	}
}

// ended reports whether the sandbox has ended or is ending.
func (st *state) ended() bool { return st.life.Err() != nil }

// end does not wait for the VM to go. Only the first end counts.
func (st *state) end(outcome Outcome) { st.endIf(outcome, always) }

func always(*Record) bool { return true }

// endIf calls condition with mu held, and reports whether the sandbox has ended.
func (st *state) endIf(outcome Outcome, condition func(*Record) bool) bool {
	st.mu.Lock()
	defer st.mu.Unlock()
	r := &st.record
	if r.Status.Is(lifecycle.VMEnded) {
		return true
	}
	if !condition(r) || !r.Status.Apply(lifecycle.EndVM) {
		return false
	}
	r.Outcome, r.Template.Settings, r.EndedAt = outcome, guest.Settings{}, time.Now().UTC()
	if outcome.Failed {
		st.tell("error", "Sandbox failed: "+outcome.Reason)
	} else if outcome.Reason != "" {
		st.tell("info", "Sandbox ended: "+outcome.Reason)
	}
	// Unlike any other change, an end goes ahead on a full disk.
	if err := r.save(st.dir); err != nil {
		st.log.Error("cannot store the sandbox's end", "error", err)
	}
	st.armTimer(0)
	st.endLife()
	return true
}

func (st *state) fail(err error) {
	st.end(Outcome{Failed: true, Why: lifecycle.Crashed, Reason: err.Error()})
}

func (st *state) awaitReady(ctx context.Context) error {
	if err := wait.Until(ctx, st.ready); err != nil {
		return err
	}
	return st.startErr
}

// within derives a context that also ends with the sandbox.
func (st *state) within(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(st.life, cancel)
	return ctx, func() { stop(); cancel() }
}

// limited is within, with a timeout.
func (st *state) limited(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	ctx, expire := context.WithTimeout(ctx, timeout)
	ctx, cancel := st.within(ctx)
	return ctx, func() { cancel(); expire() }
}

// sleep returns early if the sandbox ends.
func (st *state) sleep(duration time.Duration) { _ = wait.For(st.life, duration) }

// touch notes that somebody is using the sandbox.
func (st *state) touch() { st.lastUsed.Store(time.Now().UnixNano()) }

// openTunnels lets connections into the guest live, if the sandbox runs. The caller holds mu.
func (st *state) openTunnels() {
	if st.record.running() && st.tunnels.Err() != nil {
		st.tunnels, st.closeTunnels = context.WithCancel(st.life)
	}
}

func (st *state) cutTunnels() {
	st.mu.Lock()
	defer st.mu.Unlock()
	st.closeTunnels()
}

var (
	errNoIdentity = fault.New(fault.Invalid, `snapshots and a tenant's own templates need the plugin's vault block, and in the task: `+
		`identity { name = "yurt_snapshots", aud = ["yurt-snapshots"], ttl = "1h", file = true }`)
	errNoBroker = fault.New(fault.Invalid, `credentials and inspection need the gateway's identity; add to the task: `+
		`identity { name = "yurt_egress", aud = ["yurt-egress"], ttl = "1h", file = true }`)
	errSlotStopped = fault.New(nodeapi.NoSlot, "the slot was stopped while it was being claimed")
)

// ErrNotFound is the answer for a sandbox that the node does not have, or that has ended.
func ErrNotFound(id string) error {
	return fault.New(fault.SandboxNotFound, "sandbox %s was not found; it may have timed out or been destroyed", id)
}

// ErrTooLate is the answer to a claim for a generation that the API has given up.
func ErrTooLate(id string) error {
	return fault.New(fault.Conflict, "this start of sandbox %s came too late, and has been given up; try again", id)
}

func errFenced(id string) error {
	return fault.New(fault.Unavailable, "sandbox %s is frozen until its node is in touch with Nomad again, or it is recovered on another; try again shortly", id)
}

func errDiskFull(id string) error {
	return fault.New(fault.DiskFull, "the disk of its node is full, so sandbox %s is frozen; it has lost nothing, and goes on once the node has room", id)
}

// errGone is the answer for a sandbox that has stopped serving its user.
func (r Record) errGone() error {
	if r.Status.Is(lifecycle.VMPausing) || r.Paused != nil {
		return fault.New(fault.SandboxPaused, "sandbox %s is paused; resume it first", r.ID)
	} else if r.running() && r.Spec.RecoverAfter > 0 {
		return errFenced(r.ID)
	}
	return ErrNotFound(r.ID)
}

func (st *state) mustBeRunning() error {
	switch r := st.current(); {
	case r.Status.Is(lifecycle.VMEnded, lifecycle.VMPausing):
		return r.errGone()
	case !r.running():
		return fault.New(fault.Conflict, "%s is a slot that nobody has claimed, and it is frozen; create a sandbox through yurt's API", st.id)
	case st.revoked.Load():
		return fault.New(fault.KeyRevoked, "sandbox %s is frozen, since its tenant's key is revoked; resume it once it is paused and access is restored", st.id)
	case st.lease.Lapsed():
		return errFenced(st.id)
	}
	return nil
}
