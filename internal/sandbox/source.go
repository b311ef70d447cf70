package sandbox

import (
	"context"

	"github.com/yurt-sandbox/yurt/internal/nodeapi"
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
func (h *Host) openSource(ctx context.Context, lineage *snapshot.Lineage, tenant, id string, diskOnly bool) (_ *source, err error) {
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
		from.release, err = h.releases.Current(ctx)
	} else if from.release, err = h.releaseFor(ctx, from.Machine.Platform()); err == nil {
		err = from.openMemory(ctx)
	}
	if err != nil {
		return nil, err
	}
	if from.Disk, err = lineage.Open(ctx, snapshot.Disk); err != nil {
		return nil, err
	}
	from.disks, err = h.fetchDisks(ctx, lineage, tenant, from.diskIDs)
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

// Readable implements nodeapi.Node.
func (h *Host) Readable(ctx context.Context, question nodeapi.Readable) error {
	t, err := h.borrowTimeline(question.Tenant)
	if err != nil {
		return err
	}
	if err := h.checkKey(ctx, t); err != nil {
		return err
	}
	lineage := t.tenant.keyring.Lineage(t.key, h.cache, snapshot.SandboxOf(question.Snapshot), newID())
	defer h.releaseHold(ctx, lineage)
	from, err := h.openSource(ctx, lineage, question.Tenant, question.Snapshot, false)
	if err == nil {
		from.close()
	}
	return err
}
