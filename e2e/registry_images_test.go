package e2e

import (
	"archive/tar"
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// The test images are made of this machine's programs, which scripts/setup-servers installs.

// shellLessImage is one static program and nothing else, not even /etc/passwd. It prints "hello from scratch".
func shellLessImage(t *testing.T) v1.Image {
	return imageOf(t, v1.Config{Entrypoint: []string{"/app/busybox"}, Cmd: []string{"echo", "hello from scratch"}},
		[]layerEntry{hostFile(t, "app/busybox", hostProgram(t, "busybox"))})
}

// muslImage is like Alpine: BusyBox for a shell and tools, and musl. Its /bin/hello prints "hello from musl".
func muslImage(t *testing.T) v1.Image {
	const loader = "/lib/ld-musl-x86_64.so.1"
	hello := filepath.Join(t.TempDir(), "hello")
	compile := exec.Command(hostProgram(t, "musl-gcc"), "-x", "c", "-o", hello, "-")
	compile.Stdin = strings.NewReader("#include <stdio.h>\nint main(void) { puts(\"hello from musl\"); }\n")
	if output, err := compile.CombinedOutput(); err != nil {
		t.Fatalf("musl-gcc: %v\n%s", err, output)
	}
	return imageOf(t, v1.Config{Cmd: []string{"/bin/hello"}},
		append(baseEntries(t), hostFile(t, loader, loader), hostFile(t, "bin/hello", hello)))
}

// glibcImage is like Debian: /bin/sh is dash, linked with glibc. The tools, httpd and wget among them, are BusyBox's. It has no bash.
func glibcImage(t *testing.T) v1.Image {
	return imageOf(t, v1.Config{Cmd: []string{"/bin/sh", "-c", "echo hello from glibc"}}, glibcEntries(t))
}

// layeredImage is glibcImage with two more layers. It runs layeredScript as app, in /srv.
func layeredImage(t *testing.T) v1.Image {
	config := v1.Config{
		Env: []string{"PATH=/opt/tools:/usr/bin:/bin", "GREETING=a b=c"}, User: "app", WorkingDir: "/srv",
		Entrypoint: []string{"/bin/sh", "-c"}, Cmd: []string{layeredScript},
	}
	return imageOf(t, config, glibcEntries(t), []layerEntry{
		textEntry("etc/passwd", 0o644, "root:x:0:0::/root:/bin/sh\napp:x:1234:2345::/srv:/bin/sh\n"),
		textEntry("etc/group", 0o644, "root:x:0:\napp:x:2345:\n"),
		dirEntry("srv", 0o750).ownedBy(1234, 2345),
		textEntry("srv/removed", 0o644, "removed\n"),
		textEntry("srv/emptied/old", 0o644, "old\n"),
		textEntry("srv/first", 0o640, "linked\n").ownedBy(1234, 2345),
		linkEntry(tar.TypeLink, "srv/second", "srv/first"),
		linkEntry(tar.TypeSymlink, "srv/pointer", "first"),
		textEntry("srv/setuid", 0o4711, ""),
		dirEntry("srv/sticky", 0o1777),
	}, []layerEntry{
		textEntry("srv/.wh.removed", 0, ""),
		textEntry("srv/emptied/new", 0o644, "new\n"),
		textEntry("srv/emptied/.wh..wh..opq", 0, ""),
		textEntry("lib/through-link", 0o644, "through\n"),
		textEntry("opt/tools/tool", 0o755, "#!/bin/sh\necho tool\n"),
	})
}

const (
	layeredScript = `echo "$(id -u):$(id -g) $(pwd) $GREETING"; tool; echo *; ls emptied; cat pointer /usr/lib/through-link; ` +
		`stat -c '%n %a %u:%g' . first setuid sticky; stat -c %h second; readlink /lib`
	layeredOutput = "1234:2345 /srv a b=c\ntool\nemptied first pointer second setuid sticky\nnew\nlinked\nthrough\n" +
		". 750 1234:2345\nfirst 640 1234:2345\nsetuid 4711 0:0\nsticky 1777 0:0\n2\nusr/lib"
)

func baseEntries(t *testing.T) []layerEntry {
	busybox := hostProgram(t, "busybox")
	entries := []layerEntry{
		dirEntry("usr/bin", 0o755), dirEntry("usr/lib", 0o755), dirEntry("tmp", 0o1777), dirEntry("root", 0o700),
		linkEntry(tar.TypeSymlink, "bin", "usr/bin"), linkEntry(tar.TypeSymlink, "lib", "usr/lib"),
		textEntry("etc/passwd", 0o644, "root:x:0:0::/root:/bin/sh\n"), textEntry("etc/group", 0o644, "root:x:0:\n"),
		hostFile(t, "usr/bin/busybox", busybox),
	}
	for _, applet := range strings.Fields(hostOutput(t, busybox, "--list")) {
		if applet != "busybox" {
			entries = append(entries, linkEntry(tar.TypeSymlink, "usr/bin/"+applet, "busybox"))
		}
	}
	return entries
}

// libraryPath finds the files in what ldd prints.
var libraryPath = regexp.MustCompile(`/\S+`)

func glibcEntries(t *testing.T) []layerEntry {
	dash := hostProgram(t, "dash")
	entries := append(baseEntries(t), hostFile(t, "usr/bin/dash", dash), linkEntry(tar.TypeSymlink, "usr/bin/sh", "dash"))
	for _, library := range libraryPath.FindAllString(hostOutput(t, "ldd", dash), -1) {
		entries = append(entries, hostFile(t, library, library))
	}
	return entries
}

// imageOf makes a linux/amd64 image.
func imageOf(t *testing.T, config v1.Config, layers ...[]layerEntry) v1.Image {
	t.Helper()
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: "amd64", Config: config, RootFS: v1.RootFS{Type: "layers"}})
	if err != nil {
		t.Fatal(err)
	}
	for _, entries := range layers {
		var layer bytes.Buffer
		archive := tar.NewWriter(&layer)
		for i, entry := range entries {
			if slices.ContainsFunc(entries[i+1:], func(later layerEntry) bool { return later.Name == entry.Name }) {
				continue // Docker refuses a layer that has a name twice
			}
			entry.Size = int64(len(entry.content))
			if err := archive.WriteHeader(&entry.Header); err != nil {
				t.Fatal(err)
			}
			_, _ = archive.Write(entry.content)
		}
		_ = archive.Close()
		if image, err = mutate.AppendLayers(image, static.NewLayer(layer.Bytes(), types.DockerUncompressedLayer)); err != nil {
			t.Fatal(err)
		}
	}
	return image
}

type layerEntry struct {
	tar.Header
	content []byte
}

func textEntry(name string, mode int64, text string) layerEntry {
	return layerEntry{tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: mode}, []byte(text)}
}

func dirEntry(name string, mode int64) layerEntry {
	return layerEntry{Header: tar.Header{Typeflag: tar.TypeDir, Name: name + "/", Mode: mode}}
}

func linkEntry(kind byte, name, target string) layerEntry {
	return layerEntry{Header: tar.Header{Typeflag: kind, Name: name, Linkname: target, Mode: 0o777}}
}

func (e layerEntry) ownedBy(uid, gid int) layerEntry {
	e.Uid, e.Gid = uid, gid
	return e
}

func hostFile(t *testing.T, name, from string) layerEntry {
	content, err := os.ReadFile(from)
	if err != nil {
		t.Fatal(err)
	}
	return textEntry(name, 0o755, string(content))
}

func hostProgram(t *testing.T, name string) string {
	path, err := exec.LookPath(name)
	if err != nil {
		t.Skipf("the test images need %s, which scripts/setup-servers installs", name)
	}
	return path
}

func hostOutput(t *testing.T, name string, args ...string) string {
	output, err := exec.Command(name, args...).Output()
	if err != nil {
		t.Fatalf("%s: %v", name, err)
	}
	return string(output)
}
