package sandbox

import (
	"os/exec"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

func TestASnapshotRecordsTheHostsKernel(t *testing.T) {
	r := newKeyRig(t, "pool")
	taken, err := r.snapshot(t.Context(), snapshot.Info{Kind: snapshot.Rolling})
	check(t, err)
	stored, err := r.shelf().Snapshots.Get(t.Context(), taken.ID)
	check(t, err)
	if want, err := exec.Command("uname", "-r").Output(); stored.Machine.HostKernel+"\n" != string(want) {
		t.Errorf("got %q, want %q (%v)", stored.Machine.HostKernel, want, err)
	}
}
