package catalog

import (
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/node"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// watcher is a keeper that looks after the sandboxes of nodes that are down, and does nothing else.
type watcher struct {
	*keeper
	w *world
}

func (w *world) watcher(outlast time.Duration) watcher {
	k := newKeeper(w.replica(), nil)
	k.outlast = func(time.Duration) time.Duration { return outlast }
	return watcher{k, w}
}

func (k watcher) look(id string) Record {
	k.w.Helper()
	ctx := k.w.Context()
	must(k.recordSyncs.get(ctx))(k.w)
	s := must(k.surveys.get(ctx))(k.w)
	k.stages.begin()
	check(k.w, k.recoverStranded(ctx, s, k.records.all()))
	return must(k.Reload(ctx, k.w.name, id))(k.w)
}

func (w *world) cut(nodeID string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.cutOff = nodeID
}

// rolling returns a recoverable sandbox that has taken that many snapshots, and the last of them.
func (w *world) rolling(snapshots int) (r Record, last string) {
	r = w.create("")
	check(w, w.replica().Update(w.Context(), w.name, r.ID, func(r *Record) { r.Lifecycle.SnapshotEvery = time.Minute }))
	lineage := w.keys.Lineage(plainKey{}, snapshot.OpenCache(w.TempDir(), 1<<20), r.ID, r.ID)
	for range snapshots {
		last = must(lineage.Save(w.Context(), snapshot.Info{Kind: snapshot.Rolling, Time: time.Now()}, nil))(w).ID
	}
	return r, last
}

func (w *world) fenced(nodeID string) bool {
	return must(w.replica().fences.read(w.Context(), w.name, nodeID))(w).index != 0
}

func TestASandboxIsGivenUpOnlyAfterItsLeaseIsOutlasted(t *testing.T) {
	w := newWorld(t)
	r, last := w.rolling(2)
	w.cut(r.NodeID)
	patient := w.watcher(time.Hour)
	for range 3 {
		if now := patient.look(r.ID); !now.doubted() || now.Lost() || !w.fenced(r.NodeID) {
			t.Fatalf("during the wait the record is %s, and the fence is raised: %t", encode(now), w.fenced(r.NodeID))
		}
	}
	w.cut("")
	if now := patient.look(r.ID); now.doubted() || now.State != Running {
		t.Fatalf("with its node back the record is %s", encode(now))
	}
	if patient.look(r.ID); w.fenced(r.NodeID) {
		t.Error("the fence stays without a doubt")
	}

	w.cut(r.NodeID)
	hasty := w.watcher(0)
	hasty.look(r.ID)
	if now := hasty.look(r.ID); now.State != Paused || now.Pause.Snapshot != last || now.Move.Cause != Died || now.Move.Lost <= 0 {
		t.Fatalf("after the wait the record is %s, want it at %s", encode(now), last)
	}
}

func TestTheWaitBeginsAnewIfTheFenceWasLowered(t *testing.T) {
	w := newWorld(t)
	r, _ := w.rolling(1)
	w.cut(r.NodeID)
	k := w.watcher(0)
	k.look(r.ID)
	other := w.replica()
	check(t, other.fences.erase(t.Context(), must(other.fences.read(t.Context(), w.name, r.NodeID))(t)))
	if now := k.look(r.ID); now.State != Running {
		t.Fatalf("the node may have renewed its lease, and the record is %s", encode(now))
	}
}

func TestASandboxWithoutASnapshotIsLost(t *testing.T) {
	w := newWorld(t)
	r, _ := w.rolling(0)
	w.cut(r.NodeID)
	k := w.watcher(0)
	k.look(r.ID)
	if _, _, err := k.Describe(t.Context(), k.look(r.ID)); fault.CodeOf(err) != fault.SandboxLost {
		t.Errorf("describing it gave %v", err)
	}
	if _, found := k.Doubted("another", r.ID); found {
		t.Error("another tenant finds it")
	}
}

func TestAStrandedSlotIsKeptWhileAStartMayHaveTakenIt(t *testing.T) {
	w := newWorld(t)
	var purged []string
	line := &wire{}
	k := newKeeper(w.replicaOn(line), nil)
	line.stopJob = func(id string) { purged = append(purged, id) }
	s := &survey{slots: map[jobID]*slot{}}
	for _, nodeID := range []string{"n1", "n2"} {
		id := jobID{w.name, "on-" + nodeID}
		s.slots[id] = &slot{id: id, stage: stageStranded, nodeID: nodeID, allocID: nodeID}
	}
	starting := []row[Record]{{value: &Record{Start: Start{Holder: "dead", NodeID: "n1"}}}}
	k.stages.begin()
	check(t, k.purgeStranded(t.Context(), s, starting))
	k.turnBack(recordGrace)
	if check(t, k.purgeStranded(t.Context(), s, starting)); len(purged) != 1 || purged[0] != "on-n2" {
		t.Errorf("purged %q", purged)
	}
}

func TestTheKeeperMovesNoSandboxOnAForgedRecord(t *testing.T) {
	w := newWorld(t)
	_, own := w.rolling(1)
	const victim = "i00000000000000000001"
	w.vms = append(w.vms, hosted{node.Sandbox{ID: victim, Tenant: "another", State: node.Running}, "n1"})
	for _, cause := range []Cause{Died, Drained} {
		c := w.replica()
		stored := must(c.records.read(t.Context(), w.name, victim))(t)
		stored.value = &Record{
			ID: victim, Tenant: w.name, Pool: w.pool.pool, NodeID: "n1", State: Paused, Timeout: time.Hour,
			Pause: snapshot.Paused{Snapshot: own}, Move: Move{From: "n1", Cause: cause},
		}
		must(c.records.save(t.Context(), stored))(t)
		err := newMover(c).try(*stored.value, "")
		if _, marked, _ := w.shelf.Paused(t.Context(), victim); fault.CodeOf(err) != fault.SandboxNotFound || marked || len(w.copies(victim)) != 1 {
			t.Errorf("a move for %s gave %v, left a mark (%t), and the VMs are %+v", cause, err, marked, w.copies(victim))
		}
	}
}

func TestARecordStaysWhileItsStoppedTaskMayStillBeSaved(t *testing.T) {
	w := newWorld(t)
	r := w.create("")
	k := w.watcher(0)
	must(k.recordSyncs.get(t.Context()))(t)
	s := &survey{allocs: allocSet{r.AllocID: {DesiredStatus: nomad.AllocDesiredStatusStop}}}
	check(t, k.removeRecords(t.Context(), s, k.records.all()))
	must(k.Reload(t.Context(), w.name, r.ID))(t)
}
