package sandbox

import (
	"context"
	"errors"
	"net"
	"os/exec"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

func wantMark(t *testing.T, s *Rig, want string) {
	t.Helper()
	if mark, _, err := s.repo().Markers.Paused(t.Context(), s.ID()); mark.Snapshot != want {
		t.Errorf("the mark is %+v, %v; want the snapshot %q", mark, err, want)
	}
}

func TestMarkThatComesLateSparesALaterGenerations(t *testing.T) {
	s := running(t, in(lifecycle.VMPausing))
	check(t, s.repo().Markers.MarkPaused(t.Context(), s.ID(), lifecycle.Pause{Generation: 1, Snapshot: "later"}))
	s.Pauser.markAndEnd(lifecycle.Pause{Snapshot: "earlier"})
	wantMark(t, s, "later")
}

func TestSandboxEndedBeforeItsMarkIsStillPaused(t *testing.T) {
	s := running(t)
	_, err := s.Pauser.stopAt(lifecycle.Pause{Snapshot: "last"})
	check(t, err)
	s.End(Outcome{})
	s.release()
	wantMark(t, s, "last")
}

func TestPolicyThatAPauseHasOvertakenIsRefused(t *testing.T) {
	s := running(t, in(lifecycle.VMPausing))
	if err := s.Egress.enforce(policy.Policy{Inspect: true}, false); fault.CodeOf(err) != fault.SandboxPaused || s.Record().Egress.Inspect {
		t.Errorf("enforce gave %v, and left %+v", err, s.Record().Egress)
	}
}

func TestDisowningASlotReachesItsSuccessor(t *testing.T) {
	unsavable := func(r *Rig) { r.stored.Still = true }
	for state, want := range map[lifecycle.VMState]bool{lifecycle.VMRunning: false, lifecycle.VMPausing: true} {
		slot, resumed := running(t, in(lifecycle.VMEnded)), running(t, in(state), unsavable)
		slot.successor.Store(resumed.Sandbox)
		if spared, _ := slot.Disown("nobody wants it"); spared != want || resumed.Ended() == want {
			t.Errorf("one that is %s was spared: %t, and has ended: %t", state, spared, resumed.Ended())
		}
	}
}

func TestGuestThatNeverWakesIsAskedByOneCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := running(t)
		var calls atomic.Int32
		s.vm.net.Guest = guest.NewClient(func(context.Context, int) (net.Conn, error) {
			calls.Add(1)
			return nil, errors.New("refused")
		})
		for range 20 {
			check(t, s.vm.freeze(t.Context()))
			s.vm.thaw()
			synctest.Wait()
		}
		calls.Store(0)
		time.Sleep(1500 * time.Millisecond) // by the bubble's clock
		if got := calls.Load(); got != 1 {
			t.Errorf("it was asked %d times in one round", got)
		}
	})
}

func TestASnapshotRecordsTheHostsKernel(t *testing.T) {
	r := running(t)
	taken, err := r.Snapshots.take(t.Context(), snapshot.Info{Kind: snapshot.Rolling})
	check(t, err)
	stored, err := r.repo().Snapshots.Get(t.Context(), taken.ID)
	check(t, err)
	if want, err := exec.Command("uname", "-r").Output(); stored.Machine.HostKernel+"\n" != string(want) {
		t.Errorf("got %q, want %q (%v)", stored.Machine.HostKernel, want, err)
	}
}
