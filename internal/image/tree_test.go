package image

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

func TestLayersApplyAsInARuntime(t *testing.T) {
	type layers = [][]byte
	for name, c := range map[string]struct {
		layers layers
		want   string
	}{
		"no layer":             {nil, ""},
		"the last one wins":    {layers{tarOf("a=1", "a=2", "b=1"), tarOf("b=3")}, "a=2 b=3"},
		"kinds replace":        {layers{tarOf("d/x", "f=1"), tarOf("d=file", "f/", "f/y")}, "d=file f/ f/y"},
		"directories merge":    {layers{tarOf("d/x"), tarOf("d/", "d/y")}, "d/ d/x d/y"},
		"whiteouts":            {layers{tarOf("a", "d/x", "keep"), tarOf(".wh.a", ".wh.d", "no/.wh.such")}, "keep"},
		"removed, then back":   {layers{tarOf("d/x"), tarOf(".wh.d"), tarOf("d/y")}, "d/ d/y"},
		"own layer stays":      {layers{tarOf("d/old"), tarOf("d/new", "f", ".wh.d", ".wh.f")}, "d/ d/new f"},
		"opaque first":         {layers{tarOf("d/old", "d/s/old"), tarOf("d/.wh..wh..opq", "d/s/new")}, "d/ d/s/ d/s/new"},
		"opaque last":          {layers{tarOf("d/old", "d/s/old"), tarOf("d/s/new", "d/.wh..wh..opq")}, "d/ d/s/ d/s/new"},
		"aufs":                 {layers{tarOf(".wh..wh.plnk/", ".wh..wh.plnk/1", ".wh..wh.aufs", "a")}, "a"},
		"through a link":       {layers{tarOf("usr/lib/old", "lib->usr/lib"), tarOf("lib/new", "lib/.wh.old")}, "lib->usr/lib usr/ usr/lib/ usr/lib/new"},
		"over a link":          {layers{tarOf("usr/", "lib->usr"), tarOf("lib/", "lib/new")}, "lib/ lib/new usr/"},
		"a link is replaced":   {layers{tarOf("a=1", "l->a"), tarOf("l=2")}, "a=1 l=2"},
		"a link is removed":    {layers{tarOf("d/x", "l->d"), tarOf(".wh.l")}, "d/ d/x"},
		"names stay inside":    {layers{tarOf("../../a", "/b", "x/../../c")}, "a b c"},
		"links stay inside":    {layers{tarOf("d/up->../../..", "d/abs->/e", "d/up/a", "d/abs/b")}, "a d/ d/abs->/e d/up->../../.. e/ e/b"},
		"hard links outlive":   {layers{tarOf("z=1", "a=>z", "b=>../z"), tarOf("z=2", ".wh.b", "c=>a")}, "a=1 c=1 z=2"},
		"a hard link to self":  {layers{tarOf("a=1", "a=>a")}, "a=1"},
		"a long link":          {layers{tarOf("l->" + strings.Repeat("x/", 400))}, "l->" + strings.Repeat("x/", 400)},
		"names are only bytes": {layers{tarOf(`a\b`, "caf\xe9", "é")}, "a\\b caf\xe9 é"},
	} {
		t.Run(name, func(t *testing.T) {
			if got := must(flatten(t, c.layers...)).list(); got != c.want {
				t.Errorf("got  %s\nwant %s", got, c.want)
			}
		})
	}
}

func withXattrs(name string, pairs ...string) tar.Header {
	h := tar.Header{Name: name, Mode: 0o750, PAXRecords: map[string]string{}}
	for i := 0; i < len(pairs); i += 2 {
		h.PAXRecords[xattrRecord+pairs[i]] = pairs[i+1]
	}
	return h
}

func TestAttributesAreKept(t *testing.T) {
	const noID = "\xff\xff\xff\xff"
	acl := "\x02\x00\x00\x00" + "\x01\x00\x07\x00" + noID + "\x02\x00\x04\x00\xe8\x03\x00\x00" + "\x04\x00\x05\x00" + noID + "\x10\x00\x05\x00" + noID + "\x20\x00\x00\x00" + noID
	layers := [][]byte{tarOf(
		tar.Header{Name: "./", Mode: 0o711},
		tar.Header{Name: "tmp/", Mode: 0o1777},
		tar.Header{Name: "su", Mode: 0o6755, Uid: 100_000, Gid: 70_000, ModTime: time.Unix(0x12345678, 0)},
		tar.Header{Name: "old", ModTime: time.Unix(-5, 0)},
		tar.Header{Name: "disk", Typeflag: tar.TypeBlock, Devmajor: 259, Devminor: 300},
		tar.Header{Name: "pipe", Typeflag: tar.TypeFifo},
		withXattrs("ping", "security.capability", "caps", "user.note", strings.Repeat("n", 500), "security.selinux", "host", "com.apple.x", "y"),
		withXattrs("steer/", "trusted.overlay.redirect", "/etc", "trusted.overlay.opaque", "y"),
		withXattrs("shared", "system.posix_acl_access", acl),
		"again=>su",
	), tarOf("tmp/implied/file")}
	d := must(flatten(t, layers...))
	d.wantStat(t, "/", "Mode: 0711")
	d.wantStat(t, "tmp", "Mode: 01777")
	d.wantStat(t, "tmp/implied", "Mode: 0755", "User: 0 ")
	d.wantStat(t, "again", "Mode: 06755", "User: 100000 Group: 70000", "Links: 2", "mtime: 0x12345678")
	d.wantStat(t, "old", "mtime: 0x00000000:00000000")
	d.wantStat(t, "disk", "block special", "259:300")
	d.wantStat(t, "pipe", "FIFO")
	d.wantStat(t, "ping", `security.capability (4) = "caps"`, "user.note (500)", "!selinux", "!apple")
	d.wantStat(t, "steer", "!overlay")
	d.wantStat(t, "shared", "system.posix_acl_access (28) = 01 00 00 00 01 00 07 00 02 00 04 00 e8 03 00 00 04 00")
	if again := must(flatten(t, layers...)); !bytes.Equal(must(os.ReadFile(string(d))), must(os.ReadFile(string(again)))) {
		t.Error("the same layers gave two different disks")
	}
}

func TestTopIsAnOverlayLayer(t *testing.T) {
	d := must(top(t, tarOf("etc/.wh.gone", "a/.wh..wh..opq", "a/", ".wh.b", "b/new", "c/new", ".wh.c", ".wh.f", "f=new", "plain/", ".wh.lost+found")))
	d.wantStat(t, "etc/gone", "character special", "00:00")
	for _, dir := range []string{"a", "b", "c", lostAndFound} {
		d.wantStat(t, dir, `trusted.overlay.opaque (1) = "y"`)
	}
	d.wantStat(t, "plain", "!opaque")
	d.wantStat(t, "etc", "!opaque")
	d.wantStat(t, "f", "regular")
	must(top(t, tarOf()))

	_, err := top(t, tarOf("a", "b")[:512])
	wantFault(t, err, fault.Invalid, "cut short")
	_, err = top(t, tarOf("l->/etc", "l/passwd"))
	wantFault(t, err, fault.Invalid, "not a directory")
	_, err = top(t, tarOf(".wh.a", "b=>a"))
	wantFault(t, err, fault.Invalid, "hard link")
}

func TestBadLayersAreRefused(t *testing.T) {
	deep := strings.Repeat(strings.Repeat("d", 200)+"/", 15)
	for want, layer := range map[string][]byte{
		"loop of symbolic links":     tarOf("a->b", "b->a", "a/x"),
		"which is not a directory":   tarOf("f", "f/x"),
		`"../../etc/shadow", which`:  tarOf("a=>../../etc/shadow"),
		"missing or a directory":     tarOf("d/", "a=>d"),
		"replace the root":           tarOf(".."),
		"longer than 255":            tarOf(strings.Repeat("n", 256)),
		"longer than 4095":           tarOf(deep + deep),
		"or its path than 4095":      tarOf(deep, "l->"+deep, "l/"+deep),
		"names no file":              tarOf("d/.wh..."),
		"has no target":              tarOf("l->"),
		"has an owner":               tarOf(tar.Header{Name: "a", Uid: 1 << 32}),
		"has a number":               tarOf(tar.Header{Name: "a", Typeflag: tar.TypeChar, Devmajor: 5000}),
		"is of a type":               tarOf(tar.Header{Name: "a", Typeflag: 'V'}),
		"extended attributes":        tarOf(withXattrs("a", "user.big", strings.Repeat("x", 4000))),
		"access control list":        tarOf(withXattrs("a", "system.posix_acl_access", "junk")),
		"must be a directory":        tarOf(lostAndFound),
		"cut short (unexpected EOF)": tarOf("a=" + strings.Repeat("x", 2000))[:1000],
		"invalid tar header":         bytes.Repeat([]byte("junk"), 500),
	} {
		_, err := flatten(t, layer)
		wantFault(t, err, fault.Invalid, want)
	}
}

func TestSizeIsBounded(t *testing.T) {
	dir := t.TempDir()
	check(os.WriteFile(filepath.Join(dir, "holes"), nil, 0o600))
	check(os.Truncate(filepath.Join(dir, "holes"), 1<<30))
	sparse := must(exec.Command("tar", "-C", dir, "--sparse", "-c", "holes").Output())
	var tiny []any // each takes a whole block
	for i := range testLimit / 4096 {
		tiny = append(tiny, fmt.Sprint(i, "=x"))
	}
	for _, changes := range [][]byte{sparse, tarOf(tiny...), tarOf(tar.Header{Name: "huge", Size: 1 << 62})} {
		_, err := top(t, changes)
		wantFault(t, err, fault.TooLarge, "limit of 16 MiB")
	}

	for want, pick := range map[string]func(*tree) *budget{
		"500000 files":     func(t *tree) *budget { return t.entries },
		"names, links":     func(t *tree) *budget { return t.metadata },
		"deep directories": func(t *tree) *budget { return t.steps },
	} {
		into := newTree(io.Discard, testLimit)
		pick(into).left = 50
		wantFault(t, into.apply(bytes.NewReader(tarOf(strings.Repeat("d/", 51)))), fault.TooLarge, want)
	}
}

func FuzzWriteTop(f *testing.F) {
	f.Add(tarOf("d/", "d/a=1", "l->d", "h=>d/a", "d/.wh.b", "d/.wh..wh..opq", withXattrs("x", "user.a", "b")))
	f.Fuzz(func(t *testing.T, changes []byte) {
		if _, err := top(t, changes); fault.CodeOf(err) == fault.Internal {
			t.Error(err)
		}
	})
}
