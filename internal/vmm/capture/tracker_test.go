//go:build linux

package capture

import (
	"errors"
	"os"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/process"
)

func TestWhichCapturesAreWhole(t *testing.T) {
	spec := vmm.Spec{Dir: t.TempDir(), MemoryMiB: 1, DiskMiB: 1}
	check(t, errors.Join(os.Mkdir(process.Dir(spec), 0o700), os.WriteFile(process.Disk(spec), make([]byte, 1<<20), 0o600)))
	check(t, Begin(t.Context(), spec))

	// Each step has a tracker of its own, as after a restart.
	expect := func(since string, whole bool, commit string) {
		t.Helper()
		c, err := NewTracker(spec).Take(t.Context(), since, func(r Request) (Dump, error) {
			if !whole && string(r.Notes) != since {
				t.Errorf("baseline %q came with the notes %q", since, r.Notes)
			}
			return Dump{Notes: []byte(commit)}, nil
		})
		check(t, err)
		if c.Whole() != whole {
			t.Errorf("the capture since %q is whole: %t", since, c.Whole())
		}
		if commit != "" {
			check(t, c.Commit(commit))
		}
		check(t, c.Close())
		if c.Commit("late") == nil {
			t.Error("a closed capture was committed")
		}
	}
	expect("a", true, "")
	expect("", false, "a")
	expect("", true, "")
	expect("a", false, "b")
	expect("a", true, "")

	check(t, NewTracker(spec).Risk(func() error { return nil }))
	expect("b", false, "")
	if failure := errors.New("no reply"); !errors.Is(NewTracker(spec).Risk(func() error { return failure }), failure) {
		t.Error("Risk hid a failure")
	}
	check(t, NewTracker(spec).Risk(func() error { return nil }))
	expect("b", true, "c")
	expect("c", false, "d")

	check(t, NewTracker(spec).Forget())
	expect("d", true, "")
	expect("", true, "e")

	if entries, err := os.ReadDir(string(dirOf(spec))); err != nil || len(entries) != 3 {
		t.Errorf("want only the record, a disk and notes, and found %v (error %v)", entries, err)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
