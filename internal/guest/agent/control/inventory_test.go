package control

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/needs"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// mountOverlay runs a script that fills lower/ and top/, and lays upper/ over both at merged/.
func mountOverlay(t *testing.T, script string) (o overlay, sh func(string)) {
	t.Helper()
	needs.Root(t, "to mount an overlay")
	dir := t.TempDir()
	sh = func(script string) {
		t.Helper()
		cmd := exec.Command("sh", "-ec", "umask 022; "+script)
		cmd.Dir = dir
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v: %s", script, err, out)
		}
	}
	sh("mkdir lower top upper work merged; " + script)
	if _, err := os.Stat(dir + "/top/opaque"); err == nil {
		check(t, unix.Setxattr(dir+"/top/opaque", "trusted.overlay.opaque", []byte("y"), 0))
	}
	o = overlay{merged: dir + "/merged", lower: dir + "/lower", changes: layers{dir + "/upper", dir + "/top"}}
	options := fmt.Sprintf("lowerdir=%[1]s/top:%[1]s/lower,upperdir=%[1]s/upper,workdir=%[1]s/work,redirect_dir=on", dir)
	if err := unix.Mount("overlay", o.merged, "overlay", 0, options); err != nil {
		t.Skipf("the temporary directory cannot hold an overlay: %v", err)
	}
	t.Cleanup(func() { _ = unix.Unmount(o.merged, unix.MNT_DETACH) })
	return o, sh
}

func inventoryOf(t *testing.T, o overlay) (entries []guest.FileEntry) {
	t.Helper()
	check(t, o.inventory(func(e guest.FileEntry) error { entries = append(entries, e); return nil }))
	return entries
}

// layered has a top layer that adds, replaces, removes and hides.
const layered = `mkdir -p lower/d lower/opaque lower/gone top/d top/opaque
	for f in d/kept d/edited d/removed opaque/hidden gone/a; do echo old > lower/$f; done
	for f in d/edited d/added d/brief opaque/shown; do echo top > top/$f; done
	mknod top/d/removed c 0 0; mknod top/gone c 0 0`

func TestInventoryHasTheTopLayer(t *testing.T) {
	o, sh := mountOverlay(t, layered)
	sh(`rm merged/d/brief; echo new > merged/opaque/new`)
	var got []string
	for _, e := range inventoryOf(t, o) {
		got = append(got, fmt.Sprintf("%s %s>%s", e.Path, e.Template.Type, e.Now.Type))
	}
	same(t, got, "/d/added >file", "/d/edited file>file", "/d/removed file>", "/gone directory>", "/gone/a file>",
		"/opaque/hidden file>", "/opaque/new >file", "/opaque/shown >file")
}

func same(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func TestInventoriesShowWhatChanged(t *testing.T) {
	o, sh := mountOverlay(t, `mkdir -p lower/gone/deep lower/moved lower/remade lower/linked lower/kept; cd lower
		for f in gone/deep/a moved/b remade/c linked/d kept/edited kept/touched kept/mode kept/restored; do echo old > $f; done`)
	inventory := func() []guest.FileEntry { return inventoryOf(t, o) }

	sh(`cd merged; echo new > kept/restored; echo x > brief; echo x > lasting`)
	before := inventory()
	sh(`cd merged; rm -r gone brief remade linked; mkdir remade; mv moved here; ln -s kept linked
		echo new > kept/edited; touch kept/touched; chmod 700 kept/mode; echo old > kept/restored`)
	var got []string
	for _, c := range guest.Compare(before, inventory()) {
		got = append(got, fmt.Sprintf("%s %s>%s", c.Path, c.Before.Type, c.After.Type))
	}
	want := []string{
		"/brief file>", "/gone directory>", "/gone/deep directory>", "/gone/deep/a file>", "/here >directory", "/here/b >file",
		"/kept/edited file>file", "/kept/mode file>file", "/kept/restored file>file", "/linked directory>symlink", "/linked/d file>",
		"/moved directory>", "/moved/b file>", "/remade/c file>",
	}
	same(t, got, want...)
}
