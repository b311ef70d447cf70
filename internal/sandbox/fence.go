package sandbox

import (
	"cmp"
	"context"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/fence"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/spec"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
)

const (
	// renewals is how many times a lease is renewed in its length.
	renewals = 5
	// A VM that waits for its record asks soon at first, and then at a steady pace.
	firstAsk, steadyAsk = 50 * time.Millisecond, time.Second
	askTimeout          = 5 * time.Second
	// fencePatience is how long a call waits for a fence to lift. After a plugin's restart that takes one read.
	fencePatience = 2 * time.Second
)

var fences = telemetry.Node.Counter("yurt_node_fences_total", "Times that a VM was frozen because the node could not confirm its record.")

// Witness tells a node what the cluster holds of its sandboxes. *fence.Witness is one.
type Witness interface {
	Raised(context.Context) (bool, error)
	Verdict(ctx context.Context, id string, generation int) (lifecycle.Verdict, error)
}

// recoverable reports whether the API would start the sandbox elsewhere if this node fell silent.
func (r record) recoverable() bool { return r.Spec.RecoverAfter > 0 && r.Lifecycle.SnapshotEvery > 0 }

func (r record) needsLease() bool { return r.recoverable() || r.Unconfirmed }

// vet makes sure, once for a slot, that its identity can renew a lease.
func (s *Sandbox) vet(ctx context.Context) error {
	if s.witness == nil || s.vetted.Load() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	_, err := s.witness.Raised(ctx)
	if err == nil {
		_, err = s.witness.Verdict(ctx, s.id, 0)
	}
	s.vetted.Store(err == nil)
	return err
}

// vetFor refuses to make a slot into a sandbox that would be frozen at the end of its first lease.
func (s *Sandbox) vetFor(ctx context.Context, lifecycle spec.Lifecycle) error {
	if lifecycle.SnapshotEvery == 0 {
		return nil
	}
	return s.vet(ctx)
}

// takeLease is for a claim. No record can be doubted before the claim has returned, so it needs no read.
func (s *Sandbox) takeLease(asked time.Time) {
	if r := s.current(); r.Unconfirmed {
		s.lease.restore(asked.Add(min(fence.StartLease, r.Spec.RecoverAfter)))
	} else if r.recoverable() {
		s.lease.restore(asked.Add(r.Spec.RecoverAfter))
	}
}

func (s *Sandbox) errFenced() error {
	return fault.New(fault.Unavailable, "sandbox %s is frozen until its node is in touch with Nomad again, or it is recovered on another; try again shortly", s.id)
}

// awaitLease gives a fence a moment to lift.
func (s *Sandbox) awaitLease(ctx context.Context) {
	for began := time.Now(); s.lease.lapsed() && time.Since(began) < fencePatience && ctx.Err() == nil && !s.Ended(); {
		s.sleep(firstAsk)
	}
}

// keepLease renews the lease, and keeps the VM frozen whenever that has lapsed.
func (s *Sandbox) keepLease() {
	var fenced, mayBeFrozen bool
	var failure error
	for pause := firstAsk; !s.Ended() && s.current().Paused == nil && s.current().Crash == nil; pause = min(2*pause, steadyAsk) {
		// A process that has just started asks before it freezes the VM. Otherwise a lapse comes first.
		if s.current().needsLease() && (pause == firstAsk || fenced || !s.lease.lapsed()) {
			var restored bool
			restored, failure = s.renew()
			s.gateway.ShareLease()
			mayBeFrozen = mayBeFrozen || restored
		}
		switch lapsed := s.lease.lapsed(); {
		case s.Ended():
			return
		case lapsed && !fenced:
			fenced = true
			s.fence(failure)
		case !lapsed && fenced:
			fenced = false
			s.event("The sandbox is confirmed, and goes on")
		}
		mayBeFrozen = mayBeFrozen && !s.unfence()
		switch r := s.current(); {
		case fenced || mayBeFrozen || r.Unconfirmed:
			s.sleep(s.lease.atMost(pause))
		case r.recoverable():
			s.sleep(s.lease.atMost(r.Spec.RecoverAfter / renewals))
		default:
			return
		}
	}
}

// renew times the lease from before its read, however late the answer. It reports whether that ended a lapse.
func (s *Sandbox) renew() (restored bool, _ error) {
	ctx, cancel := s.limited(s.life, s.lease.atMost(askTimeout))
	defer cancel()
	r := s.current()
	if !r.Unconfirmed && !s.lease.lapsed() {
		// A fence is removed once its sandboxes are given up, so its absence renews only an unbroken lease.
		asked, raised, err := s.timeline.tenant.fence.read(ctx, s.witness, r.Spec.RecoverAfter/renewals)
		if err != nil || (!raised && s.lease.extend(asked.Add(r.Spec.RecoverAfter))) {
			return false, err
		}
	}
	asked := time.Now()
	verdict, err := s.witness.Verdict(ctx, s.id, r.Generation)
	if verdict == lifecycle.Stale {
		s.endIf(Outcome{Reason: "its record has given this copy up"}, func() bool { return s.record.Paused == nil })
	}
	if verdict != lifecycle.Confirmed {
		return false, err
	}
	s.mu.Lock()
	if s.record.Unconfirmed {
		s.record.Unconfirmed = false
		_ = s.record.save(s.dir) // or a later process confirms it again
	}
	if s.record.State == nodeapi.Running && s.tunnels.Err() != nil {
		s.openTunnels()
	}
	s.mu.Unlock()
	restored = s.lease.restore(asked.Add(r.Spec.RecoverAfter))
	if !r.recoverable() {
		s.lease.waive()
	}
	return restored, nil
}

// fence stops what is under way. Nothing new has got in or out since the lease lapsed.
func (s *Sandbox) fence(cause error) {
	fences.WithLabelValues().Inc()
	s.gateway.Cut()
	s.mu.Lock()
	s.closeTunnels()
	s.mu.Unlock()
	ctx, cancel := s.bounded(s.life)
	defer cancel()
	if err := s.freeze(ctx); err != nil && !s.Ended() {
		s.log.Warn("cannot freeze the VM", "error", err)
	}
	s.warn("The sandbox is frozen, since it may be recovered on another node",
		cmp.Or(cause, fault.New(fault.Unavailable, "its record does not confirm this copy")))
}

// unfence thaws the VM. It reports false if a snapshot or a pause has to finish first.
func (s *Sandbox) unfence() bool {
	if !s.timeline.turn.TryAcquire(1) {
		return false
	}
	defer s.timeline.turn.Release(1)
	if s.current().State != nodeapi.Running || s.lease.lapsed() {
		return false
	}
	s.thaw()
	return true
}

// fenceReading shares one read of the node's fence among a tenant's sandboxes.
type fenceReading struct {
	turn   *semaphore.Weighted
	asked  time.Time
	raised bool
}

func (f *fenceReading) read(ctx context.Context, w Witness, maxAge time.Duration) (asked time.Time, raised bool, _ error) {
	if err := f.turn.Acquire(ctx, 1); err != nil {
		return asked, false, err
	}
	defer f.turn.Release(1)
	if now := time.Now(); now.Sub(f.asked) >= maxAge {
		raised, err := w.Raised(ctx)
		if err != nil {
			return asked, false, err
		}
		f.asked, f.raised = now, raised
	}
	return f.asked, f.raised, nil
}
