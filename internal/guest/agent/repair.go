package agent

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/yurt-sandbox/yurt/internal/guest"
)

// fsckLeftErrors is e2fsck's least status for a disk that it could not mend. Lower ones say that it did.
const fsckLeftErrors = 4

// repairDisk mends a writable disk that an earlier guest left mounted, if the host has sent the tools for that.
func repairDisk(device string) error {
	if _, err := os.Stat(guest.RepairDir); err != nil {
		return nil
	}
	argv := []string{filepath.Join(guest.RepairDir, guest.RepairProgram), "-f", "-y", device}
	loader := filepath.Join(guest.RepairDir, guest.RepairLoader)
	if _, err := os.Stat(loader); err == nil {
		argv = append([]string{loader, "--library-path", guest.RepairDir}, argv...)
	}
	output, err := exec.Command(argv[0], argv[1:]...).CombinedOutput()
	exit, exited := errors.AsType[*exec.ExitError](err)
	if mended := exited && exit.Exited() && exit.ExitCode() < fsckLeftErrors; err != nil && !mended {
		return fmt.Errorf("e2fsck: %w: %s", err, output[max(0, len(output)-500):])
	}
	return os.RemoveAll(guest.RepairDir)
}
