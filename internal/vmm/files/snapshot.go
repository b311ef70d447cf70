//go:build linux

package files

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/yurt-sandbox/yurt/internal/atomicfile"
	"github.com/yurt-sandbox/yurt/internal/snapshot/layer"
	"github.com/yurt-sandbox/yurt/internal/vmm"
)

// The files of a snapshot. Memory is the guest's RAM, page for page, and Devices
// is in the VMM's own format. The manifest is written last, so a snapshot
// exists whole or not at all.
const (
	Memory  = "memory"
	Devices = "devices"

	diskFile     = "disk.ext4"
	manifestFile = "manifest.json"

	formatVersion  = 1
	maxDevicesSize = 16 << 20
)

type manifest struct {
	Version int `json:"version"`
	shape
}

type shape struct {
	VMM       string `json:"vmm"`
	VCPUs     int    `json:"vcpus"`
	MemoryMiB int    `json:"memory_mib"`
	DiskMiB   int    `json:"disk_mib"`
}

func shapeOf(name string, spec vmm.Spec) shape {
	return shape{VMM: name, VCPUs: spec.VCPUs, MemoryMiB: spec.MemoryMiB, DiskMiB: spec.DiskMiB}
}

func (s shape) String() string {
	return fmt.Sprintf("%s with %d vCPUs, %d MiB of memory and %d MiB of disk", s.VMM, s.VCPUs, s.MemoryMiB, s.DiskMiB)
}

// State is a frozen VM, as its VMM hands it over.
type State struct {
	Memory  io.ReaderAt
	Devices *os.File
	Disk    string
}

// WriteSnapshot saves state in dir. It copies each part into a file of its own,
// within bounds, so that a VMM cannot change a snapshot through what it holds open.
func WriteSnapshot(ctx context.Context, dir, name string, spec vmm.Spec, state State) (err error) {
	devices, err := state.Devices.Stat()
	if err != nil {
		return err
	}
	if devices.Size() == 0 || devices.Size() > maxDevicesSize {
		return fmt.Errorf("%s wrote %d bytes of device state, outside 1 to %d", name, devices.Size(), maxDevicesSize)
	}
	disk, err := os.Open(state.Disk)
	if err != nil {
		return err
	}
	defer func() { _ = disk.Close() }()
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}

	var made []string
	defer func() {
		if err != nil {
			for _, path := range made {
				_ = os.Remove(path)
			}
		}
	}()
	for _, part := range []struct {
		name string
		fill func(*os.File) error
	}{
		{Devices, func(dst *os.File) error { return clone(ctx, dst, state.Devices, devices.Size()) }},
		{diskFile, func(dst *os.File) error { return clone(ctx, dst, disk, spec.DiskBytes()) }},
		{Memory, func(dst *os.File) error {
			return copySparse(ctx, dst, state.Memory, []Span{{0, spec.MemoryBytes()}}, spec.MemoryBytes())
		}},
	} {
		// Exclusive, since running clones may have an older snapshot mapped.
		dst, err := os.OpenFile(filepath.Join(dir, part.name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		made = append(made, dst.Name())
		if err := errors.Join(part.fill(dst), dst.Chmod(0o644), dst.Sync(), dst.Close()); err != nil {
			return fmt.Errorf("write the snapshot's %s: %w", part.name, err)
		}
	}
	return atomicfile.WriteJSON(filepath.Join(dir, manifestFile), manifest{Version: formatVersion, shape: shapeOf(name, spec)}, 0o644)
}

// CheckSnapshot tells whether the VMM called name can restore dir as spec.
func CheckSnapshot(dir, name string, spec vmm.Spec) error {
	if !filepath.IsAbs(dir) {
		return fmt.Errorf("snapshot %q must be an absolute path", dir)
	}
	data, err := os.ReadFile(filepath.Join(dir, manifestFile))
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s holds no complete snapshot: %w", dir, err)
	}
	if err != nil {
		return err
	}
	var m manifest
	if err := json.Unmarshal(data, &m); err != nil {
		return fmt.Errorf("snapshot %s has a damaged manifest: %w", dir, err)
	}
	if m.Version != formatVersion {
		return fmt.Errorf("snapshot %s is of format %d, and this yurt reads format %d", dir, m.Version, formatVersion)
	}
	if want := shapeOf(name, spec); m.shape != want {
		return fmt.Errorf("snapshot %s is of %s, and cannot be restored on %s", dir, m.shape, want)
	}
	for file, sizeMiB := range map[string]int{Memory: m.MemoryMiB, diskFile: m.DiskMiB} {
		info, err := os.Stat(filepath.Join(dir, file))
		if err != nil {
			return fmt.Errorf("snapshot %s is damaged: %w", dir, err)
		}
		if info.Size() != int64(sizeMiB)<<20 {
			return fmt.Errorf("snapshot %s is damaged: its %s has %d bytes, not %d MiB", dir, file, info.Size(), sizeMiB)
		}
	}
	return nil
}

// RestoreDisk creates a writable disk at path from the snapshot in dir.
func RestoreDisk(ctx context.Context, path, dir string) error {
	source := filepath.Join(dir, diskFile)
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	return Clone(ctx, path, source, info.Size())
}

// OpenSnapshot opens the memory and the writable disk of the snapshot in dir. Both are sparse.
func OpenSnapshot(dir string) (memory, disk *os.File, err error) {
	if memory, err = os.Open(filepath.Join(dir, Memory)); err != nil {
		return nil, nil, err
	}
	if disk, err = os.Open(filepath.Join(dir, diskFile)); err != nil {
		return nil, nil, errors.Join(err, memory.Close())
	}
	return memory, disk, nil
}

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

// ReadDevices reads the device state that a VMM wrote to file, within bounds.
func ReadDevices(file *os.File) ([]byte, error) {
	state, err := io.ReadAll(io.NewSectionReader(file, 0, maxDevicesSize+1))
	if err == nil && (len(state) == 0 || len(state) > maxDevicesSize) {
		return nil, fmt.Errorf("the VMM wrote device state outside 1 to %d bytes", maxDevicesSize)
	}
	return state, err
}

// FindMkfs locates the program that FormatDisk needs.
func FindMkfs() (string, error) { return FindTool("mkfs.ext4", "e2fsprogs") }

// FindTool locates a system program, or names the package that has it.
func FindTool(name, debianPackage string) (string, error) {
	// The sbin directories are missing from the PATH of many services.
	for _, dir := range []string{"", "/usr/sbin/", "/sbin/"} {
		if path, err := exec.LookPath(dir + name); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s was not found: install %s", name, debianPackage)
}

// FormatDisk creates an empty ext4 file system at path.
func FormatDisk(ctx context.Context, path string, sizeMiB int) error {
	mkfs, err := FindMkfs()
	if err != nil {
		return err
	}
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		return err
	}
	if err := os.Truncate(path, int64(sizeMiB)<<20); err != nil {
		return err
	}
	// The disk never outlives its guest's memory, so it has no use for a journal
	// or spare superblocks, and every restore copies what is written here.
	// Discarding tells the guest that it need not zero the inode tables.
	output, err := exec.CommandContext(ctx, mkfs, "-q", "-F", "-b", "4096", "-m", "0",
		"-O", "^has_journal,^resize_inode,sparse_super2", "-E", "discard,num_backup_sb=0", path).CombinedOutput()
	if err != nil {
		return fmt.Errorf("mkfs.ext4: %w: %s", err, bytes.TrimSpace(output))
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
