package e2e

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/yurt-sandbox/yurt/e2e/stack"
	"github.com/yurt-sandbox/yurt/internal/template"
)

// fetched is a directory that the host fills before the tests lose the network.
type fetched string

// fetchedVar names the directory that has them all. What is there already is not fetched again.
const fetchedVar = "YURT_TEST_FETCHED"

// fetchFor has fill called with a new directory if one of the tests is to run. Call it for a package's variable.
func fetchFor(name string, fill func(dir string) error, tests ...string) fetched {
	stack.Prepare(func(runDir string) error {
		if err := os.Setenv(fetchedVar, cmp.Or(os.Getenv(fetchedVar), filepath.Join(runDir, "fetched"))); err != nil {
			return err
		}
		dir := filepath.Join(os.Getenv(fetchedVar), name)
		if _, err := os.Stat(dir); err == nil {
			return nil
		}
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		if err := fill(dir); err != nil {
			return errors.Join(fmt.Errorf("fetching %s: %w", name, err), os.RemoveAll(dir))
		}
		return nil
	}, tests...)
	return fetched(name)
}

func (f fetched) dir(t *testing.T) string {
	t.Helper()
	stack.Require(t)
	dir := filepath.Join(os.Getenv(fetchedVar), string(f))
	if _, err := os.Stat(dir); err != nil {
		t.Fatalf("%s was not fetched: name this test in its fetchFor", f)
	}
	return dir
}

// hostScript runs a bash script in dir.
func hostScript(dir, script string, args ...string) error {
	cmd := exec.Command("bash", append([]string{"-euo", "pipefail", "-c", script, "bash"}, args...)...)
	cmd.Dir = dir
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, output[max(0, len(output)-2000):])
	}
	return nil
}

// fetchDebs takes a root disk, "all" or "missing", and packages. It leaves a flat repository of that disk's release.
const fetchDebs = `PATH=$PATH:/usr/sbin
mkdir -p apt/lists/partial apt/archives/partial
debugfs -R 'cat /etc/apt/sources.list' "$1" >apt/sources.list
if [ "$2" = missing ]; then debugfs -R 'cat /var/lib/dpkg/status' "$1"; fi >apt/status
shift 2
apt=(apt-get -o Dir::Etc::sourcelist="$PWD/apt/sources.list" -o Dir::Etc::sourceparts=- -o Dir::Cache="$PWD/apt" -o Dir::State="$PWD/apt"
	-o Dir::State::status="$PWD/apt/status" -o APT::Sandbox::User=root -o Acquire::Languages=none)
"${apt[@]}" update --error-on=any
"${apt[@]}" install --yes --download-only --no-install-recommends "$@"
for deb in apt/archives/*.deb; do
	name=$(basename "$deb" | tr % _)
	mv "$deb" "$name"
	dpkg-deb --field "$name"
	printf 'Filename: ./%s\nSize: %s\nSHA256: %s\n\n' "$name" "$(stat -c %s "$name")" "$(sha256sum <"$name" | cut -c -64)"
done >Packages
rm -r apt`

// debsOnto fetches Debian's packages, and those that they need and a built-in template lacks. With no template, it fetches all that they need.
func debsOnto(name string, packages ...string) func(dir string) error {
	return func(dir string) error {
		which := "missing"
		if name == "" {
			name, which = "slim", "all"
		}
		image, err := template.NewStore(template.Config{Agent: stack.Binary("yurt-guest")}).Image(context.Background(), name, nil)
		if err != nil {
			return err
		}
		return hostScript(dir, fetchDebs, append([]string{image.BaseDisk, which}, packages...)...)
	}
}

// serveDebs serves what debsOnto fetched. It returns a script that makes host a guest's only source of packages.
func (f fetched) serveDebs(t *testing.T, host string) (script string) {
	t.Helper()
	stack.Net(t).Serve(t, http.FileServer(http.Dir(f.dir(t))), host)
	return `sudo sh -ec 'rm -f /etc/apt/sources.list.d/*; echo deb [trusted=yes] http://` + host + `/ ./ >/etc/apt/sources.list; apt-get -qq update'`
}

// bootstrapDebian takes a shell command that is run on the tree at $1, and packages. It writes root.tar.
const bootstrapDebian = `apt-config dump | grep -E '^Acquire::(https?::|Check-)' >apt.conf || true
mmdebstrap --quiet --mode=root --variant=essential --aptopt="$PWD/apt.conf" --keyring=/usr/share/keyrings/debian-archive-keyring.gpg \
	--dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
	--customize-hook='rm "$1/etc/apt/apt.conf.d/99mmdebstrap"; touch "$1/etc/apt/apt.conf.d/99mmdebstrap"' --customize-hook="$1" --include="${*:2}" trixie root.tar
rm apt.conf`

func debianWith(customize string, packages ...string) func(dir string) error {
	return func(dir string) error {
		return hostScript(dir, bootstrapDebian, append([]string{customize}, packages...)...)
	}
}

// image is the directory's root.tar, under more layers.
func (f fetched) image(t *testing.T, config v1.Config, more ...layerEntry) v1.Image {
	root, err := os.ReadFile(filepath.Join(f.dir(t), "root.tar"))
	if err != nil {
		t.Fatal(err)
	}
	top, _ := imageOf(t, config, more).Layers()
	image, err := mutate.AppendLayers(imageOf(t, config), static.NewLayer(root, types.DockerUncompressedLayer), top[0])
	if err != nil {
		t.Fatal(err)
	}
	return image
}
