//go:build linux

package process

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/vmm"
)

// ledgerDir has a link for each VM, from its id to its directory. All of a host's nodes share the cgroups'
// parent, so only this tells whose a VM is once its directory is gone. Like a VM, it lasts until the host restarts.
const ledgerDir = "/run/yurt/vms"

// register must come before the VM's cgroup is made. It reports false if the id is in the ledger already.
func register(spec vmm.Spec) (added bool, _ error) {
	if err := os.MkdirAll(ledgerDir, 0o700); err != nil {
		return false, err
	}
	err := os.Symlink(spec.Dir, filepath.Join(ledgerDir, spec.ID))
	if errors.Is(err, fs.ErrExist) {
		return false, nil
	}
	return err == nil, err
}

// unregister must come after the VM's cgroup is removed.
func unregister(spec vmm.Spec) error {
	if err := os.Remove(filepath.Join(ledgerDir, spec.ID)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Below locates the VMs that were started in a directory below dir, and have not been cleaned up.
func Below(dir string) ([]vmm.Spec, error) {
	entries, err := os.ReadDir(ledgerDir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var specs []vmm.Spec
	for _, entry := range entries {
		home, _ := os.Readlink(filepath.Join(ledgerDir, entry.Name())) // it fails for a VM that has just gone
		if strings.HasPrefix(home, filepath.Clean(dir)+"/") {
			specs = append(specs, vmm.Spec{ID: entry.Name(), Dir: home})
		}
	}
	return specs, err
}
