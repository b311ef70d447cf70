package sandbox

import (
	"context"
	"slices"
	"time"

	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/spec"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
)

// Claim implements nodeapi.Node.
func (h *Host) Claim(ctx context.Context, claim nodeapi.Claim) (nodeapi.Claimed, error) {
	if claim.Pool == "" || claim.Timeout <= 0 {
		return nodeapi.Claimed{}, fault.New(fault.Invalid, "a claim needs a pool and a timeout")
	}
	if err := (spec.Lifecycle{}).With(claim.Lifecycle).Validate(); err != nil {
		return nodeapi.Claimed{}, err
	}
	patience := time.NewTimer(claim.Patience)
	defer patience.Stop()
	for waited := false; ; waited = true {
		slot, warm, changed := h.holdSlot(claim)
		if slot != nil {
			defer h.letGo(slot)
			claimed, err := slot.claim(ctx, claim)
			claimed.Waited = waited || !warm
			return claimed, err
		}
		select {
		case <-changed:
		case <-patience.C:
			return nodeapi.Claimed{}, fault.New(nodeapi.NoSlot, "this node has no free slot of pool %q", claim.Pool)
		case <-ctx.Done():
			return nodeapi.Claimed{}, ctx.Err()
		}
	}
}

// holdSlot takes the oldest warm slot, else the oldest that is being prepared.
// If there is none it returns a channel that is closed when there may be.
func (h *Host) holdSlot(claim nodeapi.Claim) (slot *Sandbox, warm bool, changed <-chan struct{}) {
	h.mu.Lock()
	defer h.mu.Unlock()
	wanted := []nodeapi.State{nodeapi.Warm, nodeapi.Preparing}
	if claim.WarmOnly {
		wanted = wanted[:1]
	}
	for i := range wanted {
		for _, s := range h.slots {
			// A slot may turn warm between the two passes, so the second takes both states.
			if s.spec.Tenant == claim.Tenant && s.spec.Pool == claim.Pool && s.spec.Revision == claim.Revision && s.hold(wanted[:i+1]) {
				return s, i == 0, nil
			}
		}
	}
	return nil, false, h.slotsChanged
}

func (s *Sandbox) hold(states []nodeapi.State) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.held || !slices.Contains(states, s.record.State) {
		return false
	}
	s.held = true
	return true
}

// letGo ends a claim's hold. A slot that the claim did not use is free for the next.
func (h *Host) letGo(slot *Sandbox) {
	slot.mu.Lock()
	slot.held = false
	slot.mu.Unlock()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.refreshSlots()
}

// refreshSlots drops the slots that are used up, and wakes the claims that wait. The caller holds mu.
func (h *Host) refreshSlots() {
	h.slots = slices.DeleteFunc(h.slots, func(s *Sandbox) bool { return !unclaimed(s.current().State) })
	close(h.slotsChanged)
	h.slotsChanged = make(chan struct{})
}

func unclaimed(state nodeapi.State) bool { return state == nodeapi.Preparing || state == nodeapi.Warm }

func (s *Sandbox) claim(ctx context.Context, claim nodeapi.Claim) (nodeapi.Claimed, error) {
	s.tag(ctx)
	if err := s.admitClaim(ctx, claim); err != nil {
		return nodeapi.Claimed{}, err
	}
	if claim.From != nil {
		return s.host.claimFor(ctx, s, claim)
	}
	if err := s.vetFor(ctx, s.spec.Lifecycle.With(claim.Lifecycle)); err != nil {
		return nodeapi.Claimed{}, err
	}
	narrowed, err := s.narrow(ctx, claim.Egress)
	if err == nil {
		err = narrowed.OnlySecrets(claim.Secrets)
	}
	if err != nil {
		return nodeapi.Claimed{}, err
	}
	if err := s.wake(ctx, claim, narrowed); err != nil {
		s.End(Outcome{Failed: ctx.Err() == nil, Reason: "its claim did not finish: " + err.Error()})
		return nodeapi.Claimed{}, fault.Wrap(err, nodeapi.NoSlot, "the slot failed while it was being claimed")
	}
	return nodeapi.Claimed{Sandbox: s.view()}, nil
}

// admitClaim returns once the slot is warm. A request that is wrong need not wait for that to hear so.
func (s *Sandbox) admitClaim(ctx context.Context, claim nodeapi.Claim) error {
	if _, err := policy.Narrow(s.spec.Egress, claim.Egress); err != nil {
		return err
	}
	if err := s.host.space.admit(0); err != nil {
		return err
	}
	if s.timeline == nil && (claim.From != nil || s.spec.Lifecycle.With(claim.Lifecycle) != spec.Lifecycle{}) {
		return errNoIdentity
	}
	err := telemetry.Do(ctx, "check_key", s.checkKey)
	if err == nil {
		err = telemetry.Do(ctx, "await_slot", s.Ready)
	}
	if err != nil && s.Ended() && !s.current().Outcome.Failed {
		return fault.Wrap(err, nodeapi.NoSlot, "the slot was stopped while it was being prepared")
	}
	return err
}

func (s *Sandbox) wake(ctx context.Context, claim nodeapi.Claim, narrowed policy.Policy) (err error) {
	ctx, end := telemetry.Phase(ctx, "record_claim")
	defer end(&err)
	ctx, cancel := s.bounded(ctx)
	defer cancel()
	// From here on the guest may hold the caller's environment. After a crash it must not pass for a fresh slot.
	lifecycle := s.spec.Lifecycle.With(claim.Lifecycle)
	if err := s.update(func(r *record) { r.State, r.Egress, r.Lifecycle = nodeapi.Claiming, narrowed, lifecycle }); err != nil {
		return err
	}
	if err := addEnv(s.dir, claim.Env); err != nil {
		return err
	}
	s.takeLease(time.Now())
	if err := s.gateway.SetPolicy(narrowed); err != nil {
		return err
	}
	if err := telemetry.Do(ctx, "thaw_vm", s.machine.Thaw); err != nil {
		return err
	}
	greet := func(ctx context.Context) error { return s.guest.Claim(ctx, withPlaceholders(claim.Env, narrowed)) }
	if err := telemetry.Do(ctx, "wake_guest", greet); err != nil {
		return err
	}
	s.event("Sandbox %s is claimed, with a timeout of %s", s.id, claim.Timeout)
	return s.begin(claim.Timeout)
}

// begin makes a sandbox that is being claimed its caller's.
func (s *Sandbox) begin(timeout time.Duration) error {
	now := time.Now()
	if err := s.update(func(r *record) { r.State, r.StartedAt, r.Deadline = nodeapi.Running, now, now.Add(timeout) }); err != nil {
		return err
	}
	close(s.claimed)
	return nil
}

// Retire implements nodeapi.Node.
func (h *Host) Retire(ctx context.Context, allocID string) error {
	slot := h.find(func(s *Sandbox) bool { return s.spec.AllocID == allocID && s.spec.Pool != "" && !s.Ended() })
	if slot == nil {
		return fault.New(fault.SandboxNotFound, "this node has no slot in allocation %s", allocID)
	}
	if !slot.endIf(Outcome{Reason: "its pool no longer needs it"}, func() bool { return !slot.held && unclaimed(slot.record.State) }) {
		return fault.New(fault.Conflict, "the slot in allocation %s has been claimed", allocID)
	}
	_, err := slot.Wait(ctx)
	return err
}

func (s *Sandbox) view() nodeapi.Sandbox {
	s.mu.Lock()
	defer s.mu.Unlock()
	view := s.record.view()
	if s.held && unclaimed(view.State) {
		view.State = nodeapi.Claiming
	}
	if view.Unsavable = s.timeline == nil; !view.Unsavable {
		view.DataKey = s.timeline.tenant.keyring.Current()
	}
	return view
}
