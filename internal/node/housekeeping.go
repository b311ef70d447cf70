package node

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/node/sandbox"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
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
		known[filepath.Base(h.shared.AuditPath(s.Spec().Tenant, s.ID()+sandbox.BootSuffix))] = true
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

var orphansRemoved = telemetry.Node.Counter("yurt_node_orphans_removed_total",
	"What the node removed because no allocation owned it: a sandbox, a vm with its cgroup, a mount or namespace, or a directory.", "kind")

func noteOrphan(log *slog.Logger, kind, name string) {
	orphansRemoved.WithLabelValues(kind).Inc()
	log.Warn("removed what no allocation owns", "kind", kind, "name", name)
}

// disown reports whether the sandbox, which may be nil, lives on until it is paused.
func disown(log *slog.Logger, s *sandbox.Sandbox, reason string) (spared bool) {
	spared, ended := s.Disown(reason)
	if ended != "" {
		noteOrphan(log, "sandbox", ended)
	}
	return spared
}

// sweepOrphans removes the VMs, mounts and directories of sandboxes that the table does not have. It lists those first.
// A sandbox's directory is made with the table locked, so one that is starting is in the table by the time that is read.
func (h *housekeeper) sweepOrphans() error {
	vms, vmsErr := h.shared.Host.VMs(sandbox.Root(h.shared.DataDir))
	dirs, dirsErr := sandboxDirs(h.shared.DataDir)
	err, known := errors.Join(vmsErr, dirsErr), map[string]bool{}
	for _, s := range h.table.all() {
		known[s.Record().VM] = true
	}
	for _, spec := range vms {
		if known[spec.ID] {
			continue
		}
		if failure := h.shared.VMM.Cleanup(spec); failure != nil {
			err = errors.Join(err, failure)
		} else {
			noteOrphan(h.shared.Log, "vm", spec.ID)
		}
	}
	for _, dir := range dirs {
		if !known[filepath.Base(dir)] {
			err = errors.Join(err, h.removeOrphanDir(dir))
		}
	}
	return err
}

// removeOrphanDir unmounts first, so that it removes no file of another file system.
func (h *housekeeper) removeOrphanDir(dir string) error {
	mounts, err := h.shared.Host.Unmount(dir)
	for range mounts {
		noteOrphan(h.shared.Log, "mount", dir)
	}
	if err == nil {
		err = sandbox.Discard(h.shared.Host, h.shared.VMM, dir)
	}
	if err == nil {
		noteOrphan(h.shared.Log, "directory", dir)
	}
	return err
}

// sandboxDirs passes over what yurt cannot have made, such as lost+found.
func sandboxDirs(dataDir string) (dirs []string, _ error) {
	entries, err := os.ReadDir(sandbox.Root(dataDir))
	for _, entry := range entries {
		if entry.IsDir() && snapshot.ValidSandbox(entry.Name()) {
			dirs = append(dirs, filepath.Join(sandbox.Root(dataDir), entry.Name()))
		}
	}
	return dirs, err
}

const (
	// renewalShare is the part of a pool's slots on a node that one round replaces: one in so many, and at least one.
	renewalShare = 4
	// renewalBackoff is the wait after a template could not be made again.
	renewalBackoff = 5 * time.Minute
)

// renewal replaces the warm slots that an upgrade of the VMM, kernel, image or agent has outdated.
type renewal struct {
	table *table
	// failed has when the snapshot in a directory could last not be replaced.
	failed map[string]time.Time
}

// round ends some outdated slots of each pool, which the leader then refills. It makes their template
// first, so the slots that follow start at once, and an upgrade that cannot boot leaves the pool warm.
func (n *renewal) round(ctx context.Context) {
	warm := func(s *sandbox.Sandbox) bool { return s.Record().Status.Is(lifecycle.VMWarm) }
	pools := map[[2]string][]*sandbox.Sandbox{}
	for _, s := range n.table.all() {
		if key := [2]string{s.Spec().Tenant, s.Spec().Pool}; warm(s) {
			pools[key] = append(pools[key], s)
		}
	}
	failed, outdated := map[string]time.Time{}, map[string]bool{}
	for _, slots := range pools {
		quota := max(1, len(slots)/renewalShare)
		for _, s := range slots {
			dir := s.Record().Template.Dir
			if _, asked := outdated[dir]; !asked {
				outdated[dir] = s.Builder.Outdated(ctx)
			}
			if when := n.failed[dir]; time.Since(when) < renewalBackoff {
				failed[dir] = when
			}
			// An earlier slot's boot may have taken minutes, in which this one was claimed.
			if _, resting := failed[dir]; resting || !warm(s) || quota == 0 || !outdated[dir] {
				continue
			}
			if s.Builder.RemakeTemplate() == nil {
				quota--
				s.Slot.Retire("its template has been made again")
			} else if warm(s) {
				failed[dir] = time.Now()
			}
		}
	}
	n.failed = failed
}
