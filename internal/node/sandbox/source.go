package sandbox

import (
	"context"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/node/keys"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/snapshot/layer"
	"github.com/yurt-sandbox/yurt/internal/template"
	"github.com/yurt-sandbox/yurt/internal/vmm"
)

// source is a snapshot whose data is all on this node, and open.
type source struct {
	vmm.Source
	*snapshot.Manifest
	saved
	lineage *snapshot.Lineage
	disks   template.Build
	// release is the VMM to start it with. With diskOnly that boots it, and its memory stays in the store.
	release  vmm.Release
	diskOnly bool
}

// openSource makes a snapshot the lineage's head, and fetches what the node lacks of it.
func openSource(ctx context.Context, node *Shared, lineage *snapshot.Lineage, tenant, id string, diskOnly bool) (_ *source, err error) {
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
	if from.diskOnly = diskOnly || from.Kind == snapshot.Crash; from.diskOnly {
		from.release, err = node.VMM.Current(ctx)
	} else if from.release, err = releaseFor(ctx, node.VMM, from.Machine.Platform()); err == nil {
		err = from.openMemory(ctx)
	}
	if err != nil {
		return nil, err
	}
	if from.Disk, err = lineage.Open(ctx, snapshot.Disk); err != nil {
		return nil, err
	}
	from.disks, err = node.Disks.Fetch(ctx, lineage, tenant, from.IDs)
	return from, err
}

func (s *source) openMemory(ctx context.Context) error {
	devices, err := s.lineage.Open(ctx, snapshot.Devices)
	if err != nil {
		return err
	}
	defer devices.Close()
	s.Devices = make([]byte, devices.Size())
	if _, err := devices.ReadAt(s.Devices, 0); err != nil {
		return s.lineage.Explain(err)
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
		VMM: from.release.Info,
	}
	return nil
}

// unpackedSize is the space that the snapshot's disk takes on a node.
func (s *source) unpackedSize() (size int64) {
	for _, e := range s.Disk.Layer.Extents {
		size += e.Length
	}
	return size
}

// CheckReadable fetches all of a snapshot's data, and fails unless a VM could start from it here.
func CheckReadable(ctx context.Context, node *Shared, id *keys.Identity, snapshotID string) error {
	lineage := id.Tenant.Keyring.Lineage(id.Key, node.Cache, snapshot.SandboxOf(snapshotID), newID())
	defer node.Holds.Release(ctx, lineage)
	from, err := openSource(ctx, node, lineage, id.Tenant.Name, snapshotID, false)
	if err == nil {
		from.close()
	}
	return err
}
