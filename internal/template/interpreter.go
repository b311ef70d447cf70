package template

import (
	"context"
	"os"
	"path/filepath"

	"github.com/yurt-sandbox/yurt/internal/interpreter"
)

// The interpreter's image is made in two moves, each on a copy of the disk before: Debian's packages
// go onto base, which takes a minute, and the server goes onto that, which takes seconds.

// interpreterPackages go onto a copy of base's disk.
var interpreterPackages = []string{
	"python3-ipykernel", "node-acorn",
	"python3-matplotlib", "python3-openpyxl", "python3-pandas", "python3-requests", "python3-scipy", "python3-seaborn",
}

// installScript copies the directory "server" onto the disk at $1.
const installScript = `package=/usr/lib/python3/dist-packages/yurt_interpreter
mkdir root
mount -o loop,noinit_itable "$1" root
cp -r server "root$package"
chmod -R a=rX,u+w "root$package"
chroot root python3 -m compileall -q "$package"
install root"$package"/serve.sh "root$2"
umount root`

func interpreterEntry() string {
	return entryName(interpreter.Template, interpreterPackagesEntry(), installScript, interpreter.Digest())
}

func interpreterPackagesEntry() string {
	return entryName("jupyter", imageEntry("base"), interpreterPackages, extendScript)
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
			return deriveImage(ctx, base, out, scratch, extendScript, interpreterPackages...)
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
