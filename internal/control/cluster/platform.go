package cluster

import (
	"context"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// CapableNodes returns, in order, the nodes that can load a snapshot of a platform. It gives nil if all can.
func CapableNodes(hosts map[string]Host, platform string) (capable []string, _ error) {
	var others []string
	for id, h := range hosts {
		switch {
		case platform == "" || h.Platform == "" || !h.Up:
		case h.Platform == platform || slices.Contains(h.loads, platform):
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

// loadsOf returns the platforms of all the VMM's releases on a node.
func loadsOf(attributes map[string]string) (platforms []string) {
	for version := range strings.FieldsFuncSeq(attributes["driver.yurt.vmm_versions"], func(r rune) bool { return r == ',' }) {
		platforms = append(platforms, snapshot.Machine{VMM: attributes["driver.yurt.vmm"], VMMVersion: version, CPU: attributes["driver.yurt.cpu"]}.Platform())
	}
	return platforms
}

// NeedsOf returns the platform that a node must have to start a snapshot, and the least kernel that it should have.
// Both are empty for a snapshot that is booted from its disk, which any node can do.
func NeedsOf(info snapshot.Info) (platform, kernel string) {
	if !info.HasMemory() {
		return "", ""
	}
	return info.Machine.Platform(), info.Machine.HostKernel
}

// Loadable returns a test of whether some node that is up can load a snapshot.
func (ns *Nodes) Loadable(ctx context.Context) (func(snapshot.Info) bool, error) {
	hosts, err := ns.Hosts.Fresh(ctx)
	return loadableOn(hosts), err
}

func loadableOn(hosts map[string]Host) func(snapshot.Info) bool {
	platforms := map[string]bool{}
	for _, h := range hosts {
		for _, platform := range h.loads {
			platforms[platform] = platforms[platform] || h.Up
			platforms[""] = platforms[""] || h.Up
		}
	}
	return func(info snapshot.Info) bool {
		platform, _ := NeedsOf(info)
		return platforms[platform]
	}
}

func platformOf(attributes map[string]string) string {
	m := snapshot.Machine{VMM: attributes["driver.yurt.vmm"], VMMVersion: attributes["driver.yurt.vmm_version"], CPU: attributes["driver.yurt.cpu"]}
	if m.CPU == "" {
		return ""
	}
	return m.Platform()
}

const hostKernelAttribute = "driver.yurt.host_kernel"

// kernelNumbers matches a release up to its first word: 6.1.0-18 in 6.1.0-18-amd64.
var kernelNumbers = regexp.MustCompile(`^\d+([.-]\d+)*`)

func kernelVersion(release string) (numbers []int) {
	for part := range strings.FieldsFuncSeq(kernelNumbers.FindString(release), func(r rune) bool { return r == '.' || r == '-' }) {
		number, _ := strconv.Atoi(part)
		numbers = append(numbers, number)
	}
	return numbers
}

// PreferredNodes returns, in order, the open nodes within the result of CapableNodes that are known to have
// that kernel or a newer one. It gives nil if there is nothing to choose, because all of them qualify or none does.
func PreferredNodes(hosts map[string]Host, capable []string, kernel string) (preferred []string) {
	least, others := kernelVersion(kernel), false
	for id, h := range hosts {
		switch {
		case !h.Open() || (capable != nil && !slices.Contains(capable, id)):
		case slices.Compare(kernelVersion(h.Kernel), least) >= 0:
			preferred = append(preferred, id)
		default:
			others = true
		}
	}
	if !others {
		return nil
	}
	slices.Sort(preferred)
	return preferred
}
