package template

import (
	"context"
	_ "embed" // for the extend script
	"fmt"
	"os"
	"path/filepath"

	"github.com/yurt-sandbox/yurt/internal/interpreter"
)

// The interpreter's image is made in two moves, each on a copy of the disk before: Debian's packages
// go onto base, which takes a minute, and the server goes onto that, which takes seconds.

//go:embed extend.sh
var extendScript string

// installScript copies the directory "server" onto the disk at $1.
const installScript = `package=/usr/lib/python3/dist-packages/yurt_interpreter
mkdir root
mount -o loop,noinit_itable "$1" root
cp -r server "root$package"
chmod -R a=rX,u+w "root$package"
chroot root python3 -m compileall -q "$package"
install root"$package"/serve.sh "root$2"
umount root`

func interpreterPackagesEntry() string {
	return entryName("jupyter", imageEntry("base"), recipes[interpreter.Template], extendScript)
}

func (s *Store) buildInterpreter(ctx context.Context, out, scratch string, progress func(string)) error {
	waiting := func() { progress("waiting for its packages, which are being installed") }
	packages, err := s.images.ensure(ctx, interpreterPackagesEntry(), waiting, func(out, scratch string) error {
		base, err := s.image(ctx, "base", progress)
		if err != nil {
			return err
		}
		return runSteps(ctx, progress, step{"installing Jupyter and Python's libraries", func() error {
			if err := writeAptSettings(ctx, scratch); err != nil {
				return err
			}
			return deriveImage(ctx, base, out, scratch, extendScript, recipes[interpreter.Template]...)
		}})
	})
	if err != nil {
		return err
	}
	return runSteps(ctx, progress, step{"installing the interpreter's server", func() error {
		if err := os.CopyFS(filepath.Join(scratch, "server"), interpreter.Server()); err != nil {
			return err
		}
		return deriveImage(ctx, packages, out, scratch, installScript, interpreter.Program)
	}})
}

// deriveImage copies an image to out, and has a script change the copy. The script's first argument is the root disk.
func deriveImage(ctx context.Context, from entry, out, scratch, script string, args ...string) error {
	if _, err := os.Stat("/dev/loop-control"); err != nil {
		return fmt.Errorf("this image is built on a loop device; run `modprobe loop`, or copy another node's image_dir: %w", err)
	}
	// The disk is mounted there, and holds set-user-id programs.
	if err := os.Chmod(scratch, 0o700); err != nil {
		return err
	}
	disk, quiet := filepath.Join(out, rootFile), func(string) {}
	err := runContained(ctx, from.dir, quiet, "cp", "-r", "--reflink=auto", "--no-preserve=mode", rootFile, kernelFile, modulesDir, out)
	if err != nil {
		return err
	}
	if err := runContained(ctx, scratch, quiet, append([]string{"sh", "-euc", script, "sh", disk}, args...)...); err != nil {
		return err
	}
	return os.Chmod(disk, 0o444)
}
