//go:build linux

// Package files makes what a VM keeps on disk, alike for every VMM: its
// writable disk and its snapshots, all sparse.
package files

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"

	"github.com/yurt-sandbox/yurt/internal/snapshot/layer"
	"github.com/yurt-sandbox/yurt/internal/vmm"
)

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
