package template

import (
	"context"
	_ "embed" // for the script and its list of wheels
	"errors"
	"os"
	"path/filepath"

	"github.com/yurt-sandbox/yurt/internal/interpreter"
)

// The interpreter's image is made in two moves, each on a copy of the disk before: the libraries
// go onto base, which takes minutes, and the server goes onto that, which takes seconds.

// interpreterPackages are Debian's. The others are in interpreterWheels.
var interpreterPackages = []string{
	// The server's own.
	"esbuild", "node-acorn", "python3-ipykernel",
	// What E2B's template has.
	"fonts-noto-cjk", "python3-aiohttp", "python3-bs4", "python3-docx", "python3-imageio", "python3-joblib", "python3-matplotlib",
	"python3-nltk", "python3-openpyxl", "python3-orjson", "python3-pandas", "python3-pytest", "python3-requests", "python3-scipy",
	"python3-seaborn", "python3-skimage", "python3-sklearn", "python3-soundfile", "python3-sympy", "python3-tz", "python3-xarray",
	"python3-xlrd",
	// What the wheels need.
	"python3-jinja2", "python3-nbformat", "python3-pydantic", "python3-smart-open", "python3-xyzservices", "python3-yaml",
}

var (
	//go:embed interpreter-wheels.txt
	interpreterWheels string
	//go:embed interpreter.sh
	interpreterScript string
)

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
	return entryName("jupyter", imageEntry("base"), interpreterPackages, interpreterWheels, interpreterScript, extendScript)
}

func (s *Store) buildInterpreter(ctx context.Context, out, scratch string, progress func(string)) error {
	waiting := func() { progress("waiting for its packages, which are being installed") }
	packages, err := s.images.ensure(ctx, interpreterPackagesEntry(), waiting, func(out, scratch string) error {
		base, err := s.image(ctx, "base", progress)
		if err != nil {
			return err
		}
		return runSteps(ctx, progress, step{"installing Jupyter and Python's libraries", func() error {
			if err := errors.Join(
				writeAptSettings(ctx, scratch),
				os.WriteFile(filepath.Join(scratch, "extend.sh"), []byte(extendScript), 0o600),
				os.WriteFile(filepath.Join(scratch, "wheels.txt"), []byte(interpreterWheels), 0o600),
			); err != nil {
				return err
			}
			return deriveImage(ctx, base, out, scratch, interpreterScript, interpreterPackages...)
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
