package node

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/yurt-sandbox/yurt/internal/node/sandbox"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
)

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
