package sandbox

import (
	"bytes"
	"context"
	"errors"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/spec"
	"github.com/yurt-sandbox/yurt/internal/vmm/process"
)

// busyAgent is in a guest whose processes write until they are stopped. Only a flush after that leaves its disk whole.
type busyAgent struct {
	silentAgent
	disk    string
	stopped bool
}

var lastWrite = bytes.Repeat([]byte("last"), 1<<18)

func (a *busyAgent) Quiesce(context.Context) error { a.stopped = true; return nil }

func (a *busyAgent) Flush(context.Context) error {
	if !a.stopped {
		return nil
	}
	return os.WriteFile(a.disk, lastWrite, 0o600)
}

func runningBusily(t *testing.T) *Rig {
	r := running(t)
	disk := process.Disk(r.vm.spec())
	check(t, errors.Join(os.Mkdir(process.Dir(r.vm.spec()), 0o700), os.WriteFile(disk, make([]byte, len(lastWrite)), 0o600)))
	r.vm.net.Guest = &busyAgent{disk: disk}
	return r
}

func (r *Rig) load(id string) (*snapshot.Lineage, saved) {
	lineage := r.repo().NewKeyring().Lineage(r.key, snapshot.OpenCache(r.TempDir(), 1<<30), r.ID(), "another")
	manifest, err := lineage.Load(r.Context(), id)
	check(r.T, err)
	state, err := savedIn(manifest)
	check(r.T, err)
	return lineage, state
}

func (r *Rig) wantDiskOnly(id string) {
	r.Helper()
	lineage, state := r.load(id)
	if lineage.Head().HasMemory() || state.Version != savedWithDiskOnly {
		r.Errorf("an older node could take %+v of version %d for a snapshot with memory", lineage.Head().Info, state.Version)
	}
	for name, want := range map[string][]byte{snapshot.Disk: lastWrite, snapshot.Memory: make([]byte, 1<<20)} {
		reader, err := lineage.Open(r.Context(), name)
		check(r.T, err)
		got := make([]byte, reader.Size())
		_, err = reader.ReadAt(got, 0)
		if check(r.T, errors.Join(err, reader.Close())); !bytes.Equal(got, want) {
			r.Errorf("the snapshot has another %s", name)
		}
	}
}

func (r *Rig) timeOutDiskOnly() {
	deadline := time.Now()
	check(r.T, r.st.update(func(r *Record) {
		r.Deadline, r.Lifecycle = deadline, spec.Lifecycle{PauseAtTimeout: true, PauseDiskOnly: true}
	}))
	r.Pauser.expire(deadline)
	pass(0)
}

func TestDiskOnlyPauseHasTheLastWriteAndNoMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := runningBusily(t)
		_, err := r.Snapshots.take(t.Context(), snapshot.Info{Kind: snapshot.Rolling})
		check(t, err)
		r.vm.net.Guest.(*busyAgent).stopped = false
		r.timeOutDiskOnly()
		if r.wantDiskOnly(r.PausedAt()); !r.Record().Paused.DiskOnly {
			t.Errorf("the mark is %+v", r.Record().Paused)
		}
	})
}

func TestSnapshotAfterADiskOnlyOneHasAllTheMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := runningBusily(t)
		take := func(diskOnly bool) string {
			info, err := r.Snapshots.Take(t.Context(), nodeapi.SnapshotRequest{Kind: snapshot.Manual, DiskOnly: diskOnly})
			check(t, err)
			return info.ID
		}
		take(false)
		if r.wantDiskOnly(take(true)); r.Frozen() {
			t.Error("the VM stays frozen")
		}
		check(t, r.Restore(take(false)))
	})
}

func TestGuestThatDoesNotFlushLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := running(t)
		_, err := r.Pauser.Pause(t.Context(), snapshot.Info{Kind: snapshot.Pause, DiskOnly: true})
		if fault.CodeOf(err) != fault.Unavailable || !errors.Is(err, errNotFlushed) || !r.Record().running() || r.Frozen() {
			t.Fatalf("Pause gave %v, and left it %s", err, r.Record().Status)
		}
		// It cannot outlive its timeout that way.
		r.timeOutDiskOnly()
		check(t, r.Restore(r.PausedAt()))
		if _, state := r.load(r.PausedAt()); r.Record().Paused.DiskOnly || state.Version != savedWithDiskOnly {
			t.Errorf("the mark is %+v, and an older node could drop the lifecycle from version %d", r.Record().Paused, state.Version)
		}
	})
}
