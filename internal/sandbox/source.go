package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/node"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/snapshot/layer"
	"github.com/yurt-sandbox/yurt/internal/vmm"
)

// source is a snapshot whose data is all on this node, and open.
type source struct {
	vmm.Source
	*snapshot.Manifest
	saved
	lineage *snapshot.Lineage
	// root is nil if the node has the very disk that the snapshot's guest had, at baseDisk.
	root     *layer.Reader
	baseDisk string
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
	var local bool
	if from.baseDisk, local = h.templates.BaseDisk(from.Machine.Template, from.ImageID); !local {
		from.baseDisk = filepath.Join(h.rootsDir(), rootPrefix(tenant)+url.QueryEscape(from.ImageID))
		from.root, err = lineage.Open(ctx, snapshot.Root)
	}
	return from, err
}

func (s *source) close() {
	for _, reader := range []*layer.Reader{s.Memory, s.Disk, s.root} {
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

// rootsDir holds the root disks that came from the store, because the node has built its templates anew since.
func (h *Host) rootsDir() string { return filepath.Join(h.dataDir, "roots") }

func rootPrefix(tenant string) string { return url.QueryEscape(tenant) + "@" }

// unpackRoot writes the source's root disk, unless it is there. The caller's record already names it, so it is not swept.
func (h *Host) unpackRoot(ctx context.Context, from *source) error {
	if from.root == nil {
		return nil
	}
	h.unpacking.Lock()
	defer h.unpacking.Unlock()
	if exists(from.baseDisk) {
		return nil
	}
	if err := os.MkdirAll(h.rootsDir(), 0o700); err != nil {
		return err
	}
	file, err := os.Create(from.baseDisk + ".part")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	// Any VMM's user may read it, and its directory keeps others out.
	err = errors.Join(file.Truncate(from.root.Size()), from.root.CopyTo(ctx, file), file.Chmod(0o644), file.Sync(), file.Close())
	if err != nil {
		return fmt.Errorf("write the root disk: %w", from.lineage.Explain(err))
	}
	return os.Rename(file.Name(), from.baseDisk)
}

// dropRoots removes the root disks that no VM uses: a tenant's, or with "" everybody's.
func (h *Host) dropRoots(tenant string) error {
	if !h.unpacking.TryLock() {
		return nil // the next sweep does it
	}
	defer h.unpacking.Unlock()
	entries, err := os.ReadDir(h.rootsDir())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		path := filepath.Join(h.rootsDir(), entry.Name())
		used := slices.ContainsFunc(h.all(), func(s *Sandbox) bool { return !s.Ended() && s.current().Template.BaseDisk == path })
		if !used && (tenant == "" || strings.HasPrefix(entry.Name(), rootPrefix(tenant))) {
			err = errors.Join(err, os.Remove(path))
		}
	}
	return err
}
