package driver

import (
	"context"
	"path/filepath"
	"slices"

	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/firecracker"
	"github.com/yurt-sandbox/yurt/internal/vmm/qemu"
)

// vmms has the VMMs that the driver knows. A program's name that is joined to no directory is looked up on PATH.
var vmms = map[string]vmm.Kind{
	firecracker.Name: {
		Programs: []string{"firecracker", "jailer"},
		Open: func(dir string) vmm.VMM {
			return firecracker.New(firecracker.Config{Binary: filepath.Join(dir, "firecracker"), Jailer: filepath.Join(dir, "jailer")})
		},
	},
	qemu.Name: {
		Programs: []string{"qemu-system-x86_64"},
		Open: func(dir string) vmm.VMM {
			return qemu.New(qemu.Config{Binary: filepath.Join(dir, "qemu-system-x86_64")})
		},
	},
}

func (c pluginConfig) releases() *vmm.Releases {
	return vmm.NewReleases(vmms[c.VMM], c.VMMDir, c.VMMVersion)
}

// listReleases adds to the findings all the versions whose snapshots the node can load.
func (found *findings) listReleases(ctx context.Context, releases *vmm.Releases) {
	all, _ := releases.All(ctx) // the probe has said why there are none
	for _, release := range all {
		found.versions = append(found.versions, release.Info.Version)
	}
	found.versions, found.passedOver = slices.Compact(found.versions), releases.Problems()
}
