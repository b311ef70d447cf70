package snapshot

import (
	"bytes"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/lifecycle"
)

// fixtureContent is what the second snapshot in testdata/v1 holds. It grew from a base and a first snapshot,
// and so takes its bytes from the packs of three saves.
func fixtureContent() state {
	content := state{Devices: []byte("devices, second"), Memory: make([]byte, 64*page), Disk: make([]byte, 48*page)}
	for n := range 40 {
		copy(content[Memory][n*page:], fmt.Sprintf("page %d of the base", n))
	}
	copy(content[Memory][2*page:], bytes.Repeat([]byte("second"), 100))
	clear(content[Memory][3*page : 4*page])
	for n := range 20 {
		copy(content[Disk][(20+n)*page:], fmt.Sprintf("block %d of the first", n))
	}
	return content
}

// The fixture was written by the first release, and is never written again: every later one must read it.
func TestReadsFormatVersion1(t *testing.T) {
	dir := t.TempDir()
	ok(t, os.CopyFS(dir, os.DirFS("testdata/v1")))
	node := newRig(t).process()
	node.use(must(Open(t.Context(), dir))(t).Repository(tenant))

	taken := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	info := must(node.byName(t.Context(), "app/v1:good"))(t)
	if !info.Time.Equal(taken) || !info.Kept || info.Kind != Manual || info.Machine.MemoryMB != 256 || SandboxOf(info.Parent) != sandboxID(1) {
		t.Errorf("the snapshot is %+v", info)
	}
	if pause, _, err := node.Paused(t.Context(), sandboxID(1)); pause != (lifecycle.Pause{Generation: 1, Snapshot: info.ID, Time: taken, Code: lifecycle.Idle, Reason: "idle"}) {
		t.Errorf("the pause is %+v, %v", pause, err)
	}
	if got := must(node.Collect(t.Context(), taken, everybody))(t); got.Snapshots != 1 {
		t.Errorf("collected %+v, want the first snapshot, which is marked as deleted", got)
	}
	must(node.boot(2).Load(t.Context(), BaseID("0123abcd")))(t)
	v := must(node.start(t.Context(), 2, info.ID))(t)
	if !v.state.equal(fixtureContent()) || string(v.Head().Extra) != `{"from":"the sandbox"}` {
		t.Error("the snapshot has other content")
	}
}
