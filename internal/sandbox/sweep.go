package sandbox

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/yurt-sandbox/yurt/internal/cgroup"
	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

const (
	sweepInterval = 10 * time.Second
	pruneInterval = time.Hour
	// auditRetention is how long an ended sandbox's egress log stays readable, and maxEndedLogBytes bounds all such logs together.
	auditRetention   = audit.Retention
	maxEndedLogBytes = 1 << 30
)

// keepHouse starts the chores that last until ctx ends.
func (h *Host) keepHouse(ctx context.Context) {
	go func() {
		h.sweepStrays()
		wait.Every(ctx, sweepInterval, func() { h.sweep(ctx) })
	}()
	go wait.Every(ctx, pruneInterval, h.templates.Prune)
	renewal := &renewal{Host: h}
	go wait.Every(ctx, sweepInterval, func() { renewal.round(ctx) })
}

func (h *Host) sweep(ctx context.Context) {
	h.sweepSandboxes(ctx)
	h.sweepStrays()
	h.sweepAuditLogs(maxEndedLogBytes)
	if err := h.dropDisks(""); err != nil {
		h.log.Error("cannot remove an unused disk", "error", err)
	}
}

// sweepStrays removes what belongs to no sandbox, and marks the templates that do.
func (h *Host) sweepStrays() {
	kept := map[[2]string]bool{}
	for _, s := range h.all() {
		t := s.current().Template
		if key := [2]string{t.Dir, t.ImageID}; !s.Ended() && !kept[key] {
			t.Keep()
			kept[key] = true
		}
	}
	if err := errors.Join(h.sweepOrphans(), h.templates.Sweep(), cgroup.SweepTemporary()); err != nil {
		h.log.Error("cannot remove all that no allocation owns", "error", err)
	}
}

// sweepSandboxes removes those whose allocation Nomad has forgotten.
func (h *Host) sweepSandboxes(ctx context.Context) {
	for _, s := range h.all() {
		select {
		case <-s.done:
			s.markEnded() // again, if the store was away
		default:
		}
		if exists(s.spec.OwnerDir) || s.Disown("its allocation is gone") {
			continue
		}
		if _, err := s.Wait(ctx); err != nil {
			return
		}
		if err := discard(h.vmm, s.dir); err != nil {
			h.log.Error("cannot remove an ended sandbox", "error", err)
			continue
		}
		h.forget(s)
	}
}

func (h *Host) forget(s *Sandbox) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.sandboxes, s.vm)
	if h.latest[s.id] == s {
		delete(h.latest, s.id)
	}
	h.slots = slices.DeleteFunc(h.slots, func(slot *Sandbox) bool { return slot == s })
}

// sweepAuditLogs removes the logs of forgotten sandboxes that are empty or old, and the oldest beyond limit bytes.
func (h *Host) sweepAuditLogs(limit int64) {
	entries, _ := os.ReadDir(h.auditDir())
	known := map[string]bool{}
	for _, s := range h.all() {
		known[filepath.Base(h.auditPath(s.spec.Tenant, s.id))] = true
	}
	var logs []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && !known[entry.Name()] {
			logs = append(logs, info)
		}
	}
	slices.SortFunc(logs, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, log := range logs {
		if limit -= log.Size(); log.Size() == 0 || limit < 0 || time.Since(log.ModTime()) > auditRetention {
			_ = os.Remove(filepath.Join(h.auditDir(), log.Name())) // the next sweep tries again
		}
	}
}

// exists errs on the side of keeping: only a certain absence counts.
func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}
