package control

import (
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/control/pool"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// watcher is a leader that looks after the sandboxes of nodes that are down, and does nothing else.
type watcher struct {
	*keeper
	w *world
}

func (w *world) watcher(outlast time.Duration) watcher {
	k := newKeeper(w.replica(), nil)
	k.Nodes.Outlast = func(time.Duration) time.Duration { return outlast }
	return watcher{k, w}
}

func (k watcher) look(id string) lifecycle.Record {
	k.w.Helper()
	ctx := k.w.Context()
	must(k.Records.Relists.Get(ctx))(k.w)
	s := must(k.Pools.Overview.Get(ctx))(k.w)
	k.Refiller.Stages.Begin()
	check(k.w, k.Recovery.Round(ctx, s, k.Records.All()))
	return must(k.Records.Reload(ctx, k.w.name, id))(k.w)
}

func (w *world) cut(nodeID string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.cutOff = nodeID
}

// rolling returns a recoverable sandbox that has taken that many snapshots, and the last of them.
func (w *world) rolling(snapshots int) (r lifecycle.Record, last string) {
	r = w.create("")
	check(w, w.replica().Records.Update(w.Context(), w.name, r.ID, func(r *lifecycle.Record) { r.Lifecycle.SnapshotEvery = time.Minute }))
	lineage := w.keys.Lineage(plainKey{}, snapshot.OpenCache(w.TempDir(), 1<<20), r.ID, r.ID)
	for range snapshots {
		last = must(lineage.Save(w.Context(), snapshot.Info{Kind: snapshot.Rolling, Time: time.Now()}, nil))(w).ID
	}
	return r, last
}

func (w *world) fenced(nodeID string) bool {
	return must(newKeeper(w.replica(), nil).Recovery.Fences.Read(w.Context(), w.name, nodeID))(w).Index != 0
}

func TestASandboxIsGivenUpOnlyAfterItsLeaseIsOutlasted(t *testing.T) {
	w := newWorld(t)
	r, last := w.rolling(2)
	w.cut(r.NodeID)
	patient := w.watcher(time.Hour)
	for range 3 {
		if now := patient.look(r.ID); !now.Suspect() || now.Lost() || !w.fenced(r.NodeID) {
			t.Fatalf("during the wait the record is %s, and the fence is raised: %t", encode(now), w.fenced(r.NodeID))
		}
	}
	w.cut("")
	if now := patient.look(r.ID); now.Suspect() || now.State() != lifecycle.Running {
		t.Fatalf("with its node back the record is %s", encode(now))
	}
	if patient.look(r.ID); w.fenced(r.NodeID) {
		t.Error("the fence stays without a doubt")
	}

	w.cut(r.NodeID)
	hasty := w.watcher(0)
	hasty.look(r.ID)
	if now := hasty.look(r.ID); now.State() != lifecycle.Paused || now.Pause.Snapshot != last || now.Move.Cause != lifecycle.CauseNodeDown || now.Move.Lost <= 0 {
		t.Fatalf("after the wait the record is %s, want it at %s", encode(now), last)
	}
}

func TestTheWaitBeginsAnewIfTheFenceWasLowered(t *testing.T) {
	w := newWorld(t)
	r, _ := w.rolling(1)
	w.cut(r.NodeID)
	k := w.watcher(0)
	k.look(r.ID)
	other := newKeeper(w.replica(), nil)
	check(t, other.Recovery.Fences.Erase(t.Context(), must(other.Recovery.Fences.Read(t.Context(), w.name, r.NodeID))(t)))
	if now := k.look(r.ID); now.State() != lifecycle.Running {
		t.Fatalf("the node may have renewed its lease, and the record is %s", encode(now))
	}
}

func TestASandboxWithoutASnapshotIsLost(t *testing.T) {
	w := newWorld(t)
	r, _ := w.rolling(0)
	w.cut(r.NodeID)
	k := w.watcher(0)
	k.look(r.ID)
	if _, _, err := k.Tracker.Describe(t.Context(), k.look(r.ID)); fault.CodeOf(err) != fault.SandboxLost {
		t.Errorf("describing it gave %v", err)
	}
	if _, found := k.Records.Suspect("another", r.ID); found {
		t.Error("another tenant finds it")
	}
}

func TestAStrandedSlotIsKeptWhileAStartMayHaveTakenIt(t *testing.T) {
	w := newWorld(t)
	var purged []string
	line := &wire{}
	k := newKeeper(w.replicaOn(line), nil)
	line.stopJob = func(id string) { purged = append(purged, id) }
	s := &pool.Overview{Slots: map[cluster.JobID]*pool.Slot{}}
	for _, nodeID := range []string{"n1", "n2"} {
		id := cluster.JobID{Tenant: w.name, Name: "on-" + nodeID}
		s.Slots[id] = &pool.Slot{ID: id, Stage: cluster.StageStranded, NodeID: nodeID, AllocID: nodeID}
	}
	starting := []nomadvar.Row[lifecycle.Record]{{Value: &lifecycle.Record{Start: lifecycle.Start{Holder: "dead", NodeID: "n1"}}}}
	k.Refiller.Stages.Begin()
	check(t, k.Recovery.PurgeStranded(t.Context(), s, starting))
	k.turnBack(tracker.RecordGrace)
	if check(t, k.Recovery.PurgeStranded(t.Context(), s, starting)); len(purged) != 1 || purged[0] != "on-n2" {
		t.Errorf("purged %q", purged)
	}
}

func TestTheKeeperMovesNoSandboxOnAForgedRecord(t *testing.T) {
	w := newWorld(t)
	_, own := w.rolling(1)
	const victim = "i00000000000000000001"
	w.vms = append(w.vms, cluster.VM{Sandbox: nodeapi.Sandbox{ID: victim, Tenant: "another", State: nodeapi.Running}, NodeID: "n1"})
	for _, cause := range []lifecycle.Cause{lifecycle.CauseNodeDown, lifecycle.CauseDrain} {
		c := w.replica()
		stored := must(c.Records.Read(t.Context(), w.name, victim))(t)
		stored.Value = new(asPaused(lifecycle.Record{
			ID: victim, Tenant: w.name, Pool: w.pool.PoolName, NodeID: "n1", Timeout: time.Hour,
			Pause: lifecycle.Pause{Snapshot: own}, Move: lifecycle.Move{From: "n1", Cause: cause},
		}))
		must(c.Records.Save(t.Context(), stored))(t)
		err := newKeeper(c, nil).Mover.Try(*stored.Value, "")
		if _, marked, _ := w.repo.Markers.Paused(t.Context(), victim); fault.CodeOf(err) != fault.SandboxNotFound || marked || len(w.copies(victim)) != 1 {
			t.Errorf("a move for %s gave %v, left a mark (%t), and the VMs are %+v", cause, err, marked, w.copies(victim))
		}
	}
}

func TestARecordStaysWhileItsStoppedTaskMayStillBeSaved(t *testing.T) {
	w := newWorld(t)
	r := w.create("")
	k := w.watcher(0)
	must(k.Records.Relists.Get(t.Context()))(t)
	s := &pool.Overview{Allocs: cluster.Allocs{r.AllocID: {DesiredStatus: nomad.AllocDesiredStatusStop}}}
	check(t, k.Reaper.RemoveRecords(t.Context(), s, k.Records.All()))
	must(k.Records.Reload(t.Context(), w.name, r.ID))(t)
}
