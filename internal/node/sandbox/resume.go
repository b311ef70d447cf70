package sandbox

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/spec"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
)

// Resume is a claim that starts from a snapshot: a resume, a fork or a rewind. The slot's own VM is
// of no use to it, so the slot ends and a new sandbox takes its place in the allocation.
type Resume struct {
	// Record is that of the new sandbox.
	Record Record
	// Undone has the requests that a rewind cannot take back.
	Undone audit.Outbound

	slot    *Sandbox
	claim   nodeapi.Claim
	lineage *snapshot.Lineage
	from    *source
	started bool
}

// NewResume takes a slot that has admitted the claim. Prepare, Start and Close are to follow.
func NewResume(slot *Sandbox, claim nodeapi.Claim) *Resume {
	slot.node.claiming.Add(1)
	return &Resume{slot: slot, claim: claim}
}

// Prepare fetches the snapshot, and checks all that the caller can have got wrong. A failure leaves the slot warm.
func (c *Resume) Prepare(ctx context.Context) error {
	slot, origin, r := c.slot, c.claim.From, &c.Record
	if origin.Sandbox != "" && !snapshot.ValidSandbox(origin.Sandbox) {
		return ErrNotFound(origin.Sandbox)
	}
	if *r = slot.st.current(); !r.Status.Apply(lifecycle.BeginClaim) {
		return errSlotStopped
	}
	r.VM, r.Events, r.MadeAt = newID(), nil, time.Now()
	r.ID, r.Generation, r.Still = cmp.Or(origin.Sandbox, r.VM), origin.Generation, origin.Still
	// If this node is cut off before it can answer, the API resumes the sandbox elsewhere.
	r.Unconfirmed = origin.Sandbox != "" && r.Spec.RecoverAfter > 0

	c.lineage = slot.st.identity.Tenant.Keyring.Lineage(slot.st.identity.Key, slot.node.Cache, r.ID, r.VM)
	err := telemetry.Do(ctx, "fetch_snapshot", c.inherit)
	if err == nil {
		err = slot.node.Space.Admit(c.from.unpackedSize())
	}
	if err == nil && r.needsLease() {
		err = slot.fencer.probe(ctx)
	}
	if err == nil && r.Unconfirmed && slot.fencer.givenUp(ctx, r.ID, r.Generation) {
		err = ErrTooLate(r.ID)
	}
	return err
}

// inherit opens the snapshot, and puts in the record what the new sandbox takes from it.
func (c *Resume) inherit(ctx context.Context) (err error) {
	claim, origin, r := c.claim, c.claim.From, &c.Record
	var left *snapshot.Manifest
	if origin.Left != "" {
		if left, err = c.lineage.Load(ctx, origin.Left); err != nil {
			return err
		}
	}
	if c.from, err = openSource(ctx, c.slot.node, c.lineage, r.Spec.Tenant, origin.Snapshot, useOf(origin)); err != nil {
		return err
	}
	latest := c.from.saved
	if left != nil {
		if latest, err = savedIn(left); err != nil {
			return err
		}
	}
	if origin.Egress != nil { // the sandbox ran on after its last snapshot, on a node that was then lost
		latest.Egress = *origin.Egress
		latest.Outbound.Gaps++
	}
	if origin.Sandbox != "" {
		before := c.from.Outbound
		if c.from.Sandbox != origin.Sandbox {
			before = before.Fork()
		}
		r.Outbound, r.Events, c.Undone = latest.Outbound, latest.Events, latest.Outbound.Since(before, c.from.Time)
	}
	switch {
	case origin.Still:
		r.Egress, r.Lifecycle = policy.Policy{}, spec.Lifecycle{}
	case origin.Afresh:
		r.Lifecycle = r.Spec.Lifecycle.With(claim.Lifecycle)
		r.Egress, err = c.slot.Egress.narrow(ctx, claim.Egress)
	default:
		r.Egress, r.Lifecycle = latest.Egress, latest.Lifecycle.With(claim.Lifecycle)
	}
	return cmp.Or(err, r.Egress.OnlySecrets(claim.Secrets), r.startFrom(c.from))
}

func useOf(origin *nodeapi.Origin) use {
	switch {
	case origin.Disk:
		return asDisk
	case origin.Sandbox != "" || origin.Still:
		return asResume
	}
	return asFork
}

// Start ends the slot and begins the new sandbox, which the slot's task follows from now on.
// earlier is the last sandbox of the same id on this node, or nil.
func (c *Resume) Start(ctx context.Context, uid int, earlier *Sandbox) (*Sandbox, error) {
	c.Record.UID = uid
	slot, s := c.slot, assemble(c.slot.node, c.Record)
	if err := s.st.makeDir(); err != nil {
		return nil, err
	}
	slot.st.endIf(Outcome{Reason: "its allocation goes on as sandbox " + s.ID()}, func(r *Record) bool {
		r.Collected, r.Succeeded, s.st.announce, c.started = true, true, slot.st.announce, true
		slot.successor.Store(s)
		return true
	})
	if !c.started {
		s.st.endLife()
		return nil, errors.Join(errSlotStopped, os.RemoveAll(s.st.dir))
	}
	s.st.requester.Store(&ctx)
	s.fencer.grant(c.Record.MadeAt)
	steps := c.steps(s)
	if earlier != nil {
		earlier.End(Outcome{Reason: "a later generation has started"})
		steps = slices.Insert(steps, 0, step{"end the earlier generation", earlier.awaitClosed}) // the two would write to one egress log
	}
	s.begin(steps)
	return s, nil
}

func (c *Resume) steps(s *Sandbox) []step {
	l := s.newLaunch(c.claim.Env, c.from)
	start, greet := "resume the VM", "wake the guest"
	if c.from.diskOnly {
		start, greet = "boot the VM from its disk", "set up the guest"
	}
	steps := []step{
		{"find the tenant's CA", l.findCA},
		{"restore the gateway's names", l.restoreNames},
		{"make the network", l.createNetwork},
		{"open the gateway", s.Egress.open},
		{start, l.startVM},
	}
	if !c.Record.Still {
		steps = append(steps, step{greet, l.greetGuest})
	}
	if !c.Record.Still && len(c.Record.Spec.Ports) > 0 {
		steps = append(steps, step{"take over the ports", c.slot.awaitClosed}, step{"open the ports", s.Ports.listen})
	}
	return append(steps, step{"record the claim", func(context.Context) error {
		s.st.event("Sandbox %s has started from snapshot %s, with a timeout of %s", s.ID(), c.from.ID, c.claim.Timeout)
		return s.Slot.handOver(c.claim.Timeout)
	}})
}

// Close is to be called once the new sandbox is past its steps, or was never started.
func (c *Resume) Close(ctx context.Context) {
	if c.from != nil {
		c.from.close()
	}
	if c.lineage != nil && !c.started {
		c.slot.node.Holds.Release(ctx, c.lineage)
	}
	c.slot.node.claiming.Add(-1)
}
