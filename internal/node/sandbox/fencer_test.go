package sandbox

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/fence"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/node/lease"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

const testLease = time.Minute

// cluster is Nomad as a node sees it.
type cluster struct {
	mu      sync.Mutex
	state   clusterState
	fences  atomic.Int32 // reads of the fence
	records atomic.Int32
}

type clusterState struct {
	silent  bool
	refusal error
	raised  bool
	verdict lifecycle.Verdict
}

func (c *cluster) set(state clusterState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.state = state
}

func (c *cluster) read(ctx context.Context) (clusterState, error) {
	c.mu.Lock()
	state := c.state
	c.mu.Unlock()
	if state.silent {
		<-ctx.Done()
		return clusterState{}, ctx.Err()
	}
	return state, state.refusal
}

func (c *cluster) Raised(ctx context.Context) (bool, error) {
	c.fences.Add(1)
	state, err := c.read(ctx)
	return state.raised, err
}

func (c *cluster) Verdict(ctx context.Context, _ string, _ int) (lifecycle.Verdict, error) {
	c.records.Add(1)
	state, err := c.read(ctx)
	return state.verdict, err
}

// leased returns a running sandbox with rolling snapshots, whose claim has just granted its lease.
func leased(t *testing.T, c *cluster) (*Sandbox, *stillVM) {
	r := running(t, func(r *Rig) {
		r.stored.Spec.RecoverAfter, r.stored.Lifecycle.SnapshotEvery = testLease, time.Hour
		r.Config.Nomad = func(Spec) lease.Reader { return c }
	})
	r.fencer.grant(time.Now())
	return r.Sandbox, r.machine
}

func wantFenced(t *testing.T, when string, s *Sandbox, vm *stillVM, want bool) {
	t.Helper()
	s.st.mu.Lock()
	closed := s.st.tunnels.Err() != nil
	s.st.mu.Unlock()
	refused := fault.CodeOf(s.st.mustBeRunning()) == fault.Unavailable
	if vm.frozen.Load() != want || closed != want || refused != want {
		t.Fatalf("%s: frozen %v, tunnels closed %v, calls refused %v; want all %v", when, vm.frozen.Load(), closed, refused, want)
	}
}

func TestSilenceFreezesAVMAtTheEndOfItsLease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{state: clusterState{silent: true}}
		s, vm := leased(t, c)
		go s.fencer.keepLease()
		upload, cancel := s.st.lease.Within(t.Context())
		defer cancel()

		pass(testLease - time.Millisecond)
		wantFenced(t, "within the lease", s, vm, false)
		pass(time.Millisecond)
		wantFenced(t, "at its end", s, vm, true)
		if _, err := s.Snapshots.take(t.Context(), snapshot.Info{Kind: snapshot.Rolling}); fault.CodeOf(err) != fault.Unavailable || upload.Err() == nil {
			t.Errorf("a snapshot gave %v, and an upload under way %v", err, upload.Err())
		}
		s.vm.thaw()
		wantFenced(t, "after a snapshot's thaw", s, vm, true)

		c.set(clusterState{verdict: lifecycle.Undecided})
		pass(testLease)
		wantFenced(t, "with no fence, and no word from its record", s, vm, true)
		c.set(clusterState{verdict: lifecycle.Confirmed})
		pass(2 * steadyRead)
		wantFenced(t, "once it is confirmed", s, vm, false)
	})
}

func TestSuspectVMFreezesThoughNomadAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{state: clusterState{raised: true, verdict: lifecycle.Confirmed}}
		s, vm := leased(t, c)
		go s.fencer.keepLease()
		pass(3 * testLease)
		wantFenced(t, "behind a fence that is for others", s, vm, false)

		c.set(clusterState{raised: true, verdict: lifecycle.Undecided})
		pass(testLease)
		wantFenced(t, "a lease after the suspicion", s, vm, true)
		c.set(clusterState{verdict: lifecycle.Stale})
		if pass(2 * steadyRead); !s.Ended() || !vm.frozen.Load() {
			t.Errorf("a stale copy: ended %v, frozen %v", s.Ended(), vm.frozen.Load())
		}
	})
}

func TestOneReadRenewsAllOfATenantsLeases(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{}
		first, vm := leased(t, c)
		go first.fencer.keepLease()
		for range 20 {
			pass(time.Second)
			s, _ := leased(t, c)
			s.fencer.fences = first.fencer.fences
			go s.fencer.keepLease()
		}
		pass(10 * testLease)
		wantFenced(t, "after ten leases", first, vm, false)
		if fences, records := c.fences.Load(), c.records.Load(); fences > 11*renewals || records != 0 {
			t.Errorf("21 sandboxes read the fence %d times and records %d times in ten leases", fences, records)
		}
	})
}

func TestRestartedPluginStartsFenced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{state: clusterState{refusal: errors.New("no socket")}}
		s, vm := leased(t, c)
		if again := assemble(s.node, s.Record()); !again.st.lease.Lapsed() {
			t.Fatal("a sandbox that was taken back has a lease")
		}
		s.st.lease.Restore(time.Time{})
		go s.fencer.keepLease()
		pass(0)
		wantFenced(t, "before Nomad answers", s, vm, true)
		c.set(clusterState{verdict: lifecycle.Confirmed})
		pass(2 * steadyRead)
		wantFenced(t, "afterwards", s, vm, false)
	})
}

func TestConfirmationDoesNotThawAVMThatIsBeingPaused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{state: clusterState{silent: true}}
		s, vm := leased(t, c)
		go s.fencer.keepLease()
		pass(testLease)
		check(t, s.st.advance(lifecycle.BeginPause, func(*Record) {}))
		c.set(clusterState{verdict: lifecycle.Confirmed})
		if pass(testLease); !vm.frozen.Load() {
			t.Fatal("it ran on past its pause's snapshot")
		}
		s.Pauser.runOn(errors.New("the store is down"))
		pass(2 * steadyRead)
		wantFenced(t, "after the pause has failed", s, vm, false)
	})
}

func TestResumedVMNeedsItsRecordOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{}
		s, vm := leased(t, c)
		s.st.record.Lifecycle.SnapshotEvery, s.st.record.Unconfirmed = 0, true
		s.fencer.grant(time.Now())
		go s.fencer.keepLease()
		pass(fence.StartLease)
		wantFenced(t, "with no record that names it", s, vm, true)

		c.set(clusterState{verdict: lifecycle.Confirmed})
		pass(2 * steadyRead)
		c.set(clusterState{silent: true})
		pass(10 * testLease)
		wantFenced(t, "long after its confirmation", s, vm, false)
		if stored, err := LoadRecord(s.st.dir); err != nil || stored.needsLease() {
			t.Errorf("a restarted plugin would fence it again (%v)", err)
		}
	})
}

func TestSlotThatCannotRenewALeaseTakesNoRollingSnapshots(t *testing.T) {
	c := &cluster{state: clusterState{refusal: fault.New(fault.Forbidden, "no policy")}}
	s, _ := leased(t, c)
	rolling := nodeapi.Claim{Options: spec.Options{Lifecycle: spec.LifecycleRequest{SnapshotEvery: new(time.Minute)}}}
	if err := s.Slot.Claim(t.Context(), rolling); fault.CodeOf(err) != fault.Forbidden {
		t.Fatalf("the claim gave %v", err)
	}
	c.set(clusterState{})
	check(t, s.fencer.probe(t.Context()))
	before := c.fences.Load()
	if check(t, s.fencer.probe(t.Context())); c.fences.Load() != before {
		t.Error("the claim of a probed slot asked Nomad")
	}
}

func TestHungAgentCannotPutOffAFence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{state: clusterState{silent: true}}
		s, vm := leased(t, c)
		s.vm.net.Guest = guest.NewClient(func(ctx context.Context, _ int) (net.Conn, error) {
			select {
			case <-ctx.Done():
			case <-s.st.life.Done():
			}
			return nil, errors.New("no answer")
		})
		go s.fencer.keepLease()
		pass(testLease - time.Second)
		s.vm.thaw() // whose wake holds up any freeze
		pass(time.Second + fence.Outlast(0) - time.Millisecond)
		wantFenced(t, "when the keeper may start another copy", s, vm, true)
	})
}

func TestFencedVMIsPausedOnlyIfItHasNoRecord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{state: clusterState{raised: true, verdict: lifecycle.Undecided}}
		s, _ := leased(t, c)
		go s.fencer.keepLease()
		pass(2 * testLease)
		if _, err := s.Pauser.Pause(t.Context(), snapshot.Info{Kind: snapshot.Pause}); fault.CodeOf(err) != fault.Unavailable {
			t.Fatalf("the pause of a VM that may be recovered elsewhere gave %v", err)
		}
		c.set(clusterState{verdict: lifecycle.Unrecorded})
		pass(2 * steadyRead)
		_, err := s.Pauser.Pause(t.Context(), snapshot.Info{Kind: snapshot.Pause})
		check(t, err)
		synctest.Wait() // the pause's marker is written after the reply, into a directory that is about to go
	})
}
