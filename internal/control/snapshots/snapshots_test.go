package snapshots

import (
	"slices"
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

func TestDiffIsBoundedInCountAndSize(t *testing.T) {
	for path, want := range map[string]int{"/short": spec.MaxChanges, strings.Repeat("x", 4096): maxChangeBytes / 4096} {
		if got := firstChanges(slices.Repeat([]guest.FileChange{{Path: path}}, 2*spec.MaxChanges)); len(got) != want {
			t.Errorf("with paths of %d bytes it lists %d, want %d", len(path), len(got), want)
		}
	}
}

func TestSnapshotNameCannotBeTakenForSomethingElse(t *testing.T) {
	for name, ok := range map[string]bool{"before-upgrade": true, "team/s1:default": true, "5m": false, "i" + strings.Repeat("a", 20): false, "A B": false} {
		if err := checkSnapshotName(name); (err == nil) != ok {
			t.Errorf("the name %q gives %v", name, err)
		}
	}
}
