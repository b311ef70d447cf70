package vmm

import (
	"os"
	"strings"
)

// HostKernel is the release of the host's kernel, as `uname -r` gives it. KVM may not load the state that a newer one saved.
func HostKernel() string {
	release, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	return strings.TrimSpace(string(release))
}
