package catalog

import (
	"context"
	"encoding/hex"
	"slices"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/node"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/snapshot/bucket"
)

// keeper returns one that leaves the pool's slots alone.
func (w *world) keeper(sets Secrets) *keeper {
	k := newKeeper(w.survivor(), sets)
	k.jobs.fetch = func(*nomad.QueryOptions, jobSet) (jobSet, uint64, error) { return jobSet{}, 1, nil }
	return k
}

func (w *world) look(id string) (Record, error) {
	c := w.replica()
	r, err := c.Find(w.Context(), id)
	if err == nil {
		r, _, err = c.Describe(w.Context(), r)
	}
	return r, err
}

func TestPauseThatANodeMadeByItselfIsNoDeath(t *testing.T) {
	w := newWorld(t)
	for name, learn := range map[string]func(id string) State{
		"a lookup": func(id string) State { return must(w.look(id))(t).State },
		"a list": func(id string) State {
			entries := must(w.replica().List(t.Context(), w.name))(t)
			return entries[slices.IndexFunc(entries, func(e Entry) bool { return e.ID == id })].State
		},
		"the keeper": func(id string) State {
			check(t, w.keeper(nil).round(t.Context()))
			return must(w.replica().Reload(t.Context(), w.name, id))(t).State
		},
	} {
		r := w.create("work")
		if w.pauseUnasked(r.ID); learn(r.ID) != Paused {
			t.Errorf("%s does not find it paused", name)
		}
	}
}

// plainKey wraps nothing.
type plainKey struct{}

func (plainKey) Wrap(_ context.Context, key []byte) (string, error) {
	return hex.EncodeToString(key), nil
}
func (plainKey) Unwrap(_ context.Context, wrapped, _ string) ([]byte, string, error) {
	key, err := hex.DecodeString(wrapped)
	return key, "", err
}

func TestNothingIsDeadInAnotherStore(t *testing.T) {
	w := newWorld(t)
	paused, dead, running := w.create("work"), w.create("work"), w.create("work")
	w.pauseUnasked(paused.ID)
	w.stopJob(dead.JobID)

	// The other store is in use too, as when each node has a directory of its own.
	right := w.store.Bucket
	w.store.Bucket = must(bucket.Open(t.Context(), t.TempDir()))(t)
	check(t, snapshot.New(w.store).Shelf(w.name).NewKeyring().Check(t.Context(), plainKey{}))
	wantFault(t, w.keeper(nil).round(t.Context()), fault.Unavailable, "--store")
	_, err := w.look(paused.ID)
	wantFault(t, err, fault.Unavailable, "--store")
	_, _, err = w.replica().Pause(t.Context(), running)
	wantFault(t, err, fault.Unavailable, "--store")
	w.wantRunning(running.ID, "work")

	w.store.Bucket = right
	check(t, w.keeper(nil).round(t.Context()))
	_, err = w.replica().Reload(t.Context(), w.name, dead.ID)
	wantFault(t, err, fault.SandboxNotFound, dead.ID)
	must(w.replica().Resume(t.Context(), paused, 0))(t)
	w.wantRunning(paused.ID, "work")
}

func TestNothingIsDeadWhileTheStoreIsDown(t *testing.T) {
	w := newWorld(t)
	paused, dead, killed := w.create("work"), w.create("work"), w.create("work")
	w.pauseUnasked(paused.ID)
	w.stopJob(dead.JobID)

	w.store.down.Store(true)
	if err := w.keeper(nil).round(t.Context()); fault.CodeOf(err) != fault.Unavailable {
		t.Errorf("the keeper's round gave %v", err)
	}
	for _, r := range []Record{paused, dead} {
		_, err := w.look(r.ID)
		wantFault(t, err, fault.Unavailable, "store")
	}
	check(t, w.replica().Kill(t.Context(), killed))
	_, _, err := w.replica().Describe(t.Context(), killed)
	wantFault(t, err, fault.SandboxNotFound, killed.ID)

	w.store.down.Store(false)
	check(t, w.keeper(nil).round(t.Context()))
	if left := must(w.replica().Known(t.Context(), true))(t); len(left) != 1 || left[0].ID != paused.ID || left[0].State != Paused {
		t.Errorf("left are %s", encode(left))
	}
}

func TestMarkOfAnEarlierGenerationRevivesNothing(t *testing.T) {
	w := newWorld(t)
	r := w.paused("work")
	w.stopJob(must(w.replica().Resume(t.Context(), r, 0))(t).JobID)
	_, err := w.replica().Resume(t.Context(), r, 0)
	wantFault(t, err, fault.SandboxNotFound, r.ID)
}

func TestStaleRecordLeadsToTheSandboxWhereverItRuns(t *testing.T) {
	w := newWorld(t)
	stale := w.create("work")
	w.pauseUnasked(stale.ID)
	w.full = stale.NodeID // which a resume would prefer
	must(w.replica().Resume(t.Context(), stale, 0))(t)
	if w.copies(stale.ID)[0].nodeID == stale.NodeID {
		t.Fatal("it did not move")
	}
	check(t, w.replica().Kill(t.Context(), stale))
	if copies := w.copies(stale.ID); len(copies) != 0 {
		t.Errorf("it still runs: %+v", copies)
	}
}

func TestPausedRecordCannotNameAnotherTenantsSandbox(t *testing.T) {
	w := newWorld(t)
	r := Record{ID: "i" + randomHex(10), Tenant: w.name, Pool: "p", NodeID: "n1", State: Paused}
	check(t, snapshot.New(w.store).Shelf("other").MarkPaused(t.Context(), r.ID, snapshot.Paused{}))
	check(t, w.replica().Insert(t.Context(), r))
	_, err := w.replica().Find(t.Context(), r.ID)
	wantFault(t, err, fault.SandboxNotFound, r.ID)
}

func TestKeeperSettlesTheResumeOfADeadReplica(t *testing.T) {
	w := newWorld(t)
	for _, pausesAgain := range []bool{false, true} {
		r := w.paused("work")
		if _, err := w.replicaOn(&wire{mishap: mishap{write: 3, fatal: true}}).Resume(t.Context(), r, 0); err == nil {
			t.Fatal("the replica did not die")
		}
		if w.set(r.ID, "more work"); pausesAgain {
			w.pauseUnasked(r.ID)
		}
		k := w.keeper(nil)
		eventually(t, "the start to be settled", func() bool {
			check(t, k.round(t.Context()))
			return !must(k.Reload(t.Context(), w.name, r.ID))(t).starting()
		})
		if started := must(w.replica().Resume(t.Context(), r, 0))(t).Started; started != pausesAgain {
			t.Errorf("Resume started it: %v", started)
		}
		w.wantRunning(r.ID, "more work")
	}
}

func TestKeeperStopsAStaleCopy(t *testing.T) {
	w := newWorld(t)
	r := w.paused("work")
	first := must(w.replica().Resume(t.Context(), r, 0))(t)
	w.pauseUnasked(r.ID)
	must(w.replica().Resume(t.Context(), r, 0))(t)
	w.vms = append(w.vms, hosted{first.Sandbox, first.NodeID})
	check(t, w.keeper(nil).round(t.Context()))
	w.wantRunning(r.ID, "work")
}

func TestKeeperStopsAStaleFirstGeneration(t *testing.T) {
	w := newWorld(t)
	r := w.create("work")
	first := w.vms[slices.IndexFunc(w.vms, func(h hosted) bool { return h.ID == r.ID })]
	w.pauseUnasked(r.ID)
	must(w.replica().Resume(t.Context(), r, 0))(t)
	first.Stopped = time.Now()
	w.vms = append(w.vms, first)
	check(t, w.keeper(nil).round(t.Context()))
	w.wantRunning(r.ID, "work")
}

func TestHeaderSetGoesWithTheLastSandboxThatNamesIt(t *testing.T) {
	w := newWorld(t)
	sets := &fakeSets{stored: []string{"own", "shared"}}
	c, k, parent, fork := w.replica(), w.keeper(sets), w.create("work"), w.paused("work")
	check(t, c.Update(t.Context(), w.name, parent.ID, func(r *Record) { r.Egress.HeaderSets = []string{"own", "shared"} }))
	check(t, c.Update(t.Context(), w.name, fork.ID, func(r *Record) { r.Egress.HeaderSets = []string{"shared"} }))
	for i, r := range []Record{parent, fork} {
		check(t, c.Kill(t.Context(), r))
		if check(t, k.round(t.Context())); !slices.Equal(sets.stored, []string{"shared"}[i:]) {
			t.Errorf("after %d kills Vault has %q", i+1, sets.stored)
		}
	}
}

func TestCollectorDropsNoHoldWhileItCannotTell(t *testing.T) {
	w := newWorld(t)
	paused, killed, unknown := w.paused("work"), w.paused("work"), "i"+randomHex(10)
	plain := hosted{node.Sandbox{ID: "i" + randomHex(10), Tenant: w.name, State: node.Running}, "n1"}
	w.vms = append(w.vms, plain)
	k := w.keeper(nil)
	check(t, k.Kill(t.Context(), killed))
	check(t, k.round(t.Context()))

	living := func(c *collector, tenant string) []string {
		runs := c.mayRun(t.Context(), tenant)
		return slices.DeleteFunc([]string{paused.ID, plain.ID, killed.ID, unknown}, func(id string) bool { return !runs(id) })
	}
	if got := living(newCollector(w.replica()), w.name); !slices.Equal(got, []string{paused.ID, plain.ID}) {
		t.Errorf("living are %q", got)
	}

	noNomad := w.replicaOn(&wire{})
	noNomad.nomad.SetSecretID("00000000-0000-0000-0000-000000000000")
	for name, got := range map[string][]string{
		"Nomad":              living(newCollector(noNomad), w.name),
		"access to a tenant": living(newCollector(w.replica()), "default"),
	} {
		if len(got) != 4 {
			t.Errorf("without %s, living are only %q", name, got)
		}
	}
}

func TestSilentNodeStopsSweepsOnlyForTenantsWithAPlainJobThere(t *testing.T) {
	// A node whose plugin is down has the driver, and none of its attributes.
	yurt := map[string]*nomad.DriverInfo{driverName: {}}
	nodes := []*nomad.NodeListStub{{ID: "plugin down", Drivers: yurt}, {ID: "answers", Drivers: yurt}, {ID: "no yurt"}}
	allocs := allocSet{
		"1": {Namespace: "unheard", JobID: "plain", NodeID: "plugin down"},
		"2": {Namespace: "has a record", JobID: "slot", NodeID: "plugin down"},
		"3": {Namespace: "heard", JobID: "plain", NodeID: "answers"},
		"4": {Namespace: "heard", JobID: "web", NodeID: "no yurt"},
	}
	jobs := jobSet{slots: map[jobID]*nomad.JobListStub{{"has a record", "slot"}: {}}}
	got := tenantsOnSilentNodes(nodes, allocs, roster{answered: map[string]bool{"answers": true}}, jobs)
	if len(got) != 1 || !got["unheard"] {
		t.Errorf("the tenants are %v", got)
	}
}

func TestDeleteOnAnyReplicaMakesTheTenantDue(t *testing.T) {
	w := newWorld(t)
	k := w.keeper(nil)
	w.replica().CollectSoon(t.Context(), w.name)
	must(k.chores.poll(t.Context(), 0))(t)
	check(t, k.round(t.Context()))
	if _, due := k.collector.due[w.name]; !due || must(k.chores.read(t.Context(), w.name, collectChore))(t).index != 0 {
		t.Errorf("due: %v; or the chore is left", due)
	}
}
