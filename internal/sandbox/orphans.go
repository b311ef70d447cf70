package sandbox

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/process"
	"github.com/yurt-sandbox/yurt/internal/vmm/volume"
)

var orphansRemoved = telemetry.Node.Counter("yurt_node_orphans_removed_total",
	"What the node removed because no allocation owned it: a sandbox, a vm with its cgroup, a mount or namespace, or a directory.", "kind")

func (h *Host) noteOrphan(kind, name string) {
	orphansRemoved.WithLabelValues(kind).Inc()
	h.log.Warn("removed what no allocation owns", "kind", kind, "name", name)
}

// sweepOrphans removes the VMs, mounts and directories of sandboxes that the host does not have.
// It looks before it asks, and a sandbox is known before it has any of those, so one that is starting is safe.
func (h *Host) sweepOrphans() error {
	vms, err := process.Below(sandboxesDir(h.dataDir))
	for _, spec := range vms {
		if h.hasVM(spec.ID) {
			continue
		}
		if failure := h.vmm.Cleanup(spec); failure != nil {
			err = errors.Join(err, failure)
		} else {
			h.noteOrphan("vm", spec.ID)
		}
	}
	dirs, listErr := sandboxDirs(h.dataDir)
	for _, dir := range dirs {
		if !h.hasVM(filepath.Base(dir)) {
			err = errors.Join(err, h.removeOrphanDir(dir))
		}
	}
	return errors.Join(err, listErr)
}

func (h *Host) hasVM(vm string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.sandboxes[vm] != nil
}

// removeOrphanDir unmounts first, so that it removes no file of another file system.
func (h *Host) removeOrphanDir(dir string) error {
	mounts, err := volume.UnmountBelow(dir)
	for range mounts {
		h.noteOrphan("mount", dir)
	}
	if err == nil {
		err = discard(h.vmm, dir)
	}
	if err == nil {
		h.noteOrphan("directory", dir)
	}
	return err
}

// sandboxDirs passes over what yurt cannot have made, such as lost+found.
func sandboxDirs(dataDir string) (dirs []string, _ error) {
	entries, err := os.ReadDir(sandboxesDir(dataDir))
	for _, entry := range entries {
		if entry.IsDir() && snapshot.ValidSandbox(entry.Name()) {
			dirs = append(dirs, filepath.Join(sandboxesDir(dataDir), entry.Name()))
		}
	}
	return dirs, err
}

// removeVMs ends every VM under a data directory, also those whose own directory is gone.
func removeVMs(dataDir string, hypervisor vmm.VMM) error {
	vms, err := process.Below(sandboxesDir(dataDir))
	for _, spec := range vms {
		err = errors.Join(err, hypervisor.Cleanup(spec))
	}
	return err
}

// Disown ends a sandbox that no task stands for, unless it is pausing or can be: it is all that has its state.
func (s *Sandbox) Disown(reason string) (spared bool) {
	for ; s != nil; s = s.next() { // a slot's task goes on in its successor
		wasLive := !s.Ended()
		if !s.endIf(Outcome{Why: lifecycle.Stopped, Reason: reason}, func() bool { return !s.beginHandOver() && s.record.State != nodeapi.Pausing }) {
			return true
		}
		if wasLive {
			s.host.noteOrphan("sandbox", s.id)
		}
	}
	return false
}
