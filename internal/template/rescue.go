package template

import (
	"bytes"
	"context"
	"crypto/sha256"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/guest"
)

// Rescue returns what boots a build on a writable disk that a guest has used and never unmounted.
// That disk has no journal and is hostile, so the host's e2fsck travels in the initramfs, and mends it inside the VM.
func (s *Store) Rescue(ctx context.Context, build Build, progress func(string)) (Image, error) {
	agentSum, err := s.agent.sum()
	if err != nil {
		return Image{}, err
	}
	kernel, err := s.kernelFor(ctx, build, progress)
	if err != nil {
		return Image{}, err
	}
	plain, err := s.bootable(ctx, kernel, agentSum)
	if err != nil {
		return Image{}, err
	}
	tools, err := packFsck(ctx)
	if err != nil {
		return Image{}, err
	}
	name := entryName(initramfsPrefix, kernel.BuildID, agentSum, sha256.Sum256(tools))
	initramfs, err := s.images.ensure(ctx, name, func() {}, func(out, _ string) error {
		first, err := os.ReadFile(plain.Initrd)
		if err != nil {
			return err
		}
		// The kernel unpacks one archive after the other.
		return writeReadable(filepath.Join(out, initramfsFile), slices.Concat(first, tools))
	})
	if err != nil {
		return Image{}, fmt.Errorf("packing the initramfs: %w", err)
	}
	plain.Initrd = filepath.Join(initramfs.dir, initramfsFile)
	modules, err := s.modulesFor(ctx, kernel, build)
	return plain.with(modules), err
}

// packFsck returns an archive of guest.RepairDir.
func packFsck(ctx context.Context) ([]byte, error) {
	var program string
	// The sbin directories are missing from the PATH of many services.
	for _, name := range []string{"/sbin/e2fsck", "/usr/sbin/e2fsck", "e2fsck"} {
		if path, err := exec.LookPath(name); err == nil {
			program = path
		}
	}
	if program == "" {
		return nil, errors.New("e2fsck was not found: install e2fsprogs")
	}
	files, err := withLibraries(ctx, program)
	if err != nil {
		return nil, fmt.Errorf("finding the libraries of %s: %w", program, err)
	}
	var archive cpio
	dir := strings.TrimPrefix(guest.RepairDir, "/")
	archive.add(dir, unix.S_IFDIR|0o755, 0, nil)
	for _, file := range files {
		data, err := os.ReadFile(file.path)
		if err != nil {
			return nil, err
		}
		archive.add(dir+"/"+file.name, unix.S_IFREG|0o755, 0, data)
	}
	archive.add("TRAILER!!!", 0, 0, nil)
	return archive.Bytes(), nil
}

type hostFile struct{ name, path string }

var libraryLine = regexp.MustCompile(`(\S+) => (/\S+)`)

// withLibraries lists e2fsck and, unless it is static, its loader and what that would load.
func withLibraries(ctx context.Context, path string) ([]hostFile, error) {
	program, err := elf.Open(path)
	if err != nil {
		return nil, err
	}
	defer program.Close()
	files := []hostFile{{guest.RepairProgram, path}}
	at := slices.IndexFunc(program.Progs, func(segment *elf.Prog) bool { return segment.Type == elf.PT_INTERP })
	if at < 0 {
		return files, nil
	}
	text, err := io.ReadAll(program.Progs[at].Open())
	if err != nil {
		return nil, err
	}
	loader := string(bytes.TrimRight(text, "\x00"))
	listing, err := exec.CommandContext(ctx, loader, "--list", path).Output()
	if err != nil {
		return nil, err
	}
	for _, match := range libraryLine.FindAllStringSubmatch(string(listing), -1) {
		files = append(files, hostFile{filepath.Base(match[1]), match[2]})
	}
	return append(files, hostFile{guest.RepairLoader, loader}), nil
}
