package firecracker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"
	"time"

	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/seccomp"
)

const (
	// minMinor is the first release of Firecracker 1 that takes track_dirty_pages when it loads a snapshot.
	minMinor = 13

	installAdvice = "install firecracker and jailer from https://github.com/firecracker-microvm/firecracker/releases"
)

// installation is a Firecracker that was found, on a host that can run it.
type installation struct {
	firecracker, jailer vmm.Program
}

func findInstallation(ctx context.Context, config Config) (*installation, error) {
	if err := vmm.CheckPlatform(); err != nil {
		return nil, err
	}
	if !vmm.HasKVM() {
		return nil, fmt.Errorf("%w: Firecracker needs KVM, and this CPU shows neither vmx nor svm: "+
			"use a bare-metal host, or turn on nested virtualization", vmm.ErrAbsent)
	}
	if _, err := os.Stat("/dev/kvm"); err != nil {
		return nil, fmt.Errorf("%w: Firecracker needs KVM: load the module kvm_intel or kvm_amd: %w", vmm.ErrAbsent, err)
	}
	return findPrograms(ctx, config)
}

func findPrograms(ctx context.Context, config Config) (*installation, error) {
	firecracker, err := findProgram(ctx, cmp.Or(config.Binary, "firecracker"))
	if err != nil {
		return nil, err
	}
	jailer, err := findProgram(ctx, cmp.Or(config.Jailer, "jailer"))
	if err != nil {
		return nil, err
	}
	if cmp.Or(cmp.Compare(firecracker.Major, 1), cmp.Compare(firecracker.Minor, minMinor)) < 0 {
		return nil, fmt.Errorf("%s is version %s, and yurt needs 1.%d or later: %s", firecracker.Path, firecracker.Version, minMinor, installAdvice)
	}
	if corruptsDiffs.MatchString(firecracker.Version) {
		return nil, fmt.Errorf("%s is version %s, which corrupts the snapshots of guests over 3 GiB: use 1.14.2 or later", firecracker.Path, firecracker.Version)
	}
	if jailer.Version != firecracker.Version {
		return nil, fmt.Errorf("%s is version %s but %s is %s: install both from one release",
			firecracker.Path, firecracker.Version, jailer.Path, jailer.Version)
	}
	return &installation{firecracker: firecracker, jailer: jailer}, nil
}

// corruptsDiffs matches the releases that misplace the pages of a diff snapshot once a guest has two regions of memory.
var corruptsDiffs = regexp.MustCompile(`^1\.14\.[01]\b`)

var versionPattern = regexp.MustCompile(`^\w+ v((\d+)\.(\d+)\.\S+)`)

func findProgram(ctx context.Context, name string) (vmm.Program, error) {
	path, err := exec.LookPath(name)
	if err != nil {
		return vmm.Program{}, fmt.Errorf("%w: %s: %w", vmm.ErrAbsent, installAdvice, err)
	}
	// The jailer names the jail after the real file, not after a link to it.
	if path, err = filepath.EvalSymlinks(path); err != nil {
		return vmm.Program{}, err
	}
	return vmm.Identify(ctx, path, versionPattern, "from a Firecracker release")
}

// ErrUnfiltered marks a build whose seccomp filters allow everything, as those for glibc do.
var ErrUnfiltered = errors.New("has no seccomp filters that refuse anything, so a guest that takes it over can make any system call")

// CheckFilters starts Firecracker without a VM, and looks at the filter of the thread that serves its API.
// One file gives a build all its filters, so that one stands for the others.
func (f *VMM) CheckFilters(ctx context.Context) error {
	found := f.found.Load()
	if found == nil {
		return errors.New("no Firecracker has been found")
	}
	path := found.firecracker.Path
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
