//go:build linux

package dev

import (
	"context"

	"github.com/yurt-sandbox/yurt/driver"
	"github.com/yurt-sandbox/yurt/internal/sandbox"
	"github.com/yurt-sandbox/yurt/internal/template"
)

// buildTemplate makes the snapshot that the pool's sandboxes start from. The node
// would make it too, but out of sight, while the user's first command waited.
func (s *stack) buildTemplate(ctx context.Context) error {
	name, _ := s.pool.Config["template"].(string)
	if template.Check(name) != nil {
		return nil // The pool was edited. The node reports what is wrong with it, and the stack must run for it to be mended.
	}
	store := template.NewStore(template.Config{
		SnapshotDir: driver.SnapshotDir(s.dir.nodeDir()), Agent: s.host.agent, VMM: s.host.vmm, UID: sandbox.TemplateUID,
	})
	progress := func(step string) { s.say("%s", step) }
	if shape, ok := s.poolShape(); ok {
		_, err := store.Snapshot(ctx, name, shape, template.Room{}, progress)
		return err
	}
	_, err := store.Image(ctx, name, progress)
	return err
}

// poolShape is the size of the pool's guests, if its job spells all of it out.
func (s *stack) poolShape() (shape template.Shape, ok bool) {
	vcpus, _ := s.pool.Config["vcpus"].(float64)
	disk, _ := s.pool.Config["disk_mb"].(float64)
	if vcpus < 1 || disk < 1 || s.pool.Resources == nil || s.pool.Resources.MemoryMB == nil {
		return shape, false
	}
	memory := *s.pool.Resources.MemoryMB
	return template.Shape{VCPUs: int(vcpus), MemoryMiB: sandbox.GuestMiB(memory), DiskMiB: int(disk)}, memory >= sandbox.MinMemoryMB
}
