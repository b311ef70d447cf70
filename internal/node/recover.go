package node

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"

	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/node/host"
	"github.com/yurt-sandbox/yurt/internal/node/sandbox"
	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/volume"
)

// recoverAll returns once every sandbox on disk is either served again or ending.
func (h *housekeeper) recoverAll() error {
	if err := h.shared.Templates.Sweep(); err != nil {
		h.shared.Log.Error("cannot remove what a template's build left", "error", err)
	}
	records, err := h.loadRecords()
	if err != nil {
		return err
	}
	h.table.mu.Lock()
	for _, r := range records {
		h.table.add(sandbox.Recover(h.shared, r))
	}
	h.table.mu.Unlock()
	for _, s := range h.table.all() {
		_ = s.Ready(context.Background()) // one that failed has ended, or is being saved
	}
	if err := h.shared.Host.Gateways().Recovered(); err != nil {
		h.shared.Log.Error("cannot look for gateways that serve no sandbox", "error", err)
	}
	return nil
}

// loadRecords discards the sandboxes that never got ready: Nomad asks for those again.
func (h *housekeeper) loadRecords() (records []sandbox.Record, _ error) {
	dirs, err := sandboxDirs(h.shared.DataDir)
	if err != nil {
		return nil, err
	}
	for _, dir := range dirs {
		r, err := sandbox.LoadRecord(dir)
		var damaged *json.SyntaxError // by a power cut, which the VM did not survive either
		switch {
		case errors.Is(err, fs.ErrNotExist), errors.As(err, &damaged), err == nil && r.Status.Is(lifecycle.VMPreparing):
			if err := h.removeOrphanDir(dir); err != nil {
				h.shared.Log.Error("cannot remove a sandbox that never started", "error", err)
			}
		case err != nil:
			return nil, fmt.Errorf("%s: %w", dir, err)
		case r.VMM != h.shared.VMMName && !r.Status.Is(lifecycle.VMEnded) && exists(r.Spec.OwnerDir):
			return nil, fmt.Errorf("sandbox %s runs on %s; set vmm = %q again, and drain the node before changing it", r.ID, r.VMM, r.VMM)
		default:
			records = append(records, r)
		}
	}
	return records, nil
}

// RemoveAll kills and removes every sandbox under a data directory that no process is serving.
func RemoveAll(dataDir string, hypervisor vmm.Finder) error {
	root := sandbox.Root(dataDir)
	dirs, listErr := sandboxDirs(dataDir)
	var errs []error
	for _, dir := range dirs {
		errs = append(errs, sandbox.Discard(host.Linux{}, hypervisor, dir))
	}
	vms, err := host.Linux{}.VMs(root) // those whose own directory is gone
	for _, spec := range vms {
		errs = append(errs, hypervisor.Cleanup(spec))
	}
	if !errors.Is(listErr, fs.ErrNotExist) {
		errs = append(errs, listErr, volume.Release(root))
	}
	return errors.Join(append(errs, err)...)
}
