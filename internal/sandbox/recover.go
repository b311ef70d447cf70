package sandbox

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/yurt-sandbox/yurt/internal/node"
	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/volume"
)

const (
	sweepInterval = 30 * time.Second
	// auditRetention is how long an ended sandbox's egress log stays readable.
	auditRetention = 24 * time.Hour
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
		if r.State == node.Pausing && r.Paused == nil {
			r.State = node.Running // the pause has failed
		}
		s := h.newSandbox(r)
		h.add(s)
		switch r.State {
		case ended:
			s.endLife()
		case node.Claiming:
			s.fail(errors.New("the driver restarted while the slot was being claimed"))
		}
		steps := s.reattachSteps()
		if s.Ended() {
			steps = nil // only its release may be unfinished
		} else if r.Paused != nil {
			steps = []step{{"finish the pause", s.finishPause}}
		}
		go s.live(steps)
	}
	for _, s := range h.sandboxes {
		<-s.ready
	}
	return nil
}

// loadRecords discards the sandboxes that never got ready: Nomad asks for those again.
func (h *Host) loadRecords() ([]record, error) {
	entries, err := os.ReadDir(sandboxesDir(h.dataDir))
	if err != nil {
		return nil, err
	}
	var records []record
	for _, entry := range entries {
		dir := filepath.Join(sandboxesDir(h.dataDir), entry.Name())
		r, err := loadRecord(dir)
		var damaged *json.SyntaxError // by a power cut, which the VM did not survive either
		switch {
		case errors.Is(err, fs.ErrNotExist), errors.As(err, &damaged), err == nil && r.State == node.Preparing:
			if err := discard(h.vmm, dir); err != nil {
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

func (h *Host) sweep(ctx context.Context) {
	h.sweepSandboxes(ctx)
	h.sweepAuditLogs()
	if err := h.dropDisks(""); err != nil {
		h.log.Error("cannot remove an unused disk", "error", err)
	}
}

// sweepSandboxes removes those whose allocation Nomad has forgotten.
func (h *Host) sweepSandboxes(ctx context.Context) {
	for _, s := range h.all() {
		// One that is pausing is all that knows where its state is. Ending a slot ends its successor.
		if exists(s.spec.OwnerDir) || cmp.Or(s.next(), s).current().State == node.Pausing {
			continue
		}
		s.End(Outcome{Reason: "its allocation is gone"})
		if _, err := s.Wait(ctx); err != nil {
			return
		}
		if err := discard(h.vmm, s.dir); err != nil {
			h.log.Error("cannot remove an ended sandbox", "error", err)
			continue
		}
		h.mu.Lock()
		delete(h.sandboxes, s.vm)
		if h.latest[s.id] == s {
			delete(h.latest, s.id)
		}
		h.mu.Unlock()
	}
}

func (h *Host) sweepAuditLogs() {
	known := map[string]bool{}
	for _, s := range h.all() {
		known[h.auditPath(s.spec.Tenant, s.id)] = true
	}
	entries, _ := os.ReadDir(h.auditDir())
	for _, entry := range entries {
		path := filepath.Join(h.auditDir(), entry.Name())
		if known[path] {
			continue
		}
		if info, err := entry.Info(); err == nil && (info.Size() == 0 || time.Since(info.ModTime()) > auditRetention) {
			_ = os.Remove(path) // the next sweep tries again
		}
	}
}

// exists errs on the side of keeping: only a certain absence counts.
func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// RemoveAll kills and removes every sandbox under a data directory that no process is serving.
func RemoveAll(dataDir string, hypervisor vmm.VMM) error {
	entries, err := os.ReadDir(sandboxesDir(dataDir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		err = errors.Join(err, discard(hypervisor, filepath.Join(sandboxesDir(dataDir), entry.Name())))
	}
	return errors.Join(err, volume.Release(sandboxesDir(dataDir)))
}
