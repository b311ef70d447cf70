//go:build linux

package capture

import (
	"context"

	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/files"
)

// Remains captures the disk of a VM that has ended and is not yet cleaned up. The capture has no devices and no memory.
func Remains(ctx context.Context, spec vmm.Spec, since string) (vmm.Capture, error) {
	return NewTracker(spec).Take(ctx, since, func(Request) (Dump, error) {
		return Dump{Spans: func() ([]files.Span, error) { return nil, nil }}, nil
	})
}
