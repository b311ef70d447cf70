package sandbox

import (
	"context"
	"slices"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/vmm"
)

func platformOf(info vmm.Info) string {
	return snapshot.Machine{VMM: info.Name, VMMVersion: info.Version, CPU: info.CPU}.Platform()
}

// releaseFor returns the newest release of the VMM that loads the snapshots of a platform.
func releaseFor(ctx context.Context, releases *vmm.Releases, platform string) (vmm.Release, error) {
	all, err := releases.All(ctx)
	if err != nil {
		return vmm.Release{}, err
	}
	var has []string
	for _, release := range all {
		if platformOf(release.Info) == platform {
			return release, nil
		}
		has = append(has, platformOf(release.Info))
	}
	return vmm.Release{}, fault.New(fault.Conflict, "the snapshot needs a node with %s, and this one has %s; put that release in the plugin's vmm_dir, or boot it with --from-disk",
		platform, strings.Join(slices.Compact(has), ", "))
}

// releaseOf returns the very release that made a template's snapshot, or else another that loads it.
func releaseOf(ctx context.Context, releases *vmm.Releases, info vmm.Info) (vmm.Release, error) {
	all, _ := releases.All(ctx) // releaseFor reports the error
	if at := slices.IndexFunc(all, func(release vmm.Release) bool { return release.Info == info }); at >= 0 {
		return all[at], nil
	}
	return releaseFor(ctx, releases, platformOf(info))
}
