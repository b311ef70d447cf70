package sandbox

import (
	"cmp"
	"context"
	"os"
	"time"

	"github.com/yurt-sandbox/yurt/internal/egress"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/spec"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
	"github.com/yurt-sandbox/yurt/internal/template"
)

// claimFor gives a held slot's allocation to a sandbox that starts from a snapshot. All that
// the caller can have got wrong is checked first, so that such a claim leaves the slot warm.
func (h *Host) claimFor(ctx context.Context, slot *Sandbox, claim nodeapi.Claim) (nodeapi.Claimed, error) {
	h.reviving.Add(1)
	defer h.reviving.Add(-1)
	origin := *claim.From
	if origin.Sandbox != "" && !snapshot.ValidSandbox(origin.Sandbox) {
		return nodeapi.Claimed{}, errNotFound(origin.Sandbox)
	}
	r := slot.current()
	r.VM, r.Events, r.State, r.MadeAt = newID(), nil, nodeapi.Claiming, time.Now()
	r.ID, r.Generation, r.Still = cmp.Or(origin.Sandbox, r.VM), origin.Generation, origin.Still

	lineage := slot.timeline.tenant.keyring.Lineage(slot.timeline.key, h.cache, r.ID, r.VM)
	from, undone, err := slot.inherit(ctx, lineage, claim, &r)
	if from != nil {
		defer from.close()
	}
	var s *Sandbox
	// If this node is cut off before it can answer, the API resumes the sandbox elsewhere.
	r.Unconfirmed = origin.Sandbox != "" && slot.witness != nil
	if err == nil {
		err = h.space.admit(from.unpackedSize())
	}
	if err == nil && r.needsLease() {
		err = slot.vet(ctx)
	}
	if err == nil {
		s, err = h.succeed(slot, r, func(s *Sandbox) []step {
			s.asker.Store(&ctx)
			s.takeLease(r.MadeAt)
			l := &launch{Sandbox: s, from: from, fork: from.Sandbox != r.ID, work: Workload{Env: claim.Env}}
			return l.reviveSteps(slot, claim.Timeout)
		})
	}
	if err != nil {
		h.releaseHold(ctx, lineage)
		return nodeapi.Claimed{}, err
	}
	if err := s.Ready(ctx); err != nil {
		s.End(Outcome{Reason: "its claim did not finish: " + err.Error()})
		<-s.ready
		return nodeapi.Claimed{}, err
	}
	return nodeapi.Claimed{Sandbox: s.view(), Outbound: undone}, nil
}

// inherit opens the claim's snapshot, and puts in r what the new sandbox takes from it.
// It also returns the requests that a rewind cannot take back.
func (s *Sandbox) inherit(ctx context.Context, lineage *snapshot.Lineage, claim nodeapi.Claim, r *record) (from *source, undone nodeapi.Outbound, err error) {
	ctx, end := telemetry.Phase(ctx, "fetch_snapshot")
	defer end(&err)
	origin := *claim.From
	var left *snapshot.Manifest
	if origin.Left != "" {
		if left, err = lineage.Load(ctx, origin.Left); err != nil {
			return nil, undone, err
		}
	}
	if from, err = s.host.openSource(ctx, lineage, s.spec.Tenant, origin.Snapshot, origin.Disk); err != nil {
		return nil, undone, err
	}
	latest := from.saved
	if left != nil {
		if latest, err = savedIn(left); err != nil {
			return from, undone, err
		}
	}
	if origin.Egress != nil { // the sandbox ran on after its last snapshot, on a node that was then lost
		latest.Egress = *origin.Egress
		latest.Outbound.Gaps++
	}
	if origin.Sandbox != "" {
		before := from.Outbound
		if from.Sandbox != origin.Sandbox {
			before = before.Fork()
		}
		r.Outbound, undone = latest.Outbound, latest.Outbound.Since(before, from.Time)
		r.Events = latest.Events
	}
	switch {
	case origin.Still:
		r.Egress, r.Lifecycle = policy.Policy{}, spec.Lifecycle{}
	case origin.Afresh:
		r.Lifecycle = s.spec.Lifecycle.With(claim.Lifecycle)
		r.Egress, err = s.narrow(ctx, claim.Egress)
	default:
		r.Egress, r.Lifecycle = latest.Egress, latest.Lifecycle.With(claim.Lifecycle)
	}
	return from, undone, cmp.Or(err, r.Egress.OnlySecrets(claim.Secrets), r.startFrom(from))
}

// startFrom makes the record that of a VM which starts from a snapshot.
func (r *record) startFrom(from *source) error {
	if m, spec := from.Machine, r.Spec; m.VCPUs != spec.VCPUs || m.MemoryMB != spec.MemoryMB || m.DiskMB != spec.DiskMB {
		return fault.New(fault.Invalid, "snapshot %s has %d vCPUs, %d MB of memory and %d MB of disk, and cannot start with %d, %d and %d; ask for its size",
			from.ID, m.VCPUs, m.MemoryMB, m.DiskMB, spec.VCPUs, spec.MemoryMB, spec.DiskMB)
	}
	r.Spec.Template, r.Head, r.Baseline, r.GuestMiB = from.Machine.Template, from.ID, "", from.guestMiB()
	r.Build, r.Template = from.Build, template.Snapshot{
		BaseDisk: from.disks.Root, ImageID: from.ImageID, TopDisk: from.disks.Top, TopID: from.TopID, Settings: from.Settings,
		VMM: from.release.Info,
	}
	return nil
}

// succeed ends a slot and starts r in its place. The slot's task follows it there.
func (h *Host) succeed(slot *Sandbox, r record, steps func(*Sandbox) []step) (*Sandbox, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if err := h.bars.check(r); err != nil {
		return nil, err
	}
	earlier := h.latest[r.ID]
	if earlier != nil && !earlier.Ended() && (earlier.spec.Tenant != r.Spec.Tenant || earlier.current().Generation >= r.Generation) {
		return nil, fault.New(fault.Conflict, "sandbox %s is already running", r.ID)
	}
	r.UID = h.freeUID()
	s := h.newSandbox(r)
	if err := s.makeDir(); err != nil {
		return nil, err
	}
	slot.endIf(Outcome{Reason: "its allocation goes on as sandbox " + r.ID}, func() bool {
		slot.successor, slot.record.Collected, slot.record.Succeeded, s.announce = s, true, true, slot.announce
		return true
	})
	if slot.next() != s {
		return nil, fault.Wrap(os.RemoveAll(s.dir), nodeapi.NoSlot, "the slot was stopped while it was being claimed")
	}
	all := steps(s)
	if earlier != nil {
		earlier.End(Outcome{Reason: "a later generation has started"})
		// The two would write to one egress log.
		all = append([]step{{"end the earlier generation", earlier.awaitClosed}}, all...)
	}
	h.add(s)
	go s.live(all)
	return s, nil
}

// awaitClosed waits until an ended sandbox has let go of its ports and files.
func (s *Sandbox) awaitClosed(ctx context.Context) error {
	select {
	case <-s.closed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (l *launch) reviveSteps(slot *Sandbox, timeout time.Duration) []step {
	steps := []step{
		{"find the tenant's CA", l.findCA},
		{"restore the gateway's names", l.restoreNames},
		{"make the network", l.createNetwork},
		{"open the gateway", l.openGateway},
	}
	start, greet := "resume the VM", "wake the guest"
	if l.from.diskOnly {
		start, greet = "boot the VM from its disk", "set up the guest"
	}
	if steps = append(steps, step{start, l.startVM}); !l.current().Still {
		steps = append(steps, step{greet, l.greetGuest})
	}
	if !l.current().Still && len(l.spec.Ports) > 0 {
		steps = append(steps, step{"take over the ports", slot.awaitClosed}, step{"open the ports", l.openPorts})
	}
	return append(steps, step{"record the claim", func(context.Context) error {
		l.event("Sandbox %s has started from snapshot %s, with a timeout of %s", l.id, l.from.ID, timeout)
		return l.begin(timeout)
	}})
}

// openSnapshot is for a job's own sandbox, which has its job's policy and lifecycle.
func (l *launch) openSnapshot(ctx context.Context) error {
	id, err := l.host.resolveName.in(ctx, l.spec)
	if err != nil {
		return err
	}
	info, err := l.host.store.Repository(l.spec.Tenant).Snapshots.Get(ctx, id)
	if err != nil {
		return err
	}
	l.timeline.lineage = l.newLineage(l.timeline.tenant.keyring)
	if l.from, err = l.host.openSource(ctx, l.timeline.lineage, l.spec.Tenant, info.ID, false); err != nil {
		return err
	}
	go func(from *source) {
		<-l.ready
		from.close()
	}(l.from)
	var misfit error
	err = l.update(func(r *record) { misfit = r.startFrom(l.from) })
	return cmp.Or(misfit, err, l.host.space.admit(l.from.unpackedSize()))
}

func (l *launch) restoreNames(context.Context) error { return egress.RestoreNames(l.dir, l.from.Names) }

func (l *launch) resume(ctx context.Context) error {
	machine, err := l.from.release.Resume(ctx, l.vmSpec(), l.from.Source)
	if err != nil {
		return l.from.lineage.Explain(err)
	}
	l.own(machine)
	return nil
}

// wakeAnew tells the guest who it is, before any of its processes goes on.
func (l *launch) wakeAnew(ctx context.Context) error {
	ctx, cancel := l.bounded(ctx)
	defer cancel()
	return l.guest.Wake(ctx, &guest.Rebirth{Identity: l.identity(), Fork: l.fork, Env: l.env()})
}

// Inventory implements nodeapi.Node.
func (h *Host) Inventory(ctx context.Context, id string) ([]guest.FileEntry, error) {
	s, err := h.running(ctx, id)
	if err != nil {
		return nil, err
	}
	if !s.current().Still {
		return nil, fault.New(fault.Conflict, "sandbox %s is in use; compare a snapshot of it", id)
	}
	ctx, cancel := s.Within(ctx)
	defer cancel()
	entries, err := s.guest.Inventory(ctx)
	if fault.CodeOf(err) == fault.Internal {
		return nil, fault.Wrap(err, fault.Unavailable, "the guest of snapshot %s did not list its files", s.current().Head)
	}
	return entries, err
}
