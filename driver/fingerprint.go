package driver

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/yurt-sandbox/yurt/internal/node/space"
	"github.com/yurt-sandbox/yurt/internal/template"
	"github.com/yurt-sandbox/yurt/internal/version"
	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/firecracker"
	"github.com/yurt-sandbox/yurt/internal/vmm/qemu"
	"github.com/yurt-sandbox/yurt/plugin"
)

// Fingerprint also takes back the node's sandboxes, at its first call.
func (d *Driver) Fingerprint(ctx context.Context) plugin.Fingerprint {
	if os.Geteuid() != 0 {
		return plugin.Fingerprint{Health: plugin.Undetected, Description: "yurt needs root to make namespaces and cgroups; run the Nomad client as root"}
	}
	defer d.disownLost(ctx)
	return fingerprint(d.services.inspect(ctx))
}

// findings is what a node says of itself. Running sandboxes are served even where no new one can start.
type findings struct {
	vmm      vmm.Info
	endpoint string
	// preparing is set on a new node, until it has the pools' templates.
	preparing bool
	// versions are all of the VMM that work, newest first, and passedOver says what is wrong with any others.
	versions   []string
	passedOver error
	metrics    string
	// advice is for `yurt doctor`, by topic.
	advice map[string]string
	disk   space.Status
	// problem is the first thing that keeps sandboxes from starting.
	problem error
	// unlinked is why the endpoint is closed, on a node that is otherwise fit for the job that opens it.
	unlinked error
}

func (n *nodeServices) inspect(ctx context.Context) (found findings) {
	found.metrics = n.openMonitor()
	defer func() { n.monitor.problem.Store(new(cmp.Or(found.problem, found.disk.Full, found.unlinked))) }()
	host, err := n.openNode()
	if err == nil {
		found.preparing, found.disk = host.Preparing(), host.DiskStatus()
		found.endpoint, err = n.openEndpoint(host)
	}
	if _, waiting := errors.AsType[unlinkedError](err); waiting {
		found.unlinked, err = err, nil
	}
	n.mu.Lock()
	hypervisor, templates := n.vmm, n.templates
	n.mu.Unlock()
	if hypervisor != nil {
		found.vmm, found.problem = hypervisor.Probe(ctx)
		found.listReleases(ctx, hypervisor)
		found.advice = n.adviser.advise(ctx, hypervisor)
	}
	if found.problem = cmp.Or(found.problem, err); found.problem == nil {
		found.problem = templates.Prerequisites()
	}
	return found
}

func fingerprint(found findings) plugin.Fingerprint {
	attributes := map[string]string{"driver.yurt.version": version.String()}
	if found.endpoint != "" {
		attributes["driver.yurt.endpoint"] = found.endpoint
		attributes["driver.yurt.preparing"] = strconv.FormatBool(found.preparing)
	}
	if found.metrics != "" {
		attributes["driver.yurt.metrics"] = found.metrics
	}
	switch {
	case errors.Is(found.problem, vmm.ErrAbsent):
		return plugin.Fingerprint{Health: plugin.Undetected, Description: found.problem.Error(), Attributes: attributes}
	case found.problem != nil:
		return plugin.Fingerprint{Health: plugin.Unhealthy, Description: found.problem.Error(), Attributes: attributes}
	}
	attributes["driver.yurt.vmm"] = found.vmm.Name
	attributes["driver.yurt.vmm_version"] = found.vmm.Version
	attributes["driver.yurt.vmm_versions"] = strings.Join(found.versions, ",")
	attributes["driver.yurt.cpu"] = found.vmm.CPU
	attributes["driver.yurt.host_kernel"] = vmm.HostKernel()
	attributes["driver.yurt.templates"] = strings.Join(template.Names(), ",")
	for topic, text := range found.advice {
		attributes["driver.yurt.advice."+topic] = text
	}
	if found.disk.StoreFull {
		attributes["driver.yurt.store_full"] = "true"
	}
	// Nomad places nothing on an unhealthy node. What the node could run if it had room stays known.
	if found.disk.Full != nil {
		attributes["driver.yurt.disk_full"] = "true"
		return plugin.Fingerprint{Health: plugin.Unhealthy, Description: found.disk.Full.Error(), Attributes: attributes}
	}
	description := found.vmm.Name + " " + found.vmm.Version
	if found.vmm.Name == qemu.Name {
		description += " (software emulation, for development: no security boundary)"
	}
	if found.passedOver != nil {
		description += "; passed over: " + found.passedOver.Error()
	}
	if found.unlinked != nil {
		description += "; " + found.unlinked.Error()
	}
	return plugin.Fingerprint{
		Health: plugin.Healthy, Description: description, Attributes: attributes,
		Unsettled: found.unlinked != nil || (found.preparing && found.endpoint != "") || found.disk.StoreFull, Outdated: found.disk.Filled,
	}
}

// listReleases adds to the findings all the versions whose snapshots the node can load.
func (found *findings) listReleases(ctx context.Context, releases *vmm.Releases) {
	all, _ := releases.All(ctx) // the probe has said why there are none
	for _, release := range all {
		found.versions = append(found.versions, release.Info.Version)
	}
	found.versions, found.passedOver = slices.Compact(found.versions), releases.Problems()
}

// adviser finds what `yurt doctor` is to say of a host that runs Firecracker.
type adviser struct {
	// filters has the verdict on each release's programs, by their stamp, since finding that starts a process.
	filters sync.Map
}

func (a *adviser) advise(ctx context.Context, releases *vmm.Releases) map[string]string {
	all, _ := releases.All(ctx) // the probe has said why there are none
	var advice map[string]string
	for _, release := range all {
		program, isFirecracker := release.VMM.(*firecracker.VMM)
		if !isFirecracker {
			return nil
		}
		if advice == nil {
			advice = firecracker.HostAdvice(os.DirFS("/"))
		}
		known, checked := a.filters.Load(release.Stamp)
		err, _ := known.(error)
		if !checked {
			err = program.CheckFilters(ctx)
		}
		switch {
		case errors.Is(err, firecracker.ErrUnfiltered):
			advice["seccomp"] = err.Error()
		case err != nil:
			advice["seccomp_unknown"] = "Firecracker's seccomp filters could not be checked: " + err.Error()
			continue
		}
		a.filters.Store(release.Stamp, err)
	}
	return advice
}
