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

	"golang.org/x/sync/semaphore"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/fence"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/spec"
	"github.com/yurt-sandbox/yurt/internal/vmm"
)

// Times in these tests are by the clock of a synctest bubble.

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

type freezable struct {
	vmm.Machine
	frozen atomic.Bool
}

func (m *freezable) Freeze(context.Context) error { m.frozen.Store(true); return nil }
func (m *freezable) Console() string              { return "" }
func (m *freezable) Thaw(context.Context) error   { m.frozen.Store(false); return nil }

// leased returns a running sandbox with rolling snapshots, whose claim has just granted its lease.
func leased(t *testing.T, c *cluster, of *tenant) (*Sandbox, *freezable) {
	s, vm := bare(t, nodeapi.Running), &freezable{}
	if of == nil {
		of = s.host.tenant("acme")
	}
	s.record.Spec.RecoverAfter, s.record.Lifecycle.SnapshotEvery = testLease, time.Hour
	s.machine, s.witness = vm, c
	s.timeline = &timeline{tenant: of, turn: semaphore.NewWeighted(1)}
	s.guest = guest.NewClient(func(context.Context, int) (net.Conn, error) { return nil, errors.New("refused") })
	s.takeLease(time.Now())
	return s, vm
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func wantFenced(t *testing.T, when string, s *Sandbox, vm *freezable, want bool) {
	t.Helper()
	s.mu.Lock()
	closed := s.tunnels.Err() != nil
	s.mu.Unlock()
	refused := fault.CodeOf(s.mustBeRunning()) == fault.Unavailable
	if vm.frozen.Load() != want || closed != want || refused != want {
		t.Fatalf("%s: frozen %v, tunnels closed %v, calls refused %v; want all %v", when, vm.frozen.Load(), closed, refused, want)
	}
}

func TestSilenceFreezesAVMAtTheEndOfItsLease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{state: clusterState{silent: true}}
		s, vm := leased(t, c, nil)
		go s.keepLease()
		upload, cancel := s.lease.within(t.Context())
		defer cancel()

		pass(testLease - time.Millisecond)
		wantFenced(t, "within the lease", s, vm, false)
		pass(time.Millisecond)
		wantFenced(t, "at its end", s, vm, true)
		if _, err := s.snapshot(t.Context(), snapshot.Info{Kind: snapshot.Rolling}); fault.CodeOf(err) != fault.Unavailable || upload.Err() == nil {
			t.Errorf("a snapshot gave %v, and an upload under way %v", err, upload.Err())
		}
		s.thaw()
		wantFenced(t, "after a snapshot's thaw", s, vm, true)

		c.set(clusterState{verdict: lifecycle.Undecided})
		pass(testLease)
		wantFenced(t, "with no fence, and no word from its record", s, vm, true)
		c.set(clusterState{verdict: lifecycle.Confirmed})
		pass(2 * steadyAsk)
		wantFenced(t, "once it is confirmed", s, vm, false)
	})
}

func TestDoubtedVMFreezesThoughNomadAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{state: clusterState{raised: true, verdict: lifecycle.Confirmed}}
		s, vm := leased(t, c, nil)
		go s.keepLease()
		pass(3 * testLease)
		wantFenced(t, "behind a fence that is for others", s, vm, false)

		c.set(clusterState{raised: true, verdict: lifecycle.Undecided})
		pass(testLease)
		wantFenced(t, "a lease after the doubt", s, vm, true)
		c.set(clusterState{verdict: lifecycle.Stale})
		if pass(2 * steadyAsk); !s.Ended() || !vm.frozen.Load() {
			t.Errorf("a stale copy: ended %v, frozen %v", s.Ended(), vm.frozen.Load())
		}
	})
}

func TestOneReadRenewsAllOfATenantsLeases(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{}
		first, vm := leased(t, c, nil)
		go first.keepLease()
		for range 20 {
			pass(time.Second)
			s, _ := leased(t, c, first.timeline.tenant)
			go s.keepLease()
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
		s, vm := leased(t, c, nil)
		if again := s.host.newSandbox(s.current()); !again.lease.lapsed() {
			t.Fatal("a sandbox that was taken back has a lease")
		}
		s.lease.restore(time.Time{})
		go s.keepLease()
		pass(0)
		wantFenced(t, "before Nomad answers", s, vm, true)
		c.set(clusterState{verdict: lifecycle.Confirmed})
		pass(2 * steadyAsk)
		wantFenced(t, "afterwards", s, vm, false)
	})
}

func TestConfirmationDoesNotThawAVMThatIsBeingPaused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{state: clusterState{silent: true}}
		s, vm := leased(t, c, nil)
		go s.keepLease()
		pass(testLease)
		check(t, s.update(func(r *record) { r.State = nodeapi.Pausing }))
		c.set(clusterState{verdict: lifecycle.Confirmed})
		if pass(testLease); !vm.frozen.Load() {
			t.Fatal("it ran on past its pause's snapshot")
		}
		s.runOn(errors.New("the store is down"))
		pass(2 * steadyAsk)
		wantFenced(t, "after the pause has failed", s, vm, false)
	})
}

func TestResumedVMNeedsItsRecordOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{}
		s, vm := leased(t, c, nil)
		s.record.Lifecycle.SnapshotEvery, s.record.Unconfirmed = 0, true
		s.takeLease(time.Now())
		go s.keepLease()
		pass(fence.StartLease)
		wantFenced(t, "with no record that names it", s, vm, true)

		c.set(clusterState{verdict: lifecycle.Confirmed})
		pass(2 * steadyAsk)
		c.set(clusterState{silent: true})
		pass(10 * testLease)
		wantFenced(t, "long after its confirmation", s, vm, false)
		if stored, err := loadRecord(s.dir); err != nil || stored.needsLease() {
			t.Errorf("a restarted plugin would fence it again (%v)", err)
		}
	})
}

func TestSlotThatCannotRenewALeaseTakesNoRollingSnapshots(t *testing.T) {
	c := &cluster{state: clusterState{refusal: fault.New(fault.Forbidden, "no policy")}}
	s, _ := leased(t, c, nil)
	rolling := spec.Lifecycle{SnapshotEvery: time.Minute}
	check(t, s.vetFor(t.Context(), spec.Lifecycle{}))
	if err := s.vetFor(t.Context(), rolling); fault.CodeOf(err) != fault.Forbidden {
		t.Fatalf("vetFor = %v", err)
	}
	c.set(clusterState{})
	check(t, s.vet(t.Context()))
	before := c.fences.Load()
	if check(t, s.vetFor(t.Context(), rolling)); c.fences.Load() != before {
		t.Error("the claim of a vetted slot asked Nomad")
	}
}

func TestBarOutlivesThePlugin(t *testing.T) {
	slot := bare(t, nodeapi.Warm)
	h, id := slot.host, newID()
	check(t, h.Bar(t.Context(), nodeapi.Bar{Tenant: "acme", ID: id, Generation: 2}))
	check(t, h.Bar(t.Context(), nodeapi.Bar{Tenant: "acme", ID: id, Generation: 1}))
	check(t, h.Bar(t.Context(), nodeapi.Bar{Tenant: "other", ID: id, Generation: 9}))
	var err error
	h.bars, err = loadBars(h.dataDir)
	check(t, err)

	late := record{ID: id, VM: newID(), Generation: 2, Spec: Spec{Tenant: "acme"}}
	if _, err := h.succeed(slot, late, nil); fault.CodeOf(err) != fault.Conflict || slot.Ended() {
		t.Errorf("a barred start gave %v; its slot has ended: %v", err, slot.Ended())
	}
	late.Generation = 3
	check(t, h.bars.check(late))
}
