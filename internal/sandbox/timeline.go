package sandbox

import (
	"cmp"
	"context"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
	"github.com/yurt-sandbox/yurt/internal/vmm"
)

const (
	// saveTimeout bounds one snapshot, its upload included.
	saveTimeout = 30 * time.Minute
	// quiesceTimeout is how long a snapshot waits for the agent. A guest cannot refuse one.
	quiesceTimeout       = 10 * time.Second
	fencedQuiesceTimeout = time.Second
)

// timeline is a sandbox's way to the snapshot store.
type timeline struct {
	tenant *tenant
	key    TenantKey
	// turn lets one snapshot be taken at a time, and guards the fields below.
	turn *semaphore.Weighted
	// lineage is nil until it has the snapshot that the VM's changes are laid over.
	lineage *snapshot.Lineage

	// outbound is what the sandbox had sent when its VM was last captured.
	outbound nodeapi.Outbound
}

var errNoIdentity = fault.New(fault.Invalid, `snapshots and a tenant's own templates need the plugin's vault block, and in the task: `+
	`identity { name = "yurt_snapshots", aud = ["yurt-snapshots"], ttl = "1h", file = true }`)

// Snapshot implements nodeapi.Node.
func (h *Host) Snapshot(ctx context.Context, request nodeapi.SnapshotRequest) (snapshot.Info, error) {
	s, err := h.running(ctx, request.ID)
	if err != nil {
		return snapshot.Info{}, err
	}
	if !slices.Contains([]snapshot.Kind{snapshot.Manual, snapshot.Fork, snapshot.Checkpoint, snapshot.Step}, request.Kind) {
		return snapshot.Info{}, fault.New(fault.Invalid, "a snapshot of kind %.20q cannot be asked for", request.Kind)
	}
	s.touch()
	s.tag(ctx)
	info, err := s.snapshot(ctx, snapshot.Info{Kind: request.Kind, Kept: request.Kept, Owner: request.Owner})
	if err != nil {
		return info, err
	}
	s.event("Snapshot %s was taken", info.ID)
	return info, nil
}

// rollSnapshots tells of a failure once, and of the end of it.
func (s *Sandbox) rollSnapshots(interval time.Duration) {
	failing := false
	s.every(interval, func() {
		if s.current().State != nodeapi.Running {
			return
		}
		ctx, end := telemetry.Trace(s.life, "rolling snapshot")
		s.tag(ctx)
		_, err := s.snapshot(ctx, snapshot.Info{Kind: snapshot.Rolling})
		end(&err)
		switch {
		case s.Ended() || s.current().State != nodeapi.Running:
			return
		case err != nil && !failing:
			s.warn("Rolling snapshots are failing", err)
		case err == nil && failing:
			s.event("Rolling snapshots work again")
		}
		failing = err != nil
	})
}

// snapshot saves the sandbox, which runs on while its data is uploaded.
func (s *Sandbox) snapshot(ctx context.Context, info snapshot.Info) (snapshot.Info, error) {
	info, err := s.save(ctx, info, s.thaw)
	if err != nil && s.Ended() {
		return info, s.errGone()
	}
	return info, err
}

// save freezes the VM and stores it. Once the VM is captured, or cannot be, it calls captured.
func (s *Sandbox) save(ctx context.Context, info snapshot.Info, captured func()) (_ snapshot.Info, err error) {
	t := s.timeline
	if t == nil {
		return snapshot.Info{}, errNoIdentity
	}
	defer s.watchSave(ctx, info.Kind)(&err)
	ctx, cancel := s.limited(ctx, saveTimeout)
	defer cancel()
	if err := t.turn.Acquire(ctx, 1); err != nil {
		return snapshot.Info{}, err
	}
	defer t.turn.Release(1)
	last := info.Kind == snapshot.Pause || info.Kind == snapshot.Undo || info.Kind == snapshot.Crash // after those the VM does nothing more
	if !last && s.current().State != nodeapi.Running {
		return snapshot.Info{}, s.errGone() // its thaw would let the guest run past the pause's snapshot
	}
	if s.lease.lapsed() && info.Kind != snapshot.Crash {
		return snapshot.Info{}, s.errFenced()
	} else if !last {
		ctx, cancel = s.lease.within(ctx)
		defer cancel()
	}
	if err := s.roomToCapture(); err != nil {
		return snapshot.Info{}, err
	}
	info.Generation = s.current().Generation
	keys := s.keysToSave()
	machine, err := s.describe(ctx)
	if err != nil {
		return snapshot.Info{}, err
	}
	// Storing the template can outlast a caller's patience. It goes on, or each retry would begin it again.
	lasting, stop := s.limited(s.life, saveTimeout)
	defer stop()
	if s.revoked.Load() {
		lasting = ctx
	}
	if info.Kept || last {
		t.lineage = nil // this one may be all that remains, so what it builds on is checked anew
	}
	lasting, found := telemetry.Phase(telemetry.Carry(lasting, ctx), "find_base")
	since, err := s.findHead(lasting, keys)
	found(&err)
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return snapshot.Info{}, err
	}
	t.lineage.UseKeys(keys)
	s.flush(ctx, info)

	capture, err := s.capture(ctx, info.Kind, since)
	info.Time, info.Machine, t.outbound = time.Now(), machine, s.sent()
	_, thawed := telemetry.Phase(ctx, "release_vm")
	captured()
	thawed(nil)
	if err != nil {
		return snapshot.Info{}, s.errCapture(err)
	}
	defer capture.Close()
	return s.store(ctx, info, capture)
}

func (s *Sandbox) describe(ctx context.Context) (snapshot.Machine, error) {
	info, err := s.vmmInfo(ctx)
	return snapshot.Machine{
		Pool: s.spec.Pool, Template: s.current().Spec.Template, VCPUs: s.spec.VCPUs, MemoryMB: s.spec.MemoryMB, DiskMB: s.spec.DiskMB,
		Image: s.current().Template.ImageID + s.current().Template.TopID, VMM: info.Name, VMMVersion: info.Version, CPU: info.CPU,
		HostKernel: vmm.HostKernel(),
	}, err
}

func (s *Sandbox) capture(ctx context.Context, kind snapshot.Kind, since string) (_ vmm.Capture, err error) {
	if kind == snapshot.Crash {
		return s.captureRemains(ctx, since)
	}
	if err := telemetry.Do(ctx, "freeze_vm", s.freeze); err != nil {
		return nil, err
	}
	ctx, end := telemetry.Phase(ctx, "capture_vm")
	defer end(&err)
	return s.machine.Capture(ctx, since)
}

// store records the new head before the VM moves its baseline. After a crash between
// the two they disagree, and the next capture is whole.
func (s *Sandbox) store(ctx context.Context, info snapshot.Info, capture vmm.Capture) (_ snapshot.Info, err error) {
	ctx, end := telemetry.Phase(ctx, "upload")
	defer end(&err)
	state, err := s.state()
	if err != nil {
		return snapshot.Info{}, err
	}
	shape, devices := s.shape(), capture.Devices()
	manifest, err := s.timeline.lineage.Save(ctx, info, state,
		snapshot.Change{Layer: snapshot.Devices, Size: int64(len(devices)), Whole: true,
			Runs: func(write writeAt) error { return write(0, devices) }},
		snapshot.Change{Layer: snapshot.Memory, Size: int64(shape.MemoryMiB) << 20, Whole: capture.Whole() || info.Kind == snapshot.Crash,
			Runs: func(write writeAt) error { return capture.Memory(ctx, write) }},
		snapshot.Change{Layer: snapshot.Disk, Size: int64(shape.DiskMiB) << 20, Whole: capture.Whole(),
			Runs: func(write writeAt) error { return capture.Disk(ctx, write) }},
	)
	if err != nil {
		return snapshot.Info{}, err
	}
	err = s.update(func(r *record) { r.Head, r.Baseline, r.HeadAt = manifest.ID, manifest.ID, manifest.Time })
	if err == nil {
		err = capture.Commit(manifest.ID)
	} else {
		s.timeline.lineage = nil // its head is ahead of the record's
	}
	if err != nil && !s.Ended() {
		s.log.Warn("the snapshot is stored, but the next cannot build on it", "error", err)
	}
	return manifest.Info, nil
}

type writeAt = func(offset int64, data []byte) error

// freeze stops the guest's processes and then the VM, so that a copy can be told who it is before any of them runs.
func (s *Sandbox) freeze(ctx context.Context) error {
	s.freezing.Lock()
	defer s.freezing.Unlock()
	if s.frozen {
		return nil
	}
	if s.current().Crash != nil {
		return vmm.ErrGone
	}
	patience, cancel := s.patience(ctx)
	defer cancel()
	if err := s.guest.Quiesce(patience); err != nil && ctx.Err() == nil {
		s.log.Warn("the guest's processes were not stopped for a snapshot", "error", err)
	}
	err := s.machine.Freeze(ctx)
	s.frozen = err == nil
	return err
}

// patience bounds a call to the agent that holds up a freeze. The keeper starts another copy
// a few seconds after the lease has lapsed, so the guest must not be able to put off the fence.
func (s *Sandbox) patience(ctx context.Context) (context.Context, context.CancelFunc) {
	if s.lease.lapsed() {
		return context.WithTimeout(ctx, fencedQuiesceTimeout)
	}
	ctx, release := s.lease.within(ctx)
	ctx, expire := context.WithTimeout(ctx, quiesceTimeout)
	return ctx, func() { expire(); release() }
}

// thaw undoes freeze, whole or in part, unless the key is revoked, the lease has lapsed or the disk is full. It is not for a caller to give up on.
func (s *Sandbox) thaw() {
	s.freezing.Lock()
	defer s.freezing.Unlock()
	if s.revoked.Load() || s.lease.lapsed() || s.host.space.holds(s) || s.current().Crash != nil {
		return
	}
	s.frozen = false
	ctx, cancel := s.bounded(context.Background())
	defer cancel()
	if err := s.machine.Thaw(ctx); err != nil {
		if !s.Ended() {
			s.warn("The VM did not go on after a snapshot", err)
			s.killVM()
		}
		return
	}
	// Each would hold up the next freeze, so a guest that never answers must not collect them.
	if !s.waking {
		s.waking = true
		go s.wakeGuest()
	}
}

// wakeGuest insists until the agent has let the processes go on, or they are frozen again.
func (s *Sandbox) wakeGuest() {
	for !s.Ended() && s.current().Crash == nil {
		s.freezing.Lock()
		var err error
		if !s.frozen {
			ctx, cancel := s.patience(s.life)
			err = s.guest.Wake(ctx, nil)
			cancel()
		}
		s.waking = err != nil
		s.freezing.Unlock()
		if err == nil {
			return
		}
		s.sleep(time.Second)
	}
}

// closeTimeline lets the collector have what only this VM needed, and logs out of Vault.
func (s *Sandbox) closeTimeline() {
	ctx, cancel := context.WithTimeout(context.Background(), revokeTimeout)
	defer cancel()
	t := s.timeline
	if t == nil || t.turn.Acquire(ctx, 1) != nil {
		return
	}
	defer t.turn.Release(1)
	if t.lineage != nil || s.current().Head != "" {
		s.host.releaseHold(ctx, s.newLineage(t.tenant.keyring))
	}
	t.lineage = nil
	_ = t.key.Close(ctx) // the token expires by itself
}
