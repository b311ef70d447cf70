package dockerfile

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// contextOf takes files as "name", "name=content" and "link->target".
func contextOf(t *testing.T, files ...string) string {
	dir := t.TempDir()
	for _, file := range files {
		name, content, isFile := strings.Cut(file, "=")
		name, target, isLink := strings.Cut(name, "->")
		name = filepath.Join(dir, name)
		check(os.MkdirAll(filepath.Dir(name), 0o755))
		if isLink && !isFile {
			check(os.Symlink(target, name))
		} else {
			check(os.WriteFile(name, []byte(content), 0o644))
		}
	}
	return dir
}

// copied lists what the plan's last step puts into a guest, as the API lays it out.
func copied(t *testing.T, plan *Plan) string {
	step := plan.Recipe.Steps[len(plan.Recipe.Steps)-1].Copy
	upload := plan.Uploads[step.Upload]
	data := must(io.ReadAll(upload.Open()))
	if digest := fmt.Sprintf("sha256:%x", sha256.Sum256(data)); digest != string(step.Upload) || upload.Size != int64(len(data)) {
		t.Errorf("%s of %d bytes is really %s of %d", step.Upload, upload.Size, digest, len(data))
	}
	layout := must(step.Lay(bytes.NewReader(data), step.To, false))
	var out bytes.Buffer
	check(layout.Rewrite(&out, bytes.NewReader(data)))
	var found []string
	archive := tar.NewReader(&out)
	for header, err := archive.Next(); err == nil; header, err = archive.Next() {
		suffix := map[byte]string{tar.TypeDir: "/", tar.TypeSymlink: "->", tar.TypeLink: "=>", tar.TypeReg: "="}[header.Typeflag]
		found = append(found, strings.TrimSuffix(path.Join(layout.Dir, header.Name)+suffix+header.Linkname+string(must(io.ReadAll(archive))), "="))
	}
	return strings.Join(found, " ")
}

func TestCopy(t *testing.T) {
	var packed bytes.Buffer
	zipper := gzip.NewWriter(&packed)
	archive := tar.NewWriter(zipper)
	for _, header := range []tar.Header{{Name: "./"}, {Name: "d/f", Uid: 5}, {Name: "../../out"}, {Name: "h", Typeflag: tar.TypeLink, Linkname: "d/f"}} {
		check(archive.WriteHeader(&header))
	}
	check(archive.Close())
	check(zipper.Close())
	dir := contextOf(t, "a.txt=a", "b.txt=b", "with space", "{x}", "src/m.go", "src/sub/n.go", "src/out->../../x", "link->src/sub", "abs->/a.txt",
		"pack.bin="+packed.String(), "fake.tar=text")
	for line, want := range map[string]string{
		"COPY a.txt /new":                             "/new=a",
		"COPY /a.txt ./b.txt /d/":                     "/d/a.txt=a /d/b.txt=b",
		"COPY *.txt none* /d/":                        "/d/a.txt=a /d/b.txt=b",
		"COPY none* /d/":                              "",
		`COPY ["with space", "{x}", "/d/"]`:           "/d/with space /d/{x}",
		"COPY src /d":                                 "/d/m.go /d/out->../../x /d/sub/ /d/sub/n.go",
		"COPY s*/s*/*.go /d/":                         "/d/n.go",
		"COPY link abs /d/":                           "/d/n.go /d/abs=a",
		"ARG F=a\nENV G=$F.txt\nCOPY $G /d/":          "/d/a.txt=a",
		"ARG F=a\nCOPY <<A <<'B' /d/\n'$F'\nA\n$F\nB": "/d/A='a'\n /d/B=$F\n",
		"ADD pack.bin fake.tar /d":                    "/d/d/f /d/out /d/h=>d/f /d/fake.tar=text",
		"COPY pack.bin /d":                            "/d=" + packed.String(),
	} {
		plan := planOf(t, "FROM x\n"+line, Options{Context: dir})
		if got := copied(t, plan); got != want {
			t.Errorf("%s\ngot  %q\nwant %q", line, got, want)
		}
		if noticed := len(plan.Notices) > 0; noticed != (strings.Contains(line, "none*") || strings.HasPrefix(line, "ADD")) {
			t.Errorf("%s: the notices are %q", line, plan.Notices)
		}
	}
}

func TestDockerignore(t *testing.T) {
	const rules = "# comment\n.*\n/build/\n**/*.log\n!logs/keep.log\nvendor\n!vendor/*/LICENSE\n"
	for _, rules := range []string{rules, "\ufeff" + strings.ReplaceAll(rules, "\n", " \r\n")} {
		dir := contextOf(t, ".dockerignore="+rules, ".env", "a", "build/x", "logs/a.log", "logs/keep.log", "vendor/p/LICENSE", "vendor/p/x", "vendor/q/x")
		const want = "/a /logs/ /logs/keep.log /vendor/ /vendor/p/ /vendor/p/LICENSE"
		if got := copied(t, planOf(t, "FROM x\nCOPY . /", Options{Context: dir})); got != want {
			t.Errorf("got %s", got)
		}
	}
	dir := contextOf(t, ".dockerignore=a", "own.dockerignore=*ignore", "a")
	if got := copied(t, planOf(t, "FROM x\nCOPY * /", Options{Context: dir, Path: filepath.Join(dir, "own")})); got != "/a" {
		t.Errorf("with the Dockerfile's own rules: got %s", got)
	}
}

func TestOnlyNamesModesAndContentChangeACopysKey(t *testing.T) {
	for change, c := range map[string]struct {
		apply func(file string) error
		same  bool
	}{
		"time":    {func(file string) error { return os.Chtimes(file, time.Unix(5, 0), time.Unix(5, 0)) }, true},
		"ignored": {func(file string) error { return os.WriteFile(file+".log", nil, 0o644) }, true},
		"content": {func(file string) error { return os.WriteFile(file, []byte("2"), 0o644) }, false},
		"mode":    {func(file string) error { return os.Chmod(file, 0o755) }, false},
		"name":    {func(file string) error { return os.Rename(file, file+"2") }, false},
	} {
		options := Options{Context: contextOf(t, "a=1", ".dockerignore=*.log")}
		before := keysOf(planOf(t, "FROM x\nCOPY . /", options))
		check(c.apply(filepath.Join(options.Context, "a")))
		if slices.Equal(before, keysOf(planOf(t, "FROM x\nCOPY . /", options))) != c.same {
			t.Errorf("after a change of %s, the key should be the same: %v", change, c.same)
		}
	}
}

// An upload's digest is in the cache keys of stored steps, so other bytes for the same files would empty every cache.
func TestAnUploadsDigestIsTheSameInEveryRelease(t *testing.T) {
	long := strings.Repeat("long/", 40) + "ä"
	dir := contextOf(t, "a.txt=a", "src/empty", "src/sub/n.go=package n", "src/out->../../x", "src/"+long+"=deep")
	check(filepath.WalkDir(dir, func(name string, entry os.DirEntry, _ error) error {
		if entry.Type() == os.ModeSymlink {
			return nil
		}
		return os.Chmod(name, 0o750) // whatever the umask
	}))
	plan := must(Parse(strings.NewReader("FROM x\nCOPY a.txt src <<EOF /d/\ntext\nEOF\n"), Options{Context: dir}))
	if got := plan.Recipe.Steps[0].Copy.Upload; got != "sha256:2425b56ba3c8c92b45e2719353129569c26af6435a2785c6d2bdb82034b9565b" {
		t.Errorf("the digest is %s", got)
	}
}
