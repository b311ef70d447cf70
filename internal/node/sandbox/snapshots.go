package sandbox

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/node/builds"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

const (
	// saveTimeout bounds one snapshot, its upload included.
	saveTimeout = 30 * time.Minute
	// noBaseline is a name that no VM has committed, so a capture since it is whole.
	noBaseline = "none"
)

// Snapshots saves a sandbox to the store. Each snapshot holds what has changed since the one before, which is called the head.
type Snapshots struct {
	st      *state
	vm      *vm
	backlog *backlog
	egress  *Egress
	node    *Shared
	// lineage is nil until it has loaded the head. vm.saving guards it.
	lineage *snapshot.Lineage
}

// Take saves the sandbox because a user asked.
func (s *Snapshots) Take(ctx context.Context, request nodeapi.SnapshotRequest) (snapshot.Info, error) {
	if !slices.Contains([]snapshot.Kind{snapshot.Manual, snapshot.Fork, snapshot.Checkpoint, snapshot.Step}, request.Kind) {
		return snapshot.Info{}, fault.New(fault.Invalid, "a snapshot of kind %.20q cannot be asked for", request.Kind)
	}
	s.st.touch()
	s.st.tag(ctx)
	info, err := s.take(ctx, snapshot.Info{Kind: request.Kind, Kept: request.Kept, Owner: request.Owner, DiskOnly: request.DiskOnly})
	if err == nil {
		s.st.event("Snapshot %s was taken", info.ID)
	}
	return info, err
}

// roll takes a snapshot at each interval. It tells of a failure once, and of the end of it.
func (s *Snapshots) roll(interval time.Duration) {
	st, failing := s.st, false
	wait.Every(st.life, interval, func() {
		if !st.current().running() {
			return
		}
		ctx, end := telemetry.Trace(st.life, "rolling snapshot")
		st.tag(ctx)
		_, err := s.take(ctx, snapshot.Info{Kind: snapshot.Rolling})
		end(&err)
		switch {
		case !st.current().running():
			return
		case err != nil && !failing:
			st.warn("Rolling snapshots are failing", err)
		case err == nil && failing:
			st.event("Rolling snapshots work again")
		}
		failing = err != nil
	})
}

// take saves the sandbox, which runs on while its data is uploaded.
func (s *Snapshots) take(ctx context.Context, info snapshot.Info) (snapshot.Info, error) {
	info, err := s.save(ctx, info)
	if err != nil && s.st.ended() {
		return info, s.st.current().errGone()
	}
	return info, err
}

// final reports whether the VM stays frozen after a snapshot of that kind, so that it does nothing which the snapshot lacks.
func final(kind snapshot.Kind) bool {
	return kind == snapshot.Pause || kind == snapshot.Undo || kind == snapshot.Crash
}

// save freezes the VM, captures it, and stores the capture.
func (s *Snapshots) save(ctx context.Context, info snapshot.Info) (_ snapshot.Info, err error) {
	st := s.st
	if st.identity == nil {
		return snapshot.Info{}, errNoIdentity
	}
	defer s.count(ctx, info.Kind, time.Now(), &err)
	ctx, cancel := st.limited(ctx, saveTimeout)
	defer cancel()
	if err := s.vm.saving.Acquire(ctx, 1); err != nil {
		return snapshot.Info{}, err
	}
	defer s.vm.saving.Release(1)
	if err := s.admit(info.Kind); err != nil {
		return snapshot.Info{}, err
	}
	if !final(info.Kind) {
		ctx, cancel = st.lease.Within(ctx)
		defer cancel()
	}
	if info.Kind != snapshot.Crash {
		if err := s.backlog.finish(ctx); err != nil {
			return snapshot.Info{}, err
		}
	}
	if info.Kept || final(info.Kind) {
		s.lineage = nil // this snapshot may be all that remains, so what it builds on is checked anew
	}
	since, err := s.findHead(ctx)
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return snapshot.Info{}, err
	}
	if info.Kept || info.Kind == snapshot.Pause { // it may last until no node can load its memory
		s.vm.flush(ctx)
	}

	capture, err := s.capture(ctx, info, since)
	r := st.current()
	info.Time, info.Generation, info.Machine = time.Now(), r.Generation, r.machine()
	sent := s.egress.gateway.Sent(r.logStart())
	_, thawed := telemetry.Phase(ctx, "release_vm")
	if !final(info.Kind) {
		s.vm.thaw()
	}
	thawed(nil)
	switch {
	case errors.Is(err, vmm.ErrWriteFailed):
		return snapshot.Info{}, fault.Wrap(err, fault.Conflict,
			"sandbox %s cannot be saved, because its node failed to store a write to its disk; copy out what you need, or fork an earlier snapshot", st.id)
	case errors.Is(err, errNotFlushed):
		return snapshot.Info{}, fault.Wrap(err, fault.Unavailable,
			"the guest of sandbox %s did not write out its files, so its disk alone would lack some; try again, or save its memory too", st.id)
	case err != nil:
		return snapshot.Info{}, fault.Wrap(err, fault.Unavailable, "the node could not capture sandbox %s; its disk may be full", st.id)
	}
	defer capture.Close()
	return s.upload(ctx, info, capture, sent)
}

func (s *Snapshots) count(ctx context.Context, kind snapshot.Kind, began time.Time, err *error) {
	snapshotCount.WithLabelValues(string(kind), s.st.outcomeOf(ctx, *err)).Inc()
	if *err == nil {
		snapshotSeconds.WithLabelValues(string(kind)).Observe(time.Since(began).Seconds())
	}
}

func (s *Snapshots) admit(kind snapshot.Kind) error {
	switch r := s.st.current(); {
	case !final(kind) && !r.running():
		return r.errGone() // its thaw would let the guest run past the pause's snapshot
	case s.st.lease.Lapsed() && kind != snapshot.Crash && (kind != snapshot.Pause || !s.neverConfirmed(r)):
		return errFenced(r.ID)
	case !s.node.Space.CanCapture(int64(s.vm.usage().RSS)):
		return fault.New(fault.Unavailable, "the node's disk is too full to save sandbox %s, which has lost nothing; try again once it has room", r.ID)
	}
	return nil
}

// neverConfirmed reports whether a fenced VM would wait for ever, unless it is paused. No record will confirm a VM that has none,
// and the API settles a start whose task was stopped only once that VM has paused.
func (s *Snapshots) neverConfirmed(r Record) bool {
	return s.st.unrecorded.Load() || r.Unconfirmed && !r.Stopped.IsZero()
}

func (s *Snapshots) capture(ctx context.Context, info snapshot.Info, since string) (_ vmm.Capture, err error) {
	if info.Kind == snapshot.Crash {
		if s.st.current().Crash.Code == lifecycle.NodeRestarted {
			since = noBaseline // the baseline's files were never synced
		}
		return s.node.Host.Remains(ctx, s.vm.spec(), since)
	}
	if err := telemetry.Do(ctx, "flush_disk", s.vm.machine.PrepareCapture); err != nil {
		return nil, err
	}
	freeze := s.vm.freeze
	if info.DiskOnly {
		freeze = s.vm.freezeFlushed
	}
	if err := telemetry.Do(ctx, "freeze_vm", freeze); err != nil {
		return nil, err
	}
	ctx, end := telemetry.Phase(ctx, "capture_vm")
	defer end(&err)
	if info.DiskOnly {
		return s.node.Host.Remains(ctx, s.vm.spec(), since)
	}
	return s.vm.machine.Capture(ctx, since)
}

// upload records the new head before the VM moves its baseline. After a crash between
// the two they disagree, and the next capture is whole.
func (s *Snapshots) upload(ctx context.Context, info snapshot.Info, capture vmm.Capture, sent audit.Outbound) (_ snapshot.Info, err error) {
	ctx, end := telemetry.Phase(ctx, "upload")
	defer end(&err)
	r := s.st.current()
	extra, err := encodeSaved(r, s.st.dir, sent, info.DiskOnly)
	if err != nil {
		return snapshot.Info{}, err
	}
	shape, devices := r.shape(), capture.Devices()
	changes := []snapshot.Change{
		{Layer: snapshot.Devices, Size: int64(len(devices)), Whole: true,
			Runs: func(write writeAt) error { return write(0, devices) }},
		{Layer: snapshot.Memory, Size: int64(shape.MemoryMiB) << 20, Whole: capture.Whole() || !info.HasMemory(),
			Zeroed: capture.Freed(), Runs: func(write writeAt) error { return capture.Memory(ctx, write) }},
		{Layer: snapshot.Disk, Size: int64(shape.DiskMiB) << 20, Whole: capture.Whole(),
			Runs: func(write writeAt) error { return capture.Disk(ctx, write) }},
	}
	if lacksModules(s.lineage.Head(), r.Template.ModulesID) {
		file, err := os.Open(r.Template.ModulesDisk)
		if err != nil {
			return snapshot.Info{}, err
		}
		defer file.Close()
		modules, err := builds.Whole(ctx, snapshot.Modules, file)
		if err != nil {
			return snapshot.Info{}, err
		}
		changes = append(changes, modules)
	}
	manifest, err := s.lineage.Save(ctx, info, extra, changes...)
	if err != nil {
		return snapshot.Info{}, err
	}
	if info.DiskOnly { // the head and the baseline stay as they are
		return manifest.Info, nil
	}
	err = s.st.update(func(r *Record) { r.Head, r.Baseline, r.HeadAt = manifest.ID, manifest.ID, manifest.Time })
	if err == nil {
		err = capture.Commit(manifest.ID)
	} else {
		s.lineage = nil // its head is ahead of the record's
	}
	if err != nil && !s.st.ended() {
		s.st.log.Warn("the snapshot is stored, but the next cannot build on it", "error", err)
	}
	return manifest.Info, nil
}

// lacksModules reports whether a snapshot on head must store the VM's modules. The booted template has them,
// but a VM may have been booted from its disk since, with the kernel of another node.
func lacksModules(head *snapshot.Manifest, id string) bool {
	if id == "" || !head.Has(snapshot.Modules) {
		return id != ""
	}
	state, _ := savedIn(head) // a base has none
	return head.Kind != snapshot.Base && state.ModulesID != id
}

type writeAt = func(offset int64, data []byte) error
