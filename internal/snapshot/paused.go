package snapshot

import (
	"context"

	"github.com/yurt-sandbox/yurt/internal/lifecycle"
)

// MarkPaused stores a node's word. Call it only once the VM is gone for good, and before its Lineage is closed.
func (s *Shelf) MarkPaused(ctx context.Context, sandbox string, p lifecycle.Pause) error {
	return writeNote(ctx, s, pausedFolder+escape(sandbox), p)
}

// Paused returns the sandbox's latest pause. One of an earlier generation is over.
func (s *Shelf) Paused(ctx context.Context, sandbox string) (p lifecycle.Pause, found bool, err error) {
	return readNote[lifecycle.Pause](ctx, s, pausedFolder+escape(sandbox))
}
