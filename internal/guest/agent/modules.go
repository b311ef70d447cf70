package agent

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/guest/agent/control"
)

// loadModules loads the initramfs's modules in the order of their names, and frees their files' memory.
func loadModules() error {
	entries, err := os.ReadDir(guest.ModulesDir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		module, err := os.Open(filepath.Join(guest.ModulesDir, entry.Name()))
		if err != nil {
			return err
		}
		if err := errors.Join(unix.FinitModule(int(module.Fd()), "", 0), module.Close()); err != nil {
			return fmt.Errorf("%s: %w", entry.Name(), err)
		}
	}
	return os.RemoveAll(guest.ModulesDir)
}

// modulesMount is where the disk with the kernel's other modules is mounted.
const modulesMount = guest.ToolsDir + "/modules"

// modulesDir is this kernel's directory on that disk.
func modulesDir() string {
	var system unix.Utsname
	_ = unix.Uname(&system) // it fails only for a bad pointer
	return filepath.Join(modulesMount, unix.ByteSliceToString(system.Release[:]))
}

// mountModules does nothing without their disk: the root disk then has the modules, and a modprobe.
func mountModules() error {
	_, device := optionalDisks()
	if device == "" {
		return nil
	}
	if err := mountAll(mount{device, modulesMount, "ext4", unix.MS_RDONLY | dataOnly, ""}); err != nil {
		return err
	}
	// An image's own modprobe looks here. The kernel needs no such link, so a full disk does not matter.
	if _, err := os.Stat("/lib"); err == nil && control.MakeDir("/lib/modules", 0o755) == nil {
		_ = os.Symlink(modulesDir(), "/lib/modules/"+filepath.Base(modulesDir()))
	}
	return apply("/proc/sys", setting{"kernel/modprobe", guest.ToolsDir + "/modprobe"})
}
