package control

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/guest"
)

func TestInventoriesShowWhatChanged(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("mounting an overlay needs root")
	}
	dir := t.TempDir()
	sh := func(script string) {
		t.Helper()
		cmd := exec.Command("sh", "-ec", script)
		cmd.Dir = dir
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v: %s", script, err, out)
		}
	}
	sh(`mkdir -p lower/gone/deep lower/moved lower/remade lower/linked lower/kept upper work merged; cd lower
		for f in gone/deep/a moved/b remade/c linked/d kept/edited kept/touched kept/mode kept/restored; do echo old > $f; done`)
	o := overlay{merged: filepath.Join(dir, "merged"), lower: filepath.Join(dir, "lower"), upper: filepath.Join(dir, "upper")}
	options := fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s/work,redirect_dir=on", o.lower, o.upper, dir)
	if err := unix.Mount("overlay", o.merged, "overlay", 0, options); err != nil {
		t.Skipf("the temporary directory cannot hold an overlay: %v", err)
	}
	t.Cleanup(func() { _ = unix.Unmount(o.merged, unix.MNT_DETACH) })
	inventory := func() (entries []guest.FileEntry) {
		o.emit = func(e guest.FileEntry) error { entries = append(entries, e); return nil }
		if err := o.changed(""); err != nil {
			t.Fatal(err)
		}
		return entries
	}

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
	if !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}
