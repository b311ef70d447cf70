package vmm

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

// HasKVM tells whether the processor offers hardware virtualization. It goes by
// the CPU's flags, since some hosts have a /dev/kvm that cannot run a stock kernel.
func HasKVM() bool {
	flags := strings.Fields(CPUInfo("flags"))
	return slices.Contains(flags, "vmx") || slices.Contains(flags, "svm")
}

// CPUInfo is a field of the first processor in /proc/cpuinfo, or "" if unknown.
func CPUInfo(field string) string {
	text, _ := os.ReadFile("/proc/cpuinfo")
	for line := range strings.Lines(string(text)) {
		if name, value, ok := strings.Cut(line, ":"); ok && strings.TrimSpace(name) == field {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// CheckPlatform returns ErrAbsent where yurt cannot run VMs at all.
func CheckPlatform() error {
	if runtime.GOOS != "linux" || runtime.GOARCH != "amd64" {
		return fmt.Errorf("%w: yurt runs sandboxes only on linux/amd64, and this is %s/%s", ErrAbsent, runtime.GOOS, runtime.GOARCH)
	}
	return nil
}

// HostKernel is the release of the host's kernel, as `uname -r` gives it. KVM may not load the state that a newer one saved.
func HostKernel() string {
	release, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	return strings.TrimSpace(string(release))
}

// Program is one of a VMM's executables.
type Program struct {
	Path, Version string
	Major, Minor  int
}

// Identify asks the program at path for its version. The groups of pattern are the version, and its major and minor numbers.
// The argument what ends the error for any other answer: "PATH is not QEMU".
func Identify(ctx context.Context, path string, pattern *regexp.Regexp, what string) (Program, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return Program{}, err
	}
	output, err := exec.CommandContext(ctx, path, "--version").CombinedOutput()
	if err != nil {
		return Program{}, fmt.Errorf("%s --version: %w: %s", path, err, output)
	}
	match := pattern.FindStringSubmatch(string(output))
	if match == nil {
		return Program{}, fmt.Errorf("%s is not %s: it gives its version as %q", path, what, output)
	}
	found := Program{Path: path, Version: match[1]}
	found.Major, _ = strconv.Atoi(match[2]) // the pattern admits only digits
	found.Minor, _ = strconv.Atoi(match[3])
	return found, nil
}
