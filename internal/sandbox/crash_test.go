package sandbox

import (
	"bytes"
	"context"
	"errors"
	"net"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fence"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/vmm/capture"
	"github.com/yurt-sandbox/yurt/internal/vmm/process"
)

func TestLastWords(t *testing.T) {
	for console, want := range map[string]struct {
		code   lifecycle.Reason
		halted bool
	}{
		"":                                   {lifecycle.Crashed, false},
		"[ 9.1] reboot: Restarting system":   {lifecycle.Rebooted, false},
		"[ 9.1] sysrq: Resetting":            {lifecycle.Rebooted, false},
		"[ 9.1] reboot: Power down":          {lifecycle.PoweredOff, true},
		"[ 9.1] reboot: System halted":       {lifecycle.PoweredOff, true},
		"reboot: Power down\nand it ran on":  {lifecycle.Crashed, false},
		"Kernel panic - not syncing\n[ 9.2]": {lifecycle.Crashed, false},
		"ERROR yurt-guest failed error=x\n[ 1.0] reboot: Restarting system": {lifecycle.Crashed, false},
	} {
		if got, halted := lastWords(console); got.Code != want.code || halted != want.halted {
			t.Errorf("%q gives %s, %v; want %+v", console, got.Code, halted, want)
		}
	}
}

func TestConsoleIsQuotedOnceAndWithinBounds(t *testing.T) {
	s := bare(t, "running")
	var console strings.Builder
	for i := range 200 {
		console.WriteString("Out of memory: Killed process " + strings.Repeat("é", i) + "\n")
	}
	for range 2 {
		s.quote("warn", outOfMemoryKills(console.String()))
	}
	// The last ten lines are alike once they are cut.
	if events := s.current().Events; len(events) != 1 || len(events[0].Message) > maxQuotedBytes+20 || !events[0].FromGuest {
		t.Errorf("the log is %+v", events)
	}
}

func TestCrashedDiskWaitsForTheStore(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		r := newKeyRig(t, "pool")
		r.checkKey()
		_, err := r.snapshot(t.Context(), snapshot.Info{Kind: snapshot.Rolling})
		disk := bytes.Repeat([]byte("work"), 1<<18)
		check(t, errors.Join(err, os.Mkdir(process.Dir(r.vmSpec()), 0o700), os.WriteFile(process.Disk(r.vmSpec()), disk, 0o600)))
		check(t, r.update(func(r *record) { r.Deadline = time.Now().Add(time.Minute) }))

		r.bucket.down.Store(true)
		r.salvage(crash{lifecycle.Crashed, "it crashed"})
		if pass(time.Hour); r.Ended() {
			t.Fatalf("it has ended unsaved: %+v", r.current().Outcome)
		}
		r.bucket.down.Store(false)
		pass(retryPause)

		lineage := r.shelf().NewKeyring().Lineage(r.key, snapshot.OpenCache(t.TempDir(), 1<<30), r.id, "another")
		saved, err := lineage.Load(t.Context(), r.pausedAt())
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
	inBubble(t, func(t *testing.T) {
		r := newKeyRig(t, "pool")
		r.checkKey()
		last, err := r.snapshot(t.Context(), snapshot.Info{Kind: snapshot.Rolling})
		check(t, errors.Join(err, os.Mkdir(process.Dir(r.vmSpec()), 0o700)))
		_ = capture.NewTracker(r.vmSpec()).Spoil(errors.New("I/O error"))
		r.salvage(crash{lifecycle.Rebooted, "its guest rebooted"})
		pass(0)
		// Lost makes a resume take the record's network policy, and not the snapshot's older one.
		if mark, _, err := r.shelf().Markers.Paused(t.Context(), r.id); mark.Snapshot != last.ID || !mark.Code.Crash() || mark.Lost == 0 {
			t.Errorf("the mark is %+v, %v", mark, err)
		}
	})
}

func TestSandboxWhoseAllocationIsGoneIsPaused(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		r := newKeyRig(t, "pool")
		r.checkKey()
		r.Disown("its allocation is gone")
		pass(0)
		check(t, r.restore(r.pausedAt()))
	})
}

func TestHungAgentCannotPutOffAFence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{state: clusterState{silent: true}}
		s, vm := leased(t, c, nil)
		s.guest = guest.NewClient(func(ctx context.Context, _ int) (net.Conn, error) {
			select {
			case <-ctx.Done():
			case <-s.life.Done():
			}
			return nil, errors.New("no answer")
		})
		go s.keepLease()
		pass(testLease - time.Second)
		s.thaw() // whose wake holds up any freeze
		pass(time.Second + fence.Outlast(0) - time.Millisecond)
		wantFenced(t, "when the keeper may start another copy", s, vm, true)
	})
}
