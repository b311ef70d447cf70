package template

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/yurt-sandbox/yurt/internal/needs"
)

func TestOnlyAptsTransportSettingsAreTaken(t *testing.T) {
	const proxy = `Acquire::http::Proxy "http://proxy.example:3128";` + "\n"
	options, sources := parseAptSettings(proxy+`Acquire::AllowInsecureRepositories "1";
APT::Get::AllowUnauthenticated "true";
DPkg::Post-Invoke:: "true";
`, "Ubuntu http://ubuntu.example/\nDebian cdrom://[Disc]/\nDebian http://mirror.example/debian/\n")
	if !strings.Contains(options, proxy) || strings.Contains(options, "Allow") || strings.Contains(options, "Invoke") {
		t.Errorf("options:\n%s", options)
	}
	if sources != aptSources("http://mirror.example/debian/", publicSecurity) {
		t.Errorf("sources:\n%s", sources)
	}
}

func TestTheHostIsForgotten(t *testing.T) {
	root := t.TempDir()
	for _, name := range []string{
		"etc/apt/apt.conf.d/99mmdebstrap", "etc/apt/sources.list.d/0000sources.list", "etc/apt/sources.list",
		"etc/hostname", "etc/resolv.conf", "etc/machine-id", "var/log/apt/term.log",
	} {
		check(t, os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o755))
		check(t, os.WriteFile(filepath.Join(root, name), []byte("from the host"), 0o644))
	}
	check(t, forgetHost(root))
	check(t, filepath.WalkDir(root, func(path string, _ os.DirEntry, err error) error {
		if data, _ := os.ReadFile(path); bytes.Contains(data, []byte("from the host")) {
			t.Errorf("%s is left", path)
		}
		return err
	}))
}

func TestUnpackKernel(t *testing.T) {
	kernel := append(make([]byte, 0x38), "ARM\x64"...)
	kernel = append(kernel, make([]byte, 1024)...)
	var zipped bytes.Buffer
	writer := gzip.NewWriter(&zipped)
	_, _ = writer.Write(kernel)
	check(t, writer.Close())

	bzImage := make([]byte, 1024)
	copy(bzImage[0x202:], "HdrS")
	bzImage[0x1f1] = 1
	binary.LittleEndian.PutUint32(bzImage[0x24c:], uint32(zipped.Len()+4))
	bzImage = slices.Concat(bzImage, zipped.Bytes(), []byte("size"))
	efi := make([]byte, 1024)
	copy(efi, "MZ\x00\x00zimg")
	binary.LittleEndian.PutUint32(efi[8:], 1024)
	binary.LittleEndian.PutUint32(efi[12:], uint32(zipped.Len()))
	efi = slices.Concat(efi, zipped.Bytes())

	for name, image := range map[string][]byte{"plain": kernel, "bzImage": bzImage, "EFI": efi} {
		if got, err := unpackKernel(image); err != nil || !bytes.Equal(got, kernel) {
			t.Errorf("%s: %d bytes, %v", name, len(got), err)
		}
	}
	_, err := unpackKernel(bzImage[:len(bzImage)-10])
	wantError(t, err, "cut short")
}

func TestModulesFollowWhatTheyNeed(t *testing.T) {
	tree := fstest.MapFS{
		"modules.builtin": {Data: []byte("kernel/ext4.ko\n")},
		"modules.dep":     {Data: []byte("k/virtio-net.ko.xz: k/net_failover.ko.xz k/failover.ko.xz\nk/failover.ko.xz:\n")},
	}
	got, err := moduleOrder(tree, []string{"ext4", "virtio_net", "failover"})
	if want := []string{"k/failover.ko.xz", "k/net_failover.ko.xz", "k/virtio-net.ko.xz"}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v", got, err)
	}
	_, err = moduleOrder(tree, []string{"overlay"})
	wantError(t, err, "no module overlay")
}

func TestCancelledBuildLeavesNoMountOrProcess(t *testing.T) {
	needs.Root(t, "to make namespaces")
	dir := t.TempDir()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	// The daemon holds the output open, so the call returns only once it is dead.
	err := runContained(ctx, dir, func(string) { cancel() }, "sh", "-ec", `mount -t tmpfs none "$PWD"; setsid sleep 1000 & echo mounted; wait`)
	wantError(t, err, "killed:\nmounted")
	mounts, err := os.ReadFile("/proc/self/mounts")
	check(t, err)
	if bytes.Contains(mounts, []byte(dir)) {
		t.Error("the mount is left")
	}
}

func TestBuildErrorsHoldNoSecret(t *testing.T) {
	needs.Root(t, "to make namespaces")
	t.Setenv("VAULT_TOKEN", "hunter2")
	err := runContained(t.Context(), t.TempDir(), func(string) {}, "sh", "-c", `echo "E: http://me:hunter2@proxy.example/ [$VAULT_TOKEN]"; exit 3`)
	wantError(t, err, "exit status 3:\nE: http://proxy.example/ []")
}
