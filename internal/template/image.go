package template

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
)

const (
	rootFile   = "root.ext4"
	kernelFile = "kernel"
	modulesDir = "modules"
)

// Prerequisites says what this host lacks to build images, and how to get it.
func Prerequisites() error {
	if _, ok := machines[runtime.GOARCH]; !ok {
		return fmt.Errorf("templates are built for amd64 and arm64, and this host is %s", runtime.GOARCH)
	}
	var missing []string
	for _, tool := range []struct{ program, debianPackage string }{
		{"mmdebstrap", "mmdebstrap"}, {"mkfs.ext4", "e2fsprogs"}, {"unshare", "util-linux"},
	} {
		if _, err := exec.LookPath(tool.program); err != nil {
			missing = append(missing, tool.debianPackage)
		}
	}
	if _, err := os.Stat(debianKeyring); err != nil {
		missing = append(missing, "debian-archive-keyring")
	}
	if len(missing) > 0 {
		return fmt.Errorf("building templates needs packages that are missing; run: apt-get install %s", strings.Join(missing, " "))
	}
	return nil
}

// A step is one part of a build. Its name is shown as progress, and in the error if it fails.
type step struct {
	name string
	run  func() error
}

func runSteps(ctx context.Context, progress func(string), steps ...step) error {
	for _, s := range steps {
		progress(s.name)
		if err := s.run(); ctx.Err() != nil {
			return fmt.Errorf("%s: %w", s.name, context.Cause(ctx))
		} else if err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
	}
	return nil
}

// buildImage makes a root disk, with its kernel and the modules that mount it, in out.
func buildImage(ctx context.Context, packages []string, out, scratch string, progress func(string)) error {
	if err := Prerequisites(); err != nil {
		return err
	}
	if os.Geteuid() != 0 {
		return errors.New("building an image needs root")
	}
	// The tree holds set-user-id programs and a world-writable directory, which are not for the host's users.
	if err := os.Chmod(scratch, 0o700); err != nil {
		return err
	}
	root := filepath.Join(scratch, "root")
	return runSteps(ctx, progress,
		step{"installing Debian " + suite, func() error { return bootstrap(ctx, packages, root, scratch, progress) }},
		step{"removing the host's settings", func() error { return forgetHost(root) }},
		step{"extracting the kernel", func() error { return extractKernel(root, out) }},
		step{"writing the root disk", func() error { return writeDisk(ctx, root, filepath.Join(out, rootFile)) }},
	)
}

func bootstrap(ctx context.Context, packages []string, root, scratch string, progress func(string)) error {
	if err := writeAptSettings(ctx, scratch); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(scratch, "customize.sh"), []byte(customizeScript), 0o600); err != nil {
		return err
	}
	args := []string{
		"mmdebstrap", "--verbose", "--mode=root", "--format=directory", "--variant=apt",
		"--include=" + strings.Join(packages, ","), "--aptopt=apt.conf", `--customize-hook=sh customize.sh "$1"`,
	}
	for _, option := range dpkgOptions {
		args = append(args, "--dpkgopt="+option)
	}
	return runContained(ctx, scratch, installProgress(progress), append(args, suite, root, "sources.list")...)
}

// installProgress turns mmdebstrap's output into a few lines of progress.
func installProgress(progress func(string)) func(line string) {
	const every = 100
	unpacked := 0
	return func(line string) {
		switch {
		case strings.HasPrefix(line, "I: downloading packages"):
			progress("installing the essential packages")
		case strings.HasPrefix(line, "I: installing remaining packages"):
			progress("installing the template's packages")
		case strings.HasPrefix(line, "I: running --customize-hook"):
			progress("adding the kernel and the user")
		case strings.HasPrefix(line, "Unpacking "):
			if unpacked++; unpacked%every == 0 {
				progress(fmt.Sprintf("unpacked %d packages", unpacked))
			}
		}
	}
}

// forgetHost removes what the build took from the host, and what would make clones alike.
func forgetHost(root string) error {
	for _, pattern := range []string{
		"etc/apt/apt.conf.d/*mmdebstrap", "etc/apt/sources.list", "etc/apt/sources.list.d/*",
		"etc/hostname", "etc/hosts", "etc/machine-id", "etc/resolv.conf", "var/lib/dbus/machine-id",
		"var/log/apt/*", "var/log/*.log", "var/cache/debconf/*-old",
	} {
		paths, _ := fs.Glob(os.DirFS(root), pattern) // it fails only for a malformed pattern
		for _, path := range paths {
			if err := os.Remove(filepath.Join(root, path)); err != nil {
				return err
			}
		}
	}
	return writeReadable(filepath.Join(root, "etc/apt/sources.list"), []byte(aptSources(publicMirror, publicSecurity)))
}

// writeDisk packs the tree into an ext4 image. Guests only read it, so it needs no journal and no spare room.
func writeDisk(ctx context.Context, root, disk string) error {
	const block = 4096
	var blocks, inodes int64
	err := filepath.WalkDir(root, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		blocks += info.Size()/block + 1
		inodes++
		return nil
	})
	if err != nil {
		return err
	}
	blocks += blocks/10 + 8192 // for the file system's own tables
	inodes += 1024
	err = runContained(ctx, root, func(string) {}, "mkfs.ext4", "-q", "-F", "-b", strconv.Itoa(block), "-m", "0",
		"-N", strconv.FormatInt(inodes, 10), "-O", "^has_journal,^metadata_csum,^resize_inode", "-d", root, disk, strconv.FormatInt(blocks, 10))
	if err != nil {
		return err
	}
	return os.Chmod(disk, 0o444)
}

// writeReadable writes a file that every user may read, the VMM's too, whatever the umask.
func writeReadable(path string, data []byte) error {
	if err := os.WriteFile(path, data, 0o644); err != nil {
		return err
	}
	return os.Chmod(path, 0o644)
}
