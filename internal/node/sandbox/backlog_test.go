package sandbox

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/golden"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// The backlog is the one that an earlier process stored.
func TestASandboxWaitsForItsMemoryAndSaysWhy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, stored := running(t), "acme/packs/pack"
		list := filepath.Join(r.st.dir, backlogFile)
		check(t, os.WriteFile(list, golden.Read(t, "backlog.json"), 0o600))
		save := func() error {
			_, err := r.Snapshots.Take(t.Context(), nodeapi.SnapshotRequest{Kind: snapshot.Manual})
			return err
		}
		wantUnavailable := func(err error, text string) {
			t.Helper()
			if fault.CodeOf(err) != fault.Unavailable || !strings.Contains(fault.Public(err).Message, text) {
				t.Errorf("got %v, want %q", err, text)
			}
		}

		r.SetStoreDown(true)
		check(t, r.backlog.recover(t.Context()))
		pass(time.Hour)
		wantUnavailable(r.AwaitRunning(t.Context()), "goes on once its node has that: the snapshot store is not available")
		if !slices.ContainsFunc(r.Record().Events, func(e nodeapi.Event) bool { return strings.Contains(e.Message, "cannot fetch the rest") }) {
			t.Errorf("the log has %+v", r.Record().Events)
		}

		wantUnavailable(save(), "cannot be saved until")

		// A store that is back without the pack may be one that is not yet mounted.
		r.SetStoreDown(false)
		pass(time.Minute)
		wantUnavailable(save(), "cannot be saved until")

		check(t, r.bucket.Put(t.Context(), stored, []byte("pack")))
		pass(time.Minute)
		check(t, errors.Join(r.AwaitRunning(t.Context()), save()))
		if _, err := os.Stat(list); err == nil {
			t.Error("the backlog is still there")
		}
	})
}

func TestACorruptPackEndsTheVMAndAStalledOneIsSpared(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := running(t)
		check(t, os.WriteFile(filepath.Join(r.st.dir, backlogFile), golden.Read(t, "backlog.json"), 0o600))
		check(t, r.backlog.recover(t.Context()))
		r.machine.frozen.Store(true)
		r.machine.stalled.Store(true)
		r.vm.thaw()
		pass(time.Hour)
		r.machine.stalled.Store(false)
		if pass(time.Minute); r.machine.killed.Load() || r.Frozen() {
			t.Fatalf("after its VMM stalled, the VM is killed: %t, frozen: %t", r.machine.killed.Load(), r.Frozen())
		}

		check(t, r.bucket.Put(t.Context(), "acme/packs/pack", []byte("junk")))
		pass(time.Minute)
		if why := r.backlog.damage.Load(); !r.machine.killed.Load() || why == nil || !strings.Contains(*why, "acme/packs/pack fails its integrity check") {
			t.Errorf("the VM is killed: %t, because %v", r.machine.killed.Load(), why)
		}
	})
}

func TestATemplateIsStoredAheadOfTheFirstSnapshot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := running(t)
		r.Snapshots.storeBase()
		bases := r.objects("snapshots/base-*")
		if holds := r.objects("holds/*"); len(bases) != 1 || len(holds) != 0 {
			t.Fatalf("the store has the bases %v and the holds %v", bases, holds)
		}
		info, err := r.Snapshots.Take(t.Context(), nodeapi.SnapshotRequest{Kind: snapshot.Manual})
		check(t, err)
		check(t, r.Restore(info.ID))
		if now := r.objects("snapshots/base-*"); !slices.Equal(now, bases) {
			t.Errorf("the snapshot made the bases %v", now)
		}
	})
}
