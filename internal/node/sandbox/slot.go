package sandbox

import (
	"cmp"
	"context"
	"runtime"
	"time"

	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/spec"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

const (
	// yieldFor keeps a node that is never quiet from starving its pools.
	yieldFor  = 10 * time.Second
	yieldPoll = 10 * time.Millisecond
)

// Slot is a pool's VM until a request claims it. A claim first reserves the slot, so that no other claim gets it.
type Slot struct {
	st     *state
	vm     *vm
	egress *Egress
	fencer *fencer
	node   *Shared

	// forResume is set while a claim that starts from a snapshot has the slot, and vmSkipped once
	// the slot has gone without a VM for that reason. st.mu guards both.
	forResume, vmSkipped bool
}

// Reserve reports false if another claim has the slot, or it is in none of the states.
func (s *Slot) Reserve(states ...lifecycle.VMState) bool {
	s.st.mu.Lock()
	defer s.st.mu.Unlock()
	if s.st.reserved || !s.st.record.Status.Is(states...) {
		return false
	}
	s.st.reserved = true
	return true
}

// Unreserve ends a claim. If that did not use the slot, it is free for the next, unless it has no VM.
func (s *Slot) Unreserve() {
	s.st.endIf(Outcome{Reason: "the resume that it was made for did not start"}, func(*Record) bool {
		s.forResume = false
		return s.vmSkipped
	})
	s.st.mu.Lock()
	defer s.st.mu.Unlock()
	s.st.reserved = false
}

// Retire ends the slot. It reports false if a claim came first.
func (s *Slot) Retire(reason string) bool {
	return s.st.endIf(Outcome{Reason: reason}, func(r *Record) bool { return !s.st.reserved && r.Status.Unclaimed() })
}

// Admit returns once the reserved slot is warm. A request that is wrong need not wait for that to hear so.
func (s *Slot) Admit(ctx context.Context, claim nodeapi.Claim) error {
	st := s.st
	st.tag(ctx)
	st.mu.Lock()
	s.forResume = claim.From != nil
	st.mu.Unlock()
	if _, err := policy.Narrow(st.spec.Egress, claim.Egress); err != nil {
		return err
	}
	if err := s.node.Space.Admit(0); err != nil {
		return err
	}
	if st.identity == nil && (claim.From != nil || !st.spec.Lifecycle.With(claim.Lifecycle).IsZero()) {
		return errNoIdentity
	}
	err := telemetry.Do(ctx, "check_key", s.checkKey)
	if err == nil {
		err = telemetry.Do(ctx, "await_slot", st.awaitReady)
	}
	if err != nil && st.ended() && !st.current().Outcome.Failed {
		return fault.Wrap(err, nodeapi.NoSlot, "the slot was stopped while it was being prepared")
	}
	return err
}

func (s *Slot) checkKey(ctx context.Context) error { return checkKey(ctx, s.st, s.node.Tenants) }

// Claim makes the admitted slot the caller's sandbox.
func (s *Slot) Claim(ctx context.Context, claim nodeapi.Claim) error {
	life := s.st.spec.Lifecycle.With(claim.Lifecycle)
	if life.SnapshotEvery > 0 {
		if err := s.fencer.probe(ctx); err != nil {
			return err
		}
	}
	narrowed, err := s.egress.narrow(ctx, claim.Egress)
	if err == nil {
		err = narrowed.OnlySecrets(claim.Secrets)
	}
	if err != nil {
		return err
	}
	if err := s.wake(ctx, claim, narrowed, life); err != nil {
		s.st.end(Outcome{Failed: ctx.Err() == nil, Reason: "its claim did not finish: " + err.Error()})
		return fault.Wrap(err, nodeapi.NoSlot, "the slot failed while it was being claimed")
	}
	return nil
}

func (s *Slot) wake(ctx context.Context, claim nodeapi.Claim, narrowed policy.Policy, life spec.Lifecycle) (err error) {
	s.node.claiming.Add(1)
	defer s.node.claiming.Add(-1)
	ctx, end := telemetry.Phase(ctx, "record_claim")
	defer end(&err)
	ctx, cancel := s.st.limited(ctx, guestTimeout)
	defer cancel()
	// From here on the guest may hold the caller's environment. After a crash it must not pass for a fresh slot.
	if err := s.st.advance(lifecycle.BeginClaim, func(r *Record) { r.Egress, r.Lifecycle = narrowed, life }); err != nil {
		return err
	}
	if err := addEnv(s.st.dir, claim.Env); err != nil {
		return err
	}
	s.fencer.grant(time.Now())
	if err := s.egress.gateway.SetPolicy(narrowed); err != nil {
		return err
	}
	if err := telemetry.Do(ctx, "thaw_vm", s.vm.machine.Thaw); err != nil {
		return err
	}
	greet := func(ctx context.Context) error {
		return s.vm.net.Guest.Claim(ctx, withPlaceholders(claim.Env, narrowed))
	}
	if err := telemetry.Do(ctx, "wake_guest", greet); err != nil {
		return err
	}
	s.st.event("Sandbox %s is claimed, with a timeout of %s", s.st.id, claim.Timeout)
	return s.handOver(claim.Timeout)
}

// handOver is the last step of a claim.
func (s *Slot) handOver(timeout time.Duration) error {
	now := time.Now()
	err := s.st.advance(lifecycle.BeginRun, func(r *Record) { r.StartedAt, r.Deadline = now, now.Add(timeout) })
	if err == nil {
		close(s.st.claimed)
	}
	return err
}

// awaitClaim reports false if the sandbox ends before it has a user.
func (s *Slot) awaitClaim() bool {
	if s.st.current().Status.Unclaimed() && s.st.identity != nil {
		_ = s.checkKey(s.st.life)     // so that the claim's check has logged in already
		_ = s.fencer.probe(s.st.life) // and the claim need not ask Nomad
	}
	return wait.Until(s.st.life, s.st.claimed) == nil
}

// awaited reports whether somebody waits for this VM's start: a claim, or a plain job.
func (s *Slot) awaited() bool {
	s.st.mu.Lock()
	defer s.st.mu.Unlock()
	return s.st.reserved || s.st.spec.Pool == ""
}

// skipVM makes the slot warm with no VM if a resume is waiting for it, since that would only throw the VM away.
func (s *Slot) skipVM(context.Context) error {
	s.st.mu.Lock()
	s.vmSkipped = s.forResume
	skipped := s.vmSkipped
	if s.st.mu.Unlock(); !skipped {
		return nil
	}
	return cmp.Or(s.st.advance(lifecycle.KeepWarm, func(*Record) {}), errNoMoreSteps)
}

// yield delays a slot that nobody waits for, while creates, resumes and forks have half the processors.
// Each of those empties a slot, and the refill would otherwise take as much time from them as they need themselves.
func (s *Slot) yield(ctx context.Context) error {
	busy := func() bool { return 2*int(s.node.claiming.Load()) >= runtime.NumCPU() }
	for began := time.Now(); busy() && !s.awaited() && time.Since(began) < yieldFor; {
		if err := wait.For(ctx, yieldPoll); err != nil {
			return err
		}
	}
	return nil
}

// rehearse makes a slot's first command as quick as its later ones. It is for a slot with time to spare.
func (s *Slot) rehearse(ctx context.Context) error {
	if err := s.yield(ctx); err != nil || s.awaited() {
		return err
	}
	ctx, cancel := s.st.limited(ctx, guestTimeout)
	defer cancel()
	return s.vm.net.Guest.Rehearse(ctx)
}

func (s *Slot) keepWarm(ctx context.Context, env map[string]string) error {
	if err := s.vm.machine.Freeze(ctx); err != nil {
		return err
	}
	if err := addEnv(s.st.dir, env); err != nil {
		return err
	}
	s.st.event("Slot %s is warm, on %s", s.st.id, s.node.VMMName)
	return s.st.advance(lifecycle.KeepWarm, func(*Record) {})
}
