package catalog

import (
	"context"
	"slices"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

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

func (h host) canLoad(platform string) bool {
	return h.platform == platform || slices.Contains(h.loads, platform)
}

// Loadable returns a test of whether some node that is up can load a snapshot.
func (c *Catalog) Loadable(ctx context.Context) (func(snapshot.Info) bool, error) {
	hosts, err := c.hosts.fresh(ctx)
	return loadableOn(hosts), err
}

func loadableOn(hosts map[string]host) func(snapshot.Info) bool {
	platforms := map[string]bool{}
	for _, h := range hosts {
		for _, platform := range slices.Concat(h.loads, []string{h.platform}) {
			platforms[platform] = platforms[platform] || h.up
		}
	}
	return func(info snapshot.Info) bool { return platforms[PlatformOf(info)] }
}

// Unloadable lists, oldest first, those of a tenant's snapshots that no node which is up can load. It needs no API.
func Unloadable(ctx context.Context, client *nomad.Client, shelf *snapshot.Shelf) ([]snapshot.Info, error) {
	hosts, _, err := (&Catalog{nomad: client}).fetchHosts(new(nomad.QueryOptions).WithContext(ctx), nil)
	if err != nil {
		return nil, err
	}
	infos, err := shelf.List(ctx, "")
	return slices.DeleteFunc(infos, loadableOn(hosts)), err
}
