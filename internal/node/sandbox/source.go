package sandbox

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/egress"
	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/node/disks"
	"github.com/yurt-sandbox/yurt/internal/node/keys"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/snapshot/layer"
	"github.com/yurt-sandbox/yurt/internal/spec"
	"github.com/yurt-sandbox/yurt/internal/template"
	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/firecracker"
)

// source is a snapshot that is open, and on this node but for its backlog.
type source struct {
	vmm.Source
	*snapshot.Manifest
	saved
	lineage *snapshot.Lineage
	disks   template.Build
	modules template.Modules
	backlog snapshot.Backlog
	// release is the VMM to start it with. With diskOnly that boots it, and its memory stays in the store.
	release  vmm.Release
	diskOnly bool
}

// use is what a snapshot is opened for.
type use int

const (
	// asResume is for a lone VM, which starts before all its memory is on the node if its VMM can.
	asResume use = iota
	// asFork is for one of perhaps many VMs, which share the memory that they have not changed.
	asFork
	// asDisk boots its files, and leaves its memory in the store.
	asDisk
)

// openSource makes a snapshot the lineage's head, and fetches what the node lacks of it.
func openSource(ctx context.Context, node *Shared, lineage *snapshot.Lineage, tenant, id string, as use) (_ *source, err error) {
	from := &source{lineage: lineage}
	defer func() {
		if err != nil {
			from.close()
		}
	}()
	if from.Manifest, err = lineage.Load(ctx, id); err != nil {
		return nil, err
	}
	if from.saved, err = savedIn(from.Manifest); err != nil {
		return nil, err
	}
	if from.diskOnly = as == asDisk || !from.HasMemory(); from.diskOnly {
		from.release, err = node.VMM.Current(ctx)
	} else if from.release, err = releaseFor(ctx, node.VMM, from.Machine.Platform()); err == nil {
		err = from.openMemory(ctx, tenant, as)
	}
	if err != nil {
		return nil, err
	}
	if from.Disk, err = lineage.Open(ctx, snapshot.Disk); err != nil {
		return nil, err
	}
	if from.disks, err = node.Disks.Fetch(ctx, lineage, tenant, from.IDs); err == nil && !from.diskOnly {
		from.modules, err = node.Disks.FetchModules(ctx, lineage, tenant, from.ModulesID)
	}
	return from, err
}

func (s *source) openMemory(ctx context.Context, tenant string, as use) error {
	devices, err := s.lineage.Open(ctx, snapshot.Devices)
	if err != nil {
		return err
	}
	defer devices.Close()
	s.Devices = make([]byte, devices.Size())
	if _, err := devices.ReadAt(s.Devices, 0); err != nil {
		return s.lineage.Explain(err)
	}
	if as == asFork {
		s.Share = tenant + "/" + s.ID
	} else if _, can := s.release.VMM.(vmm.OnDemand); can {
		s.Memory, s.backlog, err = s.lineage.OpenMemory(ctx)
		return err
	}
	s.Memory, err = s.lineage.Open(ctx, snapshot.Memory)
	return err
}

func (s *source) close() {
	for _, reader := range []*layer.Reader{s.Memory, s.Disk} {
		if reader != nil {
			_ = reader.Close()
		}
	}
}

// startFrom makes the record that of a VM which starts from a snapshot.
func (r *Record) startFrom(from *source) error {
	if m, spec := from.Machine, r.Spec; m.VCPUs != spec.VCPUs || m.MemoryMB != spec.MemoryMB || m.DiskMB != spec.DiskMB {
		return fault.New(fault.Invalid, "snapshot %s has %d vCPUs, %d MB of memory and %d MB of disk, and cannot start with %d, %d and %d; ask for its size",
			from.ID, m.VCPUs, m.MemoryMB, m.DiskMB, spec.VCPUs, spec.MemoryMB, spec.DiskMB)
	}
	r.Spec.Template, r.Head, r.Baseline, r.GuestMiB = from.Machine.Template, from.ID, "", from.guestMiB()
	r.Build, r.Template = from.Build, template.Snapshot{
		BaseDisk: from.disks.Root, ImageID: from.ImageID, TopDisk: from.disks.Top, TopID: from.TopID, Settings: from.Settings,
		Modules: from.modules, VMM: from.release.Info,
	}
	return nil
}

// unpackedSize is the most space that the snapshot takes on a node's disk.
func (s *source) unpackedSize() (size int64) {
	extents := s.Disk.Layer.Extents
	if s.Share != "" {
		extents = slices.Concat(extents, s.Memory.Layer.Extents)
	}
	for _, e := range extents {
		size += e.Length
	}
	return size
}

// CheckReadable fetches all of a snapshot's data, and fails unless a VM could start from it here.
func CheckReadable(ctx context.Context, node *Shared, id *keys.Identity, snapshotID string) error {
	lineage := id.Tenant.Keyring.Lineage(id.Key, node.Cache, snapshot.SandboxOf(snapshotID), newID())
	defer node.Holds.Release(ctx, lineage)
	from, err := openSource(ctx, node, lineage, id.Tenant.Name, snapshotID, asFork)
	if err == nil {
		from.close()
	}
	return err
}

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

const (
	savedVersion = 1
	// savedWithBalloon has the same fields. It keeps the snapshot from the first release, whose pager ends a guest that frees memory.
	savedWithBalloon = 2
	// savedWithDiskOnly keeps it from the releases that would resume memory which is not there, or drop Lifecycle.PauseDiskOnly.
	savedWithDiskOnly = 3
	// savedWithModules has ModulesID, without whose disk the VM cannot be resumed.
	savedWithModules = 4
)

// saved is what a snapshot holds beside the VM, as its manifest's Extra.
type saved struct {
	Version int `json:"version"`
	disks.IDs
	ModulesID string `json:"modules_id,omitempty"`
	// Build and Settings are those of the template that the sandbox began with.
	Build     string         `json:"build,omitempty"`
	Settings  guest.Settings `json:"settings,omitzero"`
	Egress    policy.Policy  `json:"egress"`
	Lifecycle spec.Lifecycle `json:"lifecycle,omitzero"`
	// Names is the gateway's table of stand-in addresses.
	Names string `json:"names,omitempty"`
	// Env and Events are the sandbox's variables and its log.
	Env    map[string]string `json:"env,omitempty"`
	Events []nodeapi.Event   `json:"events,omitempty"`
	// Outbound is all that the sandbox has ever sent. It only grows, through rewinds too.
	Outbound nodeapi.Outbound `json:"outbound,omitzero"`
}

func savedIn(m *snapshot.Manifest) (saved, error) {
	var state saved
	if err := json.Unmarshal(m.Extra, &state); err != nil || state.Version < savedVersion || state.Version > savedWithModules {
		return state, fault.New(fault.Unsupported, "snapshot %s has a state of version %d, and this node reads up to version %d; upgrade its plugin",
			m.ID, state.Version, savedWithModules)
	}
	return state, nil
}

// encodeSaved returns what a snapshot taken now holds.
func encodeSaved(r Record, dir string, sent audit.Outbound, diskOnly bool) (json.RawMessage, error) {
	names, err := egress.Names(dir)
	if err != nil {
		return nil, err
	}
	version := savedVersion
	switch {
	case r.Template.ModulesID != "":
		version = savedWithModules
	case diskOnly || r.Lifecycle.PauseDiskOnly:
		version = savedWithDiskOnly
	case r.VMM == firecracker.Name:
		version = savedWithBalloon
	}
	return json.Marshal(saved{
		Version: version, IDs: disks.IDs{ImageID: r.Template.ImageID, TopID: r.Template.TopID}, Build: r.Build, Settings: r.Template.Settings,
		ModulesID: r.Template.ModulesID, Egress: r.Egress, Lifecycle: r.Lifecycle, Names: names, Env: loadEnv(dir), Events: r.Events, Outbound: sent,
	})
}
