package sandbox

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/fence"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/node/host"
	"github.com/yurt-sandbox/yurt/internal/node/lease"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

const (
	// renewals is how many times a lease is renewed in its length.
	renewals = 5
	// A VM that waits for its record to name it reads soon at first, and then at a steady pace.
	firstRead, steadyRead = 50 * time.Millisecond, time.Second
	readTimeout           = 5 * time.Second
	// fencePatience is how long a call waits for a fence to lift. After a plugin's restart that takes one read.
	fencePatience = 2 * time.Second
)

// fencer keeps a sandbox from running here while the API may be starting it elsewhere.
// It renews the VM's lease by reading Nomad, and keeps the VM frozen whenever the lease has lapsed.
type fencer struct {
	st      *state
	vm      *vm
	gateway host.Gateway
	fences  *lease.Fences
	// nomad is nil unless the pool recovers its sandboxes. probed is set once it has answered.
	nomad  lease.Reader
	probed atomic.Bool
}

func newFencer(st *state, v *vm, gateway host.Gateway, node *Shared) *fencer {
	f := &fencer{st: st, vm: v, gateway: gateway, fences: &node.fences}
	if st.spec.RecoverAfter > 0 {
		f.nomad = node.Nomad(st.spec)
	}
	return f
}

// probe makes sure, once for a slot, that its identity can renew a lease.
// Otherwise a claim would make a sandbox that is frozen at the end of its first one.
func (f *fencer) probe(ctx context.Context) error {
	if f.nomad == nil || f.probed.Load() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	_, err := f.nomad.Raised(ctx)
	if err == nil {
		_, err = f.nomad.Verdict(ctx, f.st.id, 0)
	}
	f.probed.Store(err == nil)
	return err
}

// givenUp catches a claim that was held up while the API could not reach this node, and went on elsewhere.
// If Nomad does not answer, the start goes ahead, and its first lease bounds it.
func (f *fencer) givenUp(ctx context.Context, id string, generation int) bool {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	verdict, _ := f.nomad.Verdict(ctx, id, generation)
	return verdict == lifecycle.Stale
}

// grant gives the first lease. It needs no read, since the leader cannot suspect a sandbox before its claim has returned.
func (f *fencer) grant(claimed time.Time) {
	if r := f.st.current(); r.Unconfirmed {
		f.st.lease.Restore(claimed.Add(min(fence.StartLease, r.Spec.RecoverAfter)))
	} else if r.recoverable() {
		f.st.lease.Restore(claimed.Add(r.Spec.RecoverAfter))
	}
}

// awaitLease gives a fence a moment to lift.
func (f *fencer) awaitLease(ctx context.Context) {
	for began := time.Now(); f.st.lease.Lapsed() && time.Since(began) < fencePatience && ctx.Err() == nil && !f.st.ended(); {
		f.st.sleep(firstRead)
	}
}

// keepLease runs for as long as the VM needs a lease.
func (f *fencer) keepLease() {
	st, pauses := f.st, wait.Backoff(firstRead, steadyRead)
	var fenced, mayBeFrozen bool
	var failure error
	for first := true; !st.ended() && st.current().hasVM(); first = false {
		// A lapse is acted on before any more reading, except by a process that has just started: it has no lease yet.
		if st.current().needsLease() && (first || fenced || !st.lease.Lapsed()) {
			var restored bool
			restored, failure = f.renew()
			f.gateway.ShareLease()
			mayBeFrozen = mayBeFrozen || restored
		}
		switch lapsed := st.lease.Lapsed(); {
		case st.ended():
			return
		case lapsed && !fenced:
			fenced = true
			f.fence(failure)
		case !lapsed && fenced:
			fenced = false
			st.event("The sandbox is confirmed, and goes on")
		}
		mayBeFrozen = mayBeFrozen && !f.vm.tryThaw()
		switch r, pause := st.current(), pauses.NextBackOff(); {
		case fenced || mayBeFrozen || r.Unconfirmed:
			st.sleep(st.lease.AtMost(pause))
		case r.recoverable():
			st.sleep(st.lease.AtMost(r.Spec.RecoverAfter / renewals))
		default:
			return
		}
	}
}

// renew times the lease from before its read, however late the answer. It reports whether that ended a lapse.
func (f *fencer) renew() (restored bool, _ error) {
	st, r := f.st, f.st.current()
	ctx, cancel := st.limited(st.life, st.lease.AtMost(readTimeout))
	defer cancel()
	if !r.Unconfirmed && !st.lease.Lapsed() {
		// The leader removes a fence once it has given up its sandboxes, so the absence of one renews only an unbroken lease.
		asked, raised, err := f.fences.Read(ctx, r.Spec.Tenant, f.nomad, r.Spec.RecoverAfter/renewals)
		if err != nil || (!raised && st.lease.Extend(asked.Add(r.Spec.RecoverAfter))) {
			return false, err
		}
	}
	asked := time.Now()
	verdict, err := f.nomad.Verdict(ctx, r.ID, r.Generation)
	st.unrecorded.Store(verdict == lifecycle.Unrecorded)
	if verdict == lifecycle.Stale {
		st.endIf(Outcome{Reason: "its record has given this copy up"}, func(r *Record) bool { return r.Paused == nil })
	}
	if verdict != lifecycle.Confirmed {
		return false, err
	}
	st.mu.Lock()
	if st.record.Unconfirmed {
		st.record.Unconfirmed = false
		_ = st.record.save(st.dir) // or a later process confirms it again
	}
	st.openTunnels()
	st.mu.Unlock()
	restored = st.lease.Restore(asked.Add(r.Spec.RecoverAfter))
	if !r.recoverable() {
		st.lease.Waive()
	}
	return restored, nil
}

// fence stops what is under way. Nothing new has got in or out since the lease lapsed.
func (f *fencer) fence(cause error) {
	fenceCount.WithLabelValues().Inc()
	f.gateway.Cut()
	f.st.cutTunnels()
	f.vm.halt()
	f.st.warn("The sandbox is frozen, since it may be recovered on another node",
		cmp.Or(cause, fault.New(fault.Unavailable, "its record does not confirm this copy")))
}
