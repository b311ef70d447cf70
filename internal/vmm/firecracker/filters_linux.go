package firecracker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/yurt-sandbox/yurt/internal/vmm/seccomp"
)

// ErrUnfiltered marks a build whose seccomp filters allow everything, as those for glibc do.
var ErrUnfiltered = errors.New("has no seccomp filters that refuse anything, so a guest that takes it over can make any system call")

// CheckFilters starts Firecracker without a VM, and looks at the filter of the thread that serves its API.
// One file gives a build all its filters, so that one stands for the others.
func (f *VMM) CheckFilters(ctx context.Context) error {
	found := f.found.Load()
	if found == nil {
		return errors.New("no Firecracker has been found")
	}
	path := found.firecracker.path
	dir, err := os.MkdirTemp("/run", "yurt-probe-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	socket := filepath.Join(dir, "api.sock")
	cmd := exec.CommandContext(ctx, path, "--api-sock", socket)
	cmd.Env, cmd.SysProcAttr = []string{}, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		return err
	}
	defer func() { cancel(); _ = cmd.Wait() }()
	// It installs the filter before it answers.
	if err := clientOf(socket).await(ctx); err != nil {
		return err
	}
	confined, err := seccomp.Confined(cmd.Process.Pid, "fc_api")
	if err == nil && !confined {
		err = fmt.Errorf("%s %w: %s", path, ErrUnfiltered, installAdvice)
	}
	return err
}
