package cluster

import (
	"context"
	"slices"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// CapableNodes returns, in order, the nodes that can load a snapshot of a platform. It gives nil if all can.
func CapableNodes(hosts map[string]Host, platform string) (capable []string, _ error) {
	var others []string
	for id, h := range hosts {
		switch {
		case platform == "" || h.Platform == "" || !h.Up:
		case h.canLoad(platform):
			capable = append(capable, id)
		default:
			others = append(others, h.Platform)
		}
	}
	switch {
	case len(others) == 0:
		return nil, nil
	case len(capable) == 0:
		return nil, fault.New(fault.NoCapacity, "the snapshot needs a node with %s, and those that are up have %s; add such a node, or boot it with --from-disk", platform, fault.List(others))
	}
	return slices.Sorted(slices.Values(capable)), nil
}

// DiskPlatform is the platform of a snapshot that is booted from its disk. Only an old plugin lacks it.
const DiskPlatform = "a plugin that boots snapshots from their disk"

// loadsOf returns the platforms of all the VMM's releases on a node. An old plugin names none.
func loadsOf(attributes map[string]string) (platforms []string) {
	versions := attributes["driver.yurt.vmm_versions"]
	if versions == "" {
		return nil
	}
	for version := range strings.SplitSeq(versions, ",") {
		platforms = append(platforms, snapshot.Machine{VMM: attributes["driver.yurt.vmm"], VMMVersion: version, CPU: attributes["driver.yurt.cpu"]}.Platform())
	}
	return append(platforms, DiskPlatform)
}

// PlatformOf is what a node must have to start a snapshot.
func PlatformOf(info snapshot.Info) string {
	if info.Kind == snapshot.Crash {
		return DiskPlatform
	}
	return info.Machine.Platform()
}

func (h Host) canLoad(platform string) bool {
	return h.Platform == platform || slices.Contains(h.loads, platform)
}

// Loadable returns a test of whether some node that is up can load a snapshot.
func (ns *Nodes) Loadable(ctx context.Context) (func(snapshot.Info) bool, error) {
	hosts, err := ns.Hosts.Fresh(ctx)
	return loadableOn(hosts), err
}

func loadableOn(hosts map[string]Host) func(snapshot.Info) bool {
	platforms := map[string]bool{}
	for _, h := range hosts {
		for _, platform := range slices.Concat(h.loads, []string{h.Platform}) {
			platforms[platform] = platforms[platform] || h.Up
		}
	}
	return func(info snapshot.Info) bool { return platforms[PlatformOf(info)] }
}

// Unloadable lists, oldest first, those of a tenant's snapshots that no node which is up can load. It needs no running API.
func Unloadable(ctx context.Context, client *nomad.Client, shelf *snapshot.Repository) ([]snapshot.Info, error) {
	hosts, err := NewNodes(client, nil, nil).Hosts.Fresh(ctx)
	if err != nil {
		return nil, err
	}
	infos, err := shelf.Snapshots.List(ctx, "")
	return slices.DeleteFunc(infos, loadableOn(hosts)), err
}
