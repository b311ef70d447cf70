package firecracker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/seccomp"
)

const (
	// minMinor is the first release of Firecracker 1 that takes track_dirty_pages when it loads a snapshot.
	minMinor = 13
	// reportingMinor is the first whose balloon has free page reporting.
	reportingMinor = 14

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

// HostAdvice says, by topic, where a host departs from Firecracker's advice for production. root is its file system.
func HostAdvice(root fs.FS) map[string]string {
	read := func(name string) string {
		text, _ := fs.ReadFile(root, name)
		return strings.TrimSpace(string(text))
	}
	on := func(name string) bool { return read(name) == "1" || read(name) == "Y" }
	advice := map[string]string{}
	if on("sys/devices/system/cpu/smt/active") {
		advice["smt"] = "SMT is on, so guests that share a core can spy on each other; boot with nosmt"
	}
	if on("sys/kernel/mm/ksm/run") {
		advice["ksm"] = "KSM is on, which can reveal what memory holds; write 2 to /sys/kernel/mm/ksm/run"
	}
	if strings.Contains(read("proc/swaps"), "\n") {
		advice["swap"] = "swap is on, so the plugin's keys and secrets can reach a disk; run swapoff -a, or encrypt it"
	}
	if on("sys/module/kvm_intel/parameters/nested") || on("sys/module/kvm_amd/parameters/nested") {
		advice["nested"] = "KVM allows nested VMs, which a guest from an older snapshot can still use; load kvm_intel or kvm_amd with nested=0"
	}
	var open []string
	flaws, _ := fs.Glob(root, "sys/devices/system/cpu/vulnerabilities/*")
	for _, flaw := range flaws {
		if strings.HasPrefix(strings.TrimPrefix(read(flaw), "KVM: "), "Vulnerable") {
			open = append(open, path.Base(flaw))
		}
	}
	if open != nil {
		advice["cpu"] = "its CPU is vulnerable to " + strings.Join(open, ", ") + "; update the microcode and the kernel, and leave their mitigations on"
	}
	const defaultTimerPeriod = 200
	if period, err := strconv.Atoi(read("sys/module/kvm/parameters/min_timer_period_us")); err == nil && period <= defaultTimerPeriod {
		advice["timer"] = "a guest's timer can keep a kvm-pit thread busy outside the VM's CPU limit; load kvm with a min_timer_period_us above 200, such as 500"
	}
	if strings.HasPrefix(read("proc/sys/kernel/osrelease"), "6.1.") &&
		read("sys/module/kvm/parameters/nx_huge_pages") != "never" && !strings.Contains(read("proc/mounts"), "favordynmods") {
		advice["starts"] = "Linux 6.1 is slow to make each VM; mount the cgroups with favordynmods, or load kvm with nx_huge_pages=never if its CPU is not affected by iTLB multihit"
	}
	if !strings.Contains(read("proc/misc"), "userfaultfd") && !on("proc/sys/vm/unprivileged_userfaultfd") {
		advice["userfaultfd"] = "it has no /dev/userfaultfd, so no snapshot can resume there; use Linux 6.1 or later, or set vm.unprivileged_userfaultfd=1"
	}
	return advice
}
