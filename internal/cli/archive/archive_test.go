//go:build unix

package archive

import (
	"archive/tar"
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func unpack(t *testing.T, dir string, stream []byte) (skipped []string, err error) {
	t.Helper()
	root, err := os.OpenRoot(dir)
	must(t, err)
	defer root.Close()
	err = Unpack(root, bytes.NewReader(stream), func(name string) { skipped = append(skipped, name) })
	return skipped, err
}

func streamOf(t *testing.T, headers ...tar.Header) []byte {
	t.Helper()
	var stream bytes.Buffer
	tw := tar.NewWriter(&stream)
	for _, header := range headers {
		if header.Typeflag == tar.TypeReg {
			header.Size = int64(len("guest"))
		}
		must(t, tw.WriteHeader(&header))
		if header.Typeflag == tar.TypeReg {
			_, err := tw.Write([]byte("guest"))
			must(t, err)
		}
	}
	must(t, tw.Close())
	return stream.Bytes()
}

func TestTreeSurvivesARoundTrip(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o022))
	from, to := t.TempDir(), t.TempDir()
	must(t, os.MkdirAll(filepath.Join(from, "locked"), 0o755))
	must(t, os.WriteFile(filepath.Join(from, "locked", "run me\n.sh"), []byte("x"), 0o750))
	must(t, os.Chmod(filepath.Join(from, "locked"), 0o555))
	must(t, os.Symlink("/nowhere", filepath.Join(from, "link")))
	must(t, syscall.Mkfifo(filepath.Join(from, "fifo"), 0o600))
	t.Cleanup(func() {
		must(t, os.Chmod(filepath.Join(from, "locked"), 0o755))
		must(t, os.Chmod(filepath.Join(to, "tree", "locked"), 0o755))
	})

	var stream bytes.Buffer
	var skipped []string
	must(t, Pack(&stream, from, "tree", func(name string) { skipped = append(skipped, filepath.Base(name)) }))
	if !slices.Equal(skipped, []string{"fifo"}) {
		t.Errorf("skipped %q, want the fifo", skipped)
	}
	_, err := unpack(t, to, stream.Bytes())
	must(t, err)

	for name, want := range map[string]fs.FileMode{"locked": 0o555, "locked/run me\n.sh": 0o750} {
		original, err := os.Stat(filepath.Join(from, name))
		must(t, err)
		info, err := os.Stat(filepath.Join(to, "tree", name))
		must(t, err)
		if info.Mode().Perm() != want || !info.ModTime().Equal(original.ModTime()) {
			t.Errorf("%q: mode %v at %v, want %v at %v", name, info.Mode(), info.ModTime(), want, original.ModTime())
		}
	}
	if target, _ := os.Readlink(filepath.Join(to, "tree", "link")); target != "/nowhere" {
		t.Errorf("the link points to %q", target)
	}
}

func TestNothingOutsideTheDestinationChanges(t *testing.T) {
	file := func(name string) tar.Header { return tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644} }
	link := func(kind byte, name, target string) tar.Header {
		return tar.Header{Typeflag: kind, Name: name, Linkname: target}
	}
	base := t.TempDir()
	outside := filepath.Join(base, "outside")
	canary := filepath.Join(outside, "canary")
	must(t, os.Mkdir(outside, 0o755))
	must(t, os.WriteFile(canary, []byte("host"), 0o600))

	for name, test := range map[string]struct {
		headers []tar.Header
		refusal string // empty: unpacked, harmlessly
	}{
		"dots":                   {[]tar.Header{file("../outside/canary")}, "outside the destination"},
		"absolute":               {[]tar.Header{file(canary)}, "outside the destination"},
		"below its own link":     {[]tar.Header{link(tar.TypeSymlink, "l", outside), file("l/canary")}, "escapes"},
		"below an earlier link":  {[]tar.Header{file("planted/canary")}, "escapes"},
		"directory over a link":  {[]tar.Header{{Typeflag: tar.TypeDir, Name: "planted/", Mode: 0o777}}, "cannot overwrite"},
		"hard link out":          {[]tar.Header{link(tar.TypeLink, "l", "../outside/canary")}, "hard link"},
		"hard link to old files": {[]tar.Header{link(tar.TypeLink, "l", "twin")}, "hard link"},
		"through its own link":   {[]tar.Header{link(tar.TypeSymlink, "l", canary), file("l")}, ""},
		"through a hard link":    {[]tar.Header{file("twin")}, ""},
		"a link as the root":     {[]tar.Header{link(tar.TypeSymlink, ".", outside)}, "cannot overwrite"},
	} {
		t.Run(name, func(t *testing.T) {
			dest := filepath.Join(base, name)
			must(t, os.Mkdir(dest, 0o755))
			must(t, os.Symlink("../outside", filepath.Join(dest, "planted")))
			must(t, os.Link(canary, filepath.Join(dest, "twin")))

			_, err := unpack(t, dest, streamOf(t, test.headers...))
			if (err == nil) != (test.refusal == "") || err != nil && !strings.Contains(err.Error(), test.refusal) {
				t.Errorf("error = %v, want %q", err, test.refusal)
			}
			entries, _ := os.ReadDir(outside)
			if content, _ := os.ReadFile(canary); string(content) != "host" || len(entries) != 1 {
				t.Errorf("outside now holds %v, and the canary %q", entries, content)
			}
		})
	}
}

func TestDevicesAndSpecialBitsAreDropped(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o022))
	dest := t.TempDir()
	skipped, err := unpack(t, dest, streamOf(t,
		tar.Header{Typeflag: tar.TypeBlock, Name: "disk", Mode: 0o666, Devmajor: 8},
		tar.Header{Typeflag: tar.TypeReg, Name: "sh", Mode: 0o7777},
	))
	must(t, err)
	if _, err := os.Lstat(filepath.Join(dest, "disk")); err == nil || !slices.Equal(skipped, []string{"disk"}) {
		t.Errorf("the device was not skipped: %q", skipped)
	}
	info, err := os.Stat(filepath.Join(dest, "sh"))
	must(t, err)
	if info.Mode() != 0o755 {
		t.Errorf("mode = %v, want 0755", info.Mode())
	}
}

func TestACutStreamIsAnError(t *testing.T) {
	stream := streamOf(t, tar.Header{Typeflag: tar.TypeReg, Name: "file", Mode: 0o644})
	if _, err := unpack(t, t.TempDir(), stream[:514]); err == nil {
		t.Error("half a file unpacked without an error")
	}
}
