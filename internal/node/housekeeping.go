package node

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/node/sandbox"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

const (
	sweepInterval = 10 * time.Second
	scrubInterval = 5 * time.Minute
	pruneInterval = time.Hour
	// maxEndedLogBytes bounds the egress logs of all ended sandboxes together.
	maxEndedLogBytes = 1 << 30
)

// housekeeper removes from the node what no allocation needs any more.
type housekeeper struct {
	shared *sandbox.Shared
	table  *table
}

// start begins the chores that last until ctx ends.
func (h *housekeeper) start(ctx context.Context) {
	go func() {
		h.sweepStrays()
		wait.Every(ctx, sweepInterval, func() {
			h.sweepSandboxes(ctx)
			h.sweepStrays()
			h.sweepAuditLogs(maxEndedLogBytes)
			if err := h.shared.Disks.Sweep(h.table.templatesInUse(anyTenant), ""); err != nil {
				h.shared.Log.Error("cannot remove an unused disk", "error", err)
			}
		})
	}()
	go wait.Every(ctx, pruneInterval, h.shared.Templates.Prune)
	go wait.Every(ctx, scrubInterval, func() {
		for _, s := range h.table.all() {
			if err := s.Snapshots.Scrub(ctx); err != nil && ctx.Err() == nil && !s.Ended() {
				h.shared.Log.Warn("cannot check or repair the sandbox's last snapshot", "sandbox", s.ID(), "alloc", s.Spec().AllocID, "error", err)
			}
		}
	})
}

func anyTenant(string) bool { return true }

// sweepStrays removes what belongs to no sandbox, and marks the templates that do.
func (h *housekeeper) sweepStrays() {
	kept := map[[2]string]bool{}
	for _, t := range h.table.templatesInUse(anyTenant) {
		if key := [2]string{t.Dir, t.ImageID}; !kept[key] {
			t.Keep()
			kept[key] = true
		}
	}
	if err := errors.Join(h.sweepOrphans(), h.shared.Templates.Sweep(), h.shared.Host.SweepCgroups()); err != nil {
		h.shared.Log.Error("cannot remove all that no allocation owns", "error", err)
	}
}

// sweepSandboxes removes those whose allocation Nomad has forgotten.
func (h *housekeeper) sweepSandboxes(ctx context.Context) {
	for _, s := range h.table.all() {
		s.ReportAgain()
		if exists(s.Spec().OwnerDir) || disown(h.shared.Log, s, "its allocation is gone") {
			continue
		}
		if _, err := s.Wait(ctx); err != nil {
			return
		}
		if err := sandbox.Discard(h.shared.Host, h.shared.VMM, filepath.Join(sandbox.Root(h.shared.DataDir), s.Record().VM)); err != nil {
			h.shared.Log.Error("cannot remove an ended sandbox", "error", err)
			continue
		}
		h.table.forget(s)
	}
}

// sweepAuditLogs removes the logs of forgotten sandboxes that are empty or old, and the oldest beyond limit bytes.
func (h *housekeeper) sweepAuditLogs(limit int64) {
	entries, _ := os.ReadDir(h.shared.AuditDir())
	known := map[string]bool{}
	for _, s := range h.table.all() {
		known[filepath.Base(h.shared.AuditPath(s.Spec().Tenant, s.ID()))] = true
	}
	var logs []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && !known[entry.Name()] {
			logs = append(logs, info)
		}
	}
	slices.SortFunc(logs, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, log := range logs {
		if limit -= log.Size(); log.Size() == 0 || limit < 0 || time.Since(log.ModTime()) > audit.Retention {
			_ = os.Remove(filepath.Join(h.shared.AuditDir(), log.Name())) // the next sweep tries again
		}
	}
}

// exists errs on the side of keeping: only a certain absence counts.
func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}
