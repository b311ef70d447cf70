package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"

	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/volume"
)

// recoverAll returns once every sandbox on disk is either served again or ending.
func (h *Host) recoverAll() error {
	if err := h.templates.Sweep(); err != nil {
		h.log.Error("cannot remove what a template's build left", "error", err)
	}
	records, err := h.loadRecords()
	if err != nil {
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, r := range records {
		if r.State == nodeapi.Pausing && r.Paused == nil && r.Crash == nil {
			r.State = nodeapi.Running // the pause has failed
		}
		s := h.newSandbox(r)
		h.add(s)
		switch r.State {
		case ended:
			s.endLife()
		case nodeapi.Claiming:
			s.fail(errors.New("the driver restarted while the slot was being claimed"))
		}
		steps := s.reattachSteps()
		switch {
		case s.Ended():
			steps = nil // only its release may be unfinished
		case r.Paused != nil:
			steps = []step{{"finish the pause", s.finishPause}}
		case r.Crash != nil:
			steps = []step{{"save the disk", func(context.Context) error { go s.insistOnPause(); return nil }}}
		}
		go s.live(steps)
	}
	for _, s := range h.sandboxes {
		<-s.ready
	}
	return nil
}

// canFallBack reports whether the sandbox is to outlive its VM. The snapshot that a fork started from is another's, and does not count.
func (r record) canFallBack() bool {
	return (r.State == nodeapi.Running || r.State == nodeapi.Pausing) && r.recoverable() && (r.Generation > 0 || !r.HeadAt.IsZero())
}

// fallBack leaves a sandbox whose VM did not survive the node's restart paused at its last snapshot. The keeper resumes it.
func (s *Sandbox) fallBack(ctx context.Context) error {
	if err := s.update(func(r *record) {
		paused := lifecycle.Died(r.Generation, r.Head, r.HeadAt, r.StartedAt)
		paused.Deadline = r.Deadline.UTC()
		r.State, r.Paused = nodeapi.Pausing, &paused
	}); err != nil {
		return err
	}
	return s.finishPause(ctx)
}

// loadRecords discards the sandboxes that never got ready: Nomad asks for those again.
func (h *Host) loadRecords() ([]record, error) {
	dirs, err := sandboxDirs(h.dataDir)
	if err != nil {
		return nil, err
	}
	var records []record
	for _, dir := range dirs {
		r, err := loadRecord(dir)
		var damaged *json.SyntaxError // by a power cut, which the VM did not survive either
		switch {
		case errors.Is(err, fs.ErrNotExist), errors.As(err, &damaged), err == nil && r.State == nodeapi.Preparing:
			if err := h.removeOrphanDir(dir); err != nil {
				h.log.Error("cannot remove a sandbox that never started", "error", err)
			}
		case err != nil:
			return nil, fmt.Errorf("%s: %w", dir, err)
		case r.VMM != h.vmmName && r.State != ended && exists(r.Spec.OwnerDir):
			return nil, fmt.Errorf("sandbox %s runs on %s; set vmm = %q again, and drain the node before changing it", r.ID, r.VMM, r.VMM)
		default:
			records = append(records, r)
		}
	}
	return records, nil
}

// RemoveAll kills and removes every sandbox under a data directory that no process is serving.
func RemoveAll(dataDir string, hypervisor vmm.VMM) error {
	dirs, err := sandboxDirs(dataDir)
	if errors.Is(err, fs.ErrNotExist) {
		return removeVMs(dataDir, hypervisor)
	}
	for _, dir := range dirs {
		err = errors.Join(err, discard(hypervisor, dir))
	}
	return errors.Join(err, removeVMs(dataDir, hypervisor), volume.Release(sandboxesDir(dataDir)))
}
