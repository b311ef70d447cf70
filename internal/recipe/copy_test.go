package recipe

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/needs"
)

// archiveOf takes "dir/", "name=>hard link", "name->link", and names of files that hold their own name.
func archiveOf(t *testing.T, names ...string) []byte {
	var packed bytes.Buffer
	zipped := gzip.NewWriter(&packed)
	out := tar.NewWriter(zipped)
	for _, name := range names {
		header := &tar.Header{Name: name, Mode: 0o640, Uid: 7, Size: int64(len(name))}
		if strings.HasSuffix(name, "/") {
			header.Typeflag, header.Size = tar.TypeDir, 0
		}
		for arrow, kind := range map[string]byte{"->": tar.TypeSymlink, "=>": tar.TypeLink} {
			if from, to, is := strings.Cut(name, arrow); is {
				header.Name, header.Linkname, header.Typeflag, header.Size = from, to, kind, 0
			}
		}
		if err := out.WriteHeader(header); err != nil {
			t.Fatal(err)
		}
		_, _ = io.WriteString(out, name[:header.Size])
	}
	if out.Close() != nil || zipped.Close() != nil {
		t.Fatal("the archive is not whole")
	}
	return packed.Bytes()
}

// copied describes what the guest would get, or the error.
func copied(c Copy, upload []byte, isDir bool) string {
	var rewritten bytes.Buffer
	layout, err := c.Lay(bytes.NewReader(upload), c.To, isDir)
	if err == nil {
		err = layout.Rewrite(&rewritten, bytes.NewReader(upload))
	}
	if err != nil {
		return err.Error()
	}
	var entries []string
	archive := tar.NewReader(&rewritten)
	for header, err := archive.Next(); err == nil; header, err = archive.Next() {
		content, _ := io.ReadAll(archive)
		entries = append(entries, fmt.Sprintf("%s(%o %s%s)", path.Join(layout.Dir, header.Name), header.Mode, content, header.Linkname))
	}
	return strings.Join(entries, " ")
}

func TestCopyFollowsDockersRules(t *testing.T) {
	upload := archiveOf(t, "./", "a.txt", "b.txt", "[id].ts", "src/", "src/lib/", "src/lib/c", "src/l->lib/c", "src/same=>src/lib/c")
	const tree = "/d/lib(640 ) /d/lib/c(640 src/lib/c) /d/l(640 lib/c) /d/same(640 lib/c)"
	for _, test := range []struct {
		sources, to string
		isDir       bool
		want        string
	}{
		{"a.txt", "/d/new", false, "/d/new(640 a.txt)"},
		{"./a.txt", "/d/", false, "/d/a.txt(640 a.txt)"},
		{"/src/lib/c", "/d", true, "/d/c(640 src/lib/c)"},
		{"*.txt", "/d/", false, "/d/a.txt(640 a.txt) /d/b.txt(640 b.txt)"},
		{"[id].ts", "/d/", false, "/d/[id].ts(640 [id].ts)"},
		{"src", "/d", false, tree},
		{"s?c/", "/d/", false, tree},
		{"src/**/*", "/d", false, tree},
		{"src/lib/c src/lib", "/d/", false, "/d/c(640 src/lib/c)"},
		{"a.txt *.none", "/d/new", false, "/d/new(640 a.txt)"},
		{"*.txt", "/d", false, `2 files cannot all become "/d"; end the destination with a slash`},
		{"a.txt gone", "/d/", false, `the uploaded files have no "gone"; check the path, and .dockerignore`},
		{"src/same", "/d/", false, `"src/same" is a hard link to a file that is not copied`},
	} {
		if got := copied(Copy{Sources: strings.Fields(test.sources), To: test.to}, upload, test.isDir); got != test.want {
			t.Errorf("COPY %s %s gives %s, want %s", test.sources, test.to, got, test.want)
		}
	}
	if got := copied(Copy{To: "/d", Mode: new(fs.FileMode(0o755))}, archiveOf(t, "x/y"), false); got != "/d/x/y(755 x/y)" {
		t.Errorf("a copy of everything gives %s", got)
	}
}

func TestCopyRefusesABadUpload(t *testing.T) {
	for want, upload := range map[string][]byte{
		"leads out of it":    archiveOf(t, "a/../../b"),
		"has a path of over": archiveOf(t, strings.Repeat("a/", MaxPathBytes)),
		"not a tar archive":  bytes.Repeat([]byte("text"), 500),
	} {
		if got := copied(Copy{To: "/d/"}, upload, false); !strings.Contains(got, want) {
			t.Errorf("got %s, want %q", got, want)
		}
	}
}

func TestAnUploadsNamesAreBounded(t *testing.T) {
	needs.Long(t, "reads a large archive")
	var entry bytes.Buffer
	if err := tar.NewWriter(&entry).WriteHeader(&tar.Header{Name: strings.Repeat("a", MaxPathBytes), Format: tar.FormatGNU}); err != nil {
		t.Fatal(err)
	}
	entries := make([]io.Reader, maxNamesBytes/MaxPathBytes+1)
	for i := range entries {
		entries[i] = bytes.NewReader(entry.Bytes())
	}
	if _, err := (Copy{}).Lay(io.MultiReader(entries...), "/d/", true); err == nil || !strings.Contains(err.Error(), "128 MiB together") {
		t.Errorf("got %v", err)
	}
}
