package e2e

import (
	"net/http"
	"path/filepath"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurt-sandbox/yurt/e2e/stack"
)

// slimDebianScript writes root.tar, and in mirror/ the packages that its sources lead to.
// The largest tools are in the image already, since an emulated guest would take minutes to install them.
const slimDebianScript = `mkdir mirror
apt-config dump | grep -E '^Acquire::(https?::|Check-)' > apt.conf || true
mmdebstrap --quiet --mode=root --variant=apt --aptopt="$PWD/apt.conf" --keyring=/usr/share/keyrings/debian-archive-keyring.gpg \
	--include=passwd,git,openssh-client,ca-certificates,iptables,nftables \
	--dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
	--customize-hook='APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-get -qq -o Dir::Cache::archives="$PWD/mirror" install --download-only sudo curl iproute2 procps iputils-ping socat less jq fuse3' \
	--customize-hook='rm "$1/etc/apt/apt.conf.d/99mmdebstrap"; echo "deb [trusted=yes] http://mirror.debian.test/ ./" > "$1/etc/apt/sources.list"' \
	bookworm root.tar
rm apt.conf; cd mirror
for file in *%*.deb; do [ ! -e "$file" ] || mv "$file" "$(echo "$file" | tr -d %)"; done
for file in *.deb; do
	dpkg-deb --field "$file"
	printf 'Filename: %s\nSize: %s\nSHA256: %.64s\n\n' "$file" "$(stat -c %s "$file")" "$(sha256sum "$file")"
done > Packages`

var slimDebian = fetchFor("slim-debian", func(dir string) error { return hostScript(dir, slimDebianScript) }, "TestSlowE2BTemplateFromSlimDebian")

func TestSlowE2BTemplateFromSlimDebian(t *testing.T) {
	stack.Slow(t)
	t.Parallel()
	r, dir, image := newBuildRig(t), slimDebian.dir(t), slimDebian.image(t, v1.Config{})
	env := append(r.stack.Environ(), "DEBIAN_IMAGE="+serveRegistry(t, "registry.debian.test", "", "").Push(t, "debian:slim", image))
	stack.Net(t).Serve(t, http.FileServer(http.Dir(filepath.Join(dir, "mirror"))), "mirror.debian.test")

	r.runPool("size=0", "memory=320", `allow=["registry.debian.test"]`)
	pytest(t, "newest", env, "test_template_debian.py::test_with_no_mirror")
	r.runPool("size=0", "memory=320", `allow=["*.debian.test"]`)
	pytest(t, "newest", env, "test_template_debian.py::test_with_a_mirror")
}
