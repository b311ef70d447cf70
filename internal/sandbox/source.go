package sandbox

import (
	"context"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/node"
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
}

// openSource makes a snapshot the lineage's head, and fetches what the node lacks of it.
func (h *Host) openSource(ctx context.Context, lineage *snapshot.Lineage, tenant, id string) (_ *source, err error) {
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
	if err := h.canLoad(ctx, from.Info); err != nil {
		return nil, err
	}
	devices, err := lineage.Open(ctx, snapshot.Devices)
	if err != nil {
		return nil, err
	}
	defer devices.Close()
	from.Devices = make([]byte, devices.Size())
	if _, err := devices.ReadAt(from.Devices, 0); err != nil {
		return nil, lineage.Explain(err)
	}
	if from.Memory, err = lineage.Open(ctx, snapshot.Memory); err != nil {
		return nil, err
	}
	if from.Disk, err = lineage.Open(ctx, snapshot.Disk); err != nil {
		return nil, err
	}
	from.disks, err = h.fetchDisks(ctx, lineage, tenant, from.diskIDs)
	return from, err
}

func (s *source) close() {
	for _, reader := range []*layer.Reader{s.Memory, s.Disk} {
		if reader != nil {
			_ = reader.Close()
		}
	}
}

func (h *Host) canLoad(ctx context.Context, info snapshot.Info) error {
	here, err := h.templates.VMMInfo(ctx)
	needs, has := info.Machine.Platform(), snapshot.Machine{VMM: here.Name, VMMVersion: here.Version, CPU: here.CPU}.Platform()
	if err == nil && needs != has {
		return fault.New(fault.Conflict, "snapshot %s needs a node with %s, and this one has %s", info.ID, needs, has)
	}
	return err
}

// Readable implements node.Node.
func (h *Host) Readable(ctx context.Context, question node.Readable) error {
	t, err := h.borrowTimeline(question.Tenant)
	if err != nil {
		return err
	}
	if err := h.checkKey(ctx, t); err != nil {
		return err
	}
	lineage := t.tenant.keyring.Lineage(t.key, h.cache, snapshot.SandboxOf(question.Snapshot), newID())
	defer lineage.Close(context.WithoutCancel(ctx))
	from, err := h.openSource(ctx, lineage, question.Tenant, question.Snapshot)
	if err == nil {
		from.close()
	}
	return err
}
