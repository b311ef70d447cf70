package control

import (
	"context"
	"encoding/hex"
	"slices"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/chores"
	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/collect"
	"github.com/yurt-sandbox/yurt/internal/control/leader"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/control/pool"
	"github.com/yurt-sandbox/yurt/internal/control/quota"
	"github.com/yurt-sandbox/yurt/internal/control/records"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/hexid"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/snapshot/bucket"
)

// leader returns one that leaves the pool's slots alone.
func (w *world) keeper(sets leader.Vault) *keeper {
	k := newKeeper(w.survivor(), sets)
	k.Pools.Current.Fetch = func(*nomad.QueryOptions, pool.Set) (pool.Set, uint64, error) { return pool.Set{}, 1, nil }
	return k
}

func (w *world) look(id string) (lifecycle.Record, error) {
	c := w.replica()
	r, err := c.Tracker.Find(w.Context(), id)
	if err == nil {
		r, _, err = c.Tracker.Describe(w.Context(), r)
	}
	return r, err
}

func TestPauseThatANodeMadeByItselfIsNoDeath(t *testing.T) {
	w := newWorld(t)
	for name, learn := range map[string]func(id string) lifecycle.State{
		"a lookup": func(id string) lifecycle.State { return must(w.look(id))(t).State() },
		"a list": func(id string) lifecycle.State {
			entries := must(w.replica().Tracker.Select(t.Context(), w.name, records.Selection{}))(t)
			return entries[slices.IndexFunc(entries, func(e tracker.Entry) bool { return e.ID == id })].State()
		},
		"the keeper": func(id string) lifecycle.State {
			check(t, w.keeper(nil).Round(t.Context()))
			return must(w.replica().Records.Reload(t.Context(), w.name, id))(t).State()
		},
	} {
		r := w.create("work")
		if w.pauseUnasked(r.ID); learn(r.ID) != lifecycle.Paused {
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
	check(t, snapshot.New(w.store).Repository(w.name).NewKeyring().Check(t.Context(), plainKey{}))
	wantFault(t, w.keeper(nil).Round(t.Context()), fault.Unavailable, "--store")
	_, err := w.look(paused.ID)
	wantFault(t, err, fault.Unavailable, "--store")
	_, _, err = w.replica().Pauser.Pause(t.Context(), running)
	wantFault(t, err, fault.Unavailable, "--store")
	w.wantRunning(running.ID, "work")

	w.store.Bucket = right
	check(t, w.keeper(nil).Round(t.Context()))
	_, err = w.replica().Records.Reload(t.Context(), w.name, dead.ID)
	wantFault(t, err, fault.SandboxNotFound, dead.ID)
	must(w.replica().Pauser.Resume(t.Context(), quota.Unlimited(), paused, 0))(t)
	w.wantRunning(paused.ID, "work")
}

func TestNothingIsDeadWhileTheStoreIsDown(t *testing.T) {
	w := newWorld(t)
	paused, dead, killed := w.create("work"), w.create("work"), w.create("work")
	w.pauseUnasked(paused.ID)
	w.stopJob(dead.JobID)

	w.store.down.Store(true)
	if err := w.keeper(nil).Round(t.Context()); fault.CodeOf(err) != fault.Unavailable {
		t.Errorf("the keeper's round gave %v", err)
	}
	for _, r := range []lifecycle.Record{paused, dead} {
		_, err := w.look(r.ID)
		wantFault(t, err, fault.Unavailable, "store")
	}
	check(t, w.replica().Sandboxes.Kill(t.Context(), killed))
	_, _, err := w.replica().Tracker.Describe(t.Context(), killed)
	wantFault(t, err, fault.SandboxNotFound, killed.ID)

	w.store.down.Store(false)
	check(t, w.keeper(nil).Round(t.Context()))
	if left := must(w.replica().Tracker.Known(t.Context(), true))(t); len(left) != 1 || left[0].ID != paused.ID || left[0].State() != lifecycle.Paused {
		t.Errorf("left are %s", encode(left))
	}
}

func TestMarkOfAnEarlierGenerationRevivesNothing(t *testing.T) {
	w := newWorld(t)
	r := w.paused("work")
	w.stopJob(must(w.replica().Pauser.Resume(t.Context(), quota.Unlimited(), r, 0))(t).JobID)
	_, err := w.replica().Pauser.Resume(t.Context(), quota.Unlimited(), r, 0)
	wantFault(t, err, fault.SandboxNotFound, r.ID)
}

func TestStaleRecordLeadsToTheSandboxWhereverItRuns(t *testing.T) {
	w := newWorld(t)
	stale := w.create("work")
	w.pauseUnasked(stale.ID)
	w.full = stale.NodeID // which a resume would prefer
	must(w.replica().Pauser.Resume(t.Context(), quota.Unlimited(), stale, 0))(t)
	if w.copies(stale.ID)[0].NodeID == stale.NodeID {
		t.Fatal("it did not move")
	}
	check(t, w.replica().Sandboxes.Kill(t.Context(), stale))
	if copies := w.copies(stale.ID); len(copies) != 0 {
		t.Errorf("it still runs: %+v", copies)
	}
}

func TestPausedRecordCannotNameAnotherTenantsSandbox(t *testing.T) {
	w := newWorld(t)
	r := asPaused(lifecycle.Record{ID: "i" + hexid.Random(10), Tenant: w.name, Pool: "p", NodeID: "n1"})
	check(t, snapshot.New(w.store).Repository("other").Markers.MarkPaused(t.Context(), r.ID, lifecycle.Pause{}))
	check(t, w.replica().Tracker.Insert(t.Context(), r))
	_, err := w.replica().Tracker.Find(t.Context(), r.ID)
	wantFault(t, err, fault.SandboxNotFound, r.ID)
}

func TestKeeperSettlesTheResumeOfADeadReplica(t *testing.T) {
	w := newWorld(t)
	for _, pausesAgain := range []bool{false, true} {
		r := w.paused("work")
		if _, err := w.replicaOn(&wire{mishap: mishap{write: 3, fatal: true}}).Pauser.Resume(t.Context(), quota.Unlimited(), r, 0); err == nil {
			t.Fatal("the replica did not die")
		}
		if w.set(r.ID, "more work"); pausesAgain {
			w.pauseUnasked(r.ID)
		}
		k := w.keeper(nil)
		eventually(t, "the start to be settled", func() bool {
			check(t, k.Round(t.Context()))
			return !must(k.Records.Reload(t.Context(), w.name, r.ID))(t).Starting()
		})
		if started := must(w.replica().Pauser.Resume(t.Context(), quota.Unlimited(), r, 0))(t).Started; started != pausesAgain {
			t.Errorf("Resume started it: %v", started)
		}
		w.wantRunning(r.ID, "more work")
	}
}

func TestKeeperStopsAStaleCopy(t *testing.T) {
	w := newWorld(t)
	r := w.paused("work")
	first := must(w.replica().Pauser.Resume(t.Context(), quota.Unlimited(), r, 0))(t)
	w.pauseUnasked(r.ID)
	must(w.replica().Pauser.Resume(t.Context(), quota.Unlimited(), r, 0))(t)
	w.vms = append(w.vms, cluster.VM{Sandbox: first.Sandbox, NodeID: first.NodeID})
	check(t, w.keeper(nil).Round(t.Context()))
	w.wantRunning(r.ID, "work")
}

func TestKeeperStopsAStaleFirstGeneration(t *testing.T) {
	w := newWorld(t)
	r := w.create("work")
	first := w.vms[slices.IndexFunc(w.vms, func(h cluster.VM) bool { return h.ID == r.ID })]
	w.pauseUnasked(r.ID)
	must(w.replica().Pauser.Resume(t.Context(), quota.Unlimited(), r, 0))(t)
	first.Stopped = time.Now()
	w.vms = append(w.vms, first)
	check(t, w.keeper(nil).Round(t.Context()))
	w.wantRunning(r.ID, "work")
}

func TestHeaderSetGoesWithTheLastSandboxThatNamesIt(t *testing.T) {
	w := newWorld(t)
	sets := &fakeSets{stored: []string{"own", "shared"}}
	c, k, parent, fork := w.replica(), w.keeper(sets), w.create("work"), w.paused("work")
	check(t, c.Records.Update(t.Context(), w.name, parent.ID, func(r *lifecycle.Record) { r.Egress.HeaderSets = []string{"own", "shared"} }))
	check(t, c.Records.Update(t.Context(), w.name, fork.ID, func(r *lifecycle.Record) { r.Egress.HeaderSets = []string{"shared"} }))
	for i, r := range []lifecycle.Record{parent, fork} {
		check(t, c.Sandboxes.Kill(t.Context(), r))
		if check(t, k.Round(t.Context())); !slices.Equal(sets.stored, []string{"shared"}[i:]) {
			t.Errorf("after %d kills Vault has %q", i+1, sets.stored)
		}
	}
}

func TestAnUnreadableRecordKeepsItsTenantsHeaderSets(t *testing.T) {
	w := newWorld(t)
	ctx, sets := t.Context(), &fakeSets{stored: []string{"shared"}}
	c, k, parent := w.replica(), w.keeper(sets), w.create("work")
	check(t, c.Records.Update(ctx, w.name, parent.ID, func(r *lifecycle.Record) { r.Egress.HeaderSets = []string{"shared"} }))
	fork := &nomad.Variable{Path: records.Prefix + "i" + hexid.Random(10), Items: nomad.VariableItems{nomadvar.VersionItem: "2", nomadvar.ValueItem: "{}"}}
	_, _, err := server.root.Variables().Create(fork, nomadcall.Write(ctx, w.name))
	check(t, err)
	check(t, c.Sandboxes.Kill(ctx, parent))
	k.Keys.Table.Keep(nomadvar.Row[auth.Key]{Tenant: w.name, Name: "key", Index: 1, Value: &auth.Key{}}, time.Now()) // which makes it a tenant to sweep
	k.Sweeper.Swept = time.Now().Add(-time.Hour)
	if check(t, k.Round(ctx)); len(sets.stored) == 0 {
		t.Error("the set was deleted")
	}
}

func TestCollectorDropsNoHoldWhileItCannotTell(t *testing.T) {
	w := newWorld(t)
	paused, killed, unknown := w.paused("work"), w.paused("work"), "i"+hexid.Random(10)
	plain := cluster.VM{Sandbox: nodeapi.Sandbox{ID: "i" + hexid.Random(10), Tenant: w.name, State: nodeapi.Running}, NodeID: "n1"}
	w.vms = append(w.vms, plain)
	k := w.keeper(nil)
	check(t, k.Sandboxes.Kill(t.Context(), killed))
	check(t, k.Round(t.Context()))

	living := func(c *collect.Collector, tenant string) []string {
		runs := c.MayRun(t.Context(), tenant)
		return slices.DeleteFunc([]string{paused.ID, plain.ID, killed.ID, unknown}, func(id string) bool { return !runs(id) })
	}
	if got := living(newKeeper(w.replica(), nil).Collector, w.name); !slices.Equal(got, []string{paused.ID, plain.ID}) {
		t.Errorf("living are %q", got)
	}

	noNomad := w.replicaOn(&wire{})
	noNomad.Nomad.SetSecretID("00000000-0000-0000-0000-000000000000")
	for name, got := range map[string][]string{
		"Nomad":              living(newKeeper(noNomad, nil).Collector, w.name),
		"access to a tenant": living(newKeeper(w.replica(), nil).Collector, "default"),
	} {
		if len(got) != 4 {
			t.Errorf("without %s, living are only %q", name, got)
		}
	}
}

func TestDeleteOnAnyReplicaMakesTheTenantDue(t *testing.T) {
	w := newWorld(t)
	k := w.keeper(nil)
	w.replica().Chores.CollectSoon(t.Context(), w.name)
	must(k.Chores.Table.Poll(t.Context(), 0))(t)
	check(t, k.Round(t.Context()))
	if due := k.Collector.Due(w.name); !due || must(k.Chores.Table.Read(t.Context(), w.name, chores.Name))(t).Index != 0 {
		t.Errorf("due: %v; or the chore is left", due)
	}
}
