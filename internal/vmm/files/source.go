//go:build linux

package files

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/yurt-sandbox/yurt/internal/snapshot/layer"
	"github.com/yurt-sandbox/yurt/internal/vmm"
)

// CheckSource tells whether source can be resumed as spec.
func CheckSource(source vmm.Source, spec vmm.Spec) error {
	if len(source.Devices) == 0 || source.Memory == nil || source.Disk == nil {
		return errors.New("a VM resumes from its devices, memory and disk, and one of them is missing")
	}
	if source.Memory.Size() != spec.MemoryBytes() || source.Disk.Size() != spec.DiskBytes() {
		return fmt.Errorf("the snapshot has %d MiB of memory and %d MiB of disk, and cannot be resumed with %d and %d",
			source.Memory.Size()>>20, source.Disk.Size()>>20, spec.MemoryMiB, spec.DiskMiB)
	}
	return nil
}

// BootDisk creates the writable disk of a cold boot.
func BootDisk(ctx context.Context, path string, spec vmm.Spec, image vmm.Image) error {
	if image.Disk == nil {
		return FormatDisk(ctx, path, spec.DiskMiB)
	}
	if image.Disk.Size() != spec.DiskBytes() {
		return fmt.Errorf("the snapshot has %d MiB of disk, and cannot be booted with %d", image.Disk.Size()>>20, spec.DiskMiB)
	}
	return Unpack(ctx, path, image.Disk)
}

// Unpack decrypts a layer into a new sparse file.
func Unpack(ctx context.Context, path string, from *layer.Reader) error {
	return Create(path, func(file *os.File) error {
		if err := file.Truncate(from.Size()); err != nil {
			return err
		}
		return from.CopyTo(ctx, file)
	})
}

// ReadDevices reads the device state that a VMM wrote to file, within bounds.
func ReadDevices(file *os.File) ([]byte, error) {
	state, err := io.ReadAll(io.NewSectionReader(file, 0, maxDevicesSize+1))
	if err == nil && (len(state) == 0 || len(state) > maxDevicesSize) {
		return nil, fmt.Errorf("the VMM wrote device state outside 1 to %d bytes", maxDevicesSize)
	}
	return state, err
}
