//go:build linux

package process

import (
	"errors"
	"fmt"
	"os"

	"github.com/yurt-sandbox/yurt/internal/cgroup"
	"github.com/yurt-sandbox/yurt/internal/vmm/files"
)

// CheckHost tells whether the host has what every VMM needs.
func CheckHost() error {
	if os.Geteuid() != 0 {
		return errors.New("running VMs needs root, for their namespaces and cgroups")
	}
	if _, err := os.Stat("/dev/net/tun"); err != nil {
		return fmt.Errorf("a VM's network needs a tap (try `modprobe tun`): %w", err)
	}
	if _, err := files.FindMkfs(); err != nil {
		return err
	}
	return cgroup.Check()
}
