package sandbox

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/vmm"
)

// These tests are for the races that no real guest can be made to lose on cue.

type noVMM struct{ vmm.VMM }

func (noVMM) Cleanup(vmm.Spec) error { return nil }

type idleMachine struct{ vmm.Machine }

func (idleMachine) Freeze(context.Context) error { return nil }
func (idleMachine) Thaw(context.Context) error   { return nil }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// bare returns a sandbox with no VM, whose allocation is gone.
func bare(t *testing.T, state nodeapi.State) *Sandbox {
	dir := t.TempDir()
	store, err := snapshot.Open(t.Context(), filepath.Join(dir, "store"))
	check(t, errors.Join(err, os.Mkdir(sandboxesDir(dir), 0o700)))
	h := &Host{dataDir: dir, vmm: noVMM{}, store: store, log: slog.New(slog.DiscardHandler), sandboxes: map[string]*Sandbox{}, latest: map[string]*Sandbox{}}
	id := newID()
	s := h.newSandbox(record{ID: id, VM: id, State: state, Spec: Spec{Tenant: "acme", OwnerDir: filepath.Join(dir, "gone")}})
	check(t, s.makeDir())
	h.add(s)
	t.Cleanup(s.endLife)
	return s
}

func wantMark(t *testing.T, s *Sandbox, want string) {
	t.Helper()
	if mark, _, err := s.host.store.Repository("acme").Markers.Paused(t.Context(), s.id); mark.Snapshot != want {
		t.Errorf("the mark is %+v, %v; want the snapshot %q", mark, err, want)
	}
}

func TestMarkThatComesLateSparesALaterGenerations(t *testing.T) {
	s := bare(t, nodeapi.Pausing)
	check(t, s.host.store.Repository("acme").Markers.MarkPaused(t.Context(), s.id, lifecycle.Pause{Generation: 1, Snapshot: "later"}))
	s.markPaused(lifecycle.Pause{Snapshot: "earlier"})
	wantMark(t, s, "later")
}

func TestTaskStoppedBeforeItsMarkIsStillPaused(t *testing.T) {
	s := bare(t, nodeapi.Running)
	_, err := s.stopAt(lifecycle.Pause{Snapshot: "last"})
	check(t, err)
	s.Stop(0, 0)
	s.release()
	wantMark(t, s, "last")
}

func TestPolicyThatAPauseHasOvertakenIsRefused(t *testing.T) {
	s := bare(t, nodeapi.Pausing)
	if err := s.enforce(policy.Policy{Inspect: true}, false); fault.CodeOf(err) != fault.SandboxPaused || s.current().Egress.Inspect {
		t.Errorf("enforce gave %v, and left %+v", err, s.current().Egress)
	}
}

func TestSweepSparesAResumedSandboxThatIsPausing(t *testing.T) {
	slot, resumed := bare(t, ended), bare(t, nodeapi.Pausing)
	slot.successor = resumed
	close(slot.done)
	close(resumed.done)
	if slot.host.sweepSandboxes(t.Context()); resumed.Ended() {
		t.Error("it was ended through its slot")
	}
}

func TestGuestThatNeverWakesIsAskedByOneCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := bare(t, nodeapi.Running)
		var calls atomic.Int32
		s.machine, s.guest = idleMachine{}, guest.NewClient(func(context.Context, int) (net.Conn, error) {
			calls.Add(1)
			return nil, errors.New("refused")
		})
		for range 20 {
			check(t, s.freeze(t.Context()))
			s.thaw()
			synctest.Wait()
		}
		calls.Store(0)
		time.Sleep(1500 * time.Millisecond) // by the bubble's clock
		if got := calls.Load(); got != 1 {
			t.Errorf("it was asked %d times in one round", got)
		}
	})
}
