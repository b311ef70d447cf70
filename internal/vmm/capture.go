package vmm

import (
	"context"

	"github.com/yurt-sandbox/yurt/internal/snapshot/layer"
)

// Capture is a VM at one instant, as its differences from a baseline. It is read after the VM has been
// thawed, and stays readable when the VM is gone, until Cleanup.
type Capture interface {
	// Devices is the VMM's own state, whole.
	Devices() []byte
	// Whole is set if the baseline asked for was not to be had. Memory and Disk then give all but zeros.
	Whole() bool
	// Memory and Disk give every page that differs from the baseline's, one that became zeros included.
	// They write in order, and may reuse data once write has returned.
	Memory(ctx context.Context, write func(offset int64, data []byte) error) error
	Disk(ctx context.Context, write func(offset int64, data []byte) error) error
	// Commit makes this instant the VM's baseline, under a name. That outlives this process.
	Commit(name string) error
	// Close ends the capture. Without a Commit, the baseline is as it was.
	Close() error
}

// Source is a VM's state in the snapshot store. The caller closes the readers once Resume has returned.
type Source struct {
	Devices      []byte
	Memory, Disk *layer.Reader
}
