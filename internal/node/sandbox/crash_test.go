package sandbox

import (
	"bytes"
	"errors"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/node/console"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/vmm/capture"
	"github.com/yurt-sandbox/yurt/internal/vmm/process"
)

func TestConsoleIsQuotedOnceAndWithinBounds(t *testing.T) {
	s := running(t)
	var text strings.Builder
	for i := range 200 {
		text.WriteString("Out of memory: Killed process " + strings.Repeat("é", i) + "\n")
	}
	for range 2 {
		s.st.quote("warn", console.OutOfMemoryKills(text.String()))
	}
	// The last ten lines are alike once they are cut.
	if events := s.Record().Events; len(events) != 1 || len(events[0].Message) > maxQuotedBytes+20 || !events[0].FromGuest {
		t.Errorf("the log is %+v", events)
	}
}

func TestCrashedDiskWaitsForTheStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := running(t)
		_, err := r.Snapshots.take(t.Context(), snapshot.Info{Kind: snapshot.Rolling})
		disk := bytes.Repeat([]byte("work"), 1<<18)
		check(t, errors.Join(err, os.Mkdir(process.Dir(r.vm.spec()), 0o700), os.WriteFile(process.Disk(r.vm.spec()), disk, 0o600)))
		check(t, r.st.update(func(r *Record) { r.Deadline = time.Now().Add(time.Minute) }))

		r.bucket.down.Store(true)
		r.crashes.saveDisk(lifecycle.Crashed, "it crashed")
		if pass(time.Hour); r.Ended() {
			t.Fatalf("it has ended unsaved: %+v", r.Record().Outcome)
		}
		r.bucket.down.Store(false)
		pass(retryPause)

		lineage := r.repo().NewKeyring().Lineage(r.key, snapshot.OpenCache(t.TempDir(), 1<<30), r.ID(), "another")
		saved, err := lineage.Load(t.Context(), r.PausedAt())
		check(t, err)
		for name, want := range map[string][]byte{snapshot.Disk: disk, snapshot.Memory: make([]byte, 1<<20)} {
			reader, err := lineage.Open(t.Context(), name)
			check(t, err)
			got := make([]byte, reader.Size())
			_, err = reader.ReadAt(got, 0)
			if check(t, errors.Join(err, reader.Close())); saved.Kind != snapshot.Crash || !bytes.Equal(got, want) {
				t.Errorf("the %s snapshot has another %s", saved.Kind, name)
			}
		}
	})
}

func TestSpoiledDiskLeavesItsSandboxAtItsLastSnapshot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := running(t)
		last, err := r.Snapshots.take(t.Context(), snapshot.Info{Kind: snapshot.Rolling})
		check(t, errors.Join(err, os.Mkdir(process.Dir(r.vm.spec()), 0o700)))
		_ = capture.NewTracker(r.vm.spec()).Spoil(errors.New("I/O error"))
		r.crashes.saveDisk(lifecycle.Rebooted, "its guest rebooted")
		pass(0)
		// Lost makes a resume take the record's network policy, and not the snapshot's older one.
		if mark, _, err := r.repo().Markers.Paused(t.Context(), r.ID()); mark.Snapshot != last.ID || !mark.Code.Crash() || mark.Lost == 0 {
			t.Errorf("the mark is %+v, %v", mark, err)
		}
	})
}

func TestSandboxWhoseAllocationIsGoneIsPaused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := running(t)
		r.Disown("its allocation is gone")
		pass(0)
		check(t, r.Restore(r.PausedAt()))
	})
}
