package image

import (
	"archive/tar"
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/yurt-sandbox/yurt/internal/cgroup"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/needs"
)

const testLimit = 16 << 20

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func needRoot(t *testing.T) {
	needs.Root(t, "to confine a reader")
	if err := cgroup.Check(); err != nil {
		t.Skip("confining a reader needs root: ", err)
	}
}

// tarOf takes entries as "dir/", "file", "file=content", "link->target" and "link=>target" (a hard one), or as headers.
func tarOf(entries ...any) []byte {
	var out bytes.Buffer
	archive := tar.NewWriter(&out)
	for _, entry := range entries {
		header, isHeader := entry.(tar.Header)
		var content string
		if text, _ := entry.(string); !isHeader {
			header = tar.Header{Typeflag: tar.TypeReg, Mode: 0o644}
			var found bool
			if header.Name, header.Linkname, found = strings.Cut(text, "->"); found {
				header.Typeflag = tar.TypeSymlink
			} else if header.Name, header.Linkname, found = strings.Cut(text, "=>"); found {
				header.Typeflag = tar.TypeLink
			} else if header.Name, content, found = strings.Cut(text, "="); !found && strings.HasSuffix(text, "/") {
				header.Typeflag, header.Mode = tar.TypeDir, 0o755
			}
			header.Size = int64(len(content))
		}
		check(archive.WriteHeader(&header))
		must(archive.Write([]byte(content)))
	}
	_ = archive.Close() // a header may promise more than follows
	return out.Bytes()
}

func imageFor(architecture string, config v1.Config, layers ...[]byte) v1.Image {
	image := must(mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: architecture, Config: config}))
	for _, layer := range layers {
		image = must(mutate.AppendLayers(image, static.NewLayer(layer, types.DockerUncompressedLayer)))
	}
	return image
}

// disk is the path of an ext4 image that e2fsck has passed.
type disk string

func makeDisk(t *testing.T, write func(context.Context, *os.File) error) (disk, error) {
	t.Helper()
	if _, err := exec.LookPath("debugfs"); err != nil {
		t.Skip("needs debugfs and e2fsck, of e2fsprogs")
	}
	out := must(os.Create(filepath.Join(t.TempDir(), "disk")))
	defer out.Close()
	err := write(t.Context(), out)
	if beside := must(os.ReadDir(filepath.Dir(out.Name()))); len(beside) != 1 {
		t.Errorf("left beside the disk: %v", beside)
	}
	if err != nil {
		return "", err
	}
	if output, err := exec.Command("e2fsck", "-fn", out.Name()).CombinedOutput(); err != nil {
		t.Fatalf("e2fsck: %v\n%s", err, output)
	}
	return disk(out.Name()), nil
}

func diskOf(t *testing.T, image *Image) (disk, error) {
	return makeDisk(t, func(ctx context.Context, out *os.File) error { return image.WriteDisk(ctx, out, testLimit) })
}

func flatten(t *testing.T, layers ...[]byte) (disk, error) {
	return makeDisk(t, func(_ context.Context, out *os.File) error {
		content := must(scratch(out))
		defer os.Remove(content.Name())
		defer content.Close()
		return writeDisk(out, content, testLimit, func(into *tree) error {
			for _, layer := range layers {
				if err := into.apply(bytes.NewReader(layer)); err != nil {
					return within("layer", err)
				}
			}
			return nil
		})
	})
}

func top(t *testing.T, changes []byte) (disk, error) {
	needRoot(t)
	return makeDisk(t, func(ctx context.Context, out *os.File) error {
		return WriteTop(ctx, bytes.NewReader(changes), out, testLimit)
	})
}

func (d disk) debug(command string) string {
	return string(must(exec.Command("debugfs", "-R", command, string(d)).Output()))
}

// list describes the files in tarOf's notation.
func (d disk) list() string {
	dir := must(os.MkdirTemp(filepath.Dir(string(d)), "dump"))
	d.debug("rdump / " + dir)
	var found []string
	check(filepath.WalkDir(dir, func(path string, entry os.DirEntry, err error) error {
		switch name := strings.TrimPrefix(path, dir+"/"); {
		case err != nil || path == dir || name == lostAndFound:
		case entry.IsDir():
			found = append(found, name+"/")
		case entry.Type() == os.ModeSymlink:
			found = append(found, name+"->"+must(os.Readlink(path)))
		default:
			found = append(found, strings.TrimSuffix(fmt.Sprintf("%s=%s", name, must(os.ReadFile(path))), "="))
		}
		return err
	}))
	slices.Sort(found)
	return strings.Join(found, " ")
}

// wantStat looks for each part in what debugfs says of a file, with single spaces.
func (d disk) wantStat(t *testing.T, name string, parts ...string) {
	t.Helper()
	got := strings.Join(strings.Fields(d.debug("stat "+name)), " ")
	for _, part := range parts {
		if absent, negated := strings.CutPrefix(part, "!"); got == "" || strings.Contains(got, absent) == negated {
			t.Errorf("%s: want %q in %s", name, part, got)
		}
	}
}

func wantFault(t *testing.T, err error, code fault.Code, text string) {
	t.Helper()
	if fault.CodeOf(err) != code || !strings.Contains(fault.Public(err).Message, text) {
		t.Errorf("got %s: %v\nwant %s: %s", fault.CodeOf(err), err, code, text)
	}
}
