package control

import (
	"testing"

	"github.com/yurt-sandbox/yurt/internal/control/quota"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/hexid"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
)

// pauseUnrecorded is the leader's look at the nodes, long after its first.
func (w *world) pauseUnrecorded() {
	k := newKeeper(w.replica(), nil)
	s := must(k.Pools.Overview.Get(w.Context()))(w)
	before := len(s.Inventory.Allocs)
	k.Refiller.Stages.Begin()
	check(w, k.Sweeper.StopUnrecorded(w.Context(), s))
	if now := len(must(k.Nodes.Inventory.Get(w.Context()))(w).Allocs); now != before {
		w.Errorf("%d of %d VMs were left time for their records", now, before)
	}
	k.turnBack(tracker.RecordGrace)
	check(w, k.Sweeper.StopUnrecorded(w.Context(), s))
}

func TestAnOrphanIsKeptAndAdopted(t *testing.T) {
	w := newWorld(t)
	ctx := t.Context()
	recorded, running, lost := w.create("work"), w.goOn(w.paused("old"), "latest"), w.create("unsaved")
	w.save(recorded, "old")
	w.save(running, "old")
	w.save(lost, "latest")
	w.stopJob(lost.JobID)
	w.save(lifecycle.Record{ID: "i" + hexid.Random(10)}, "a plain job's")
	w.forget(running.ID)
	w.forget(lost.ID)

	w.pauseUnrecorded()
	w.wantRunning(recorded.ID, "work")
	orphans := must(w.repair().Orphans(ctx))(t)
	if len(orphans) != 2 {
		t.Fatalf("the orphans are %+v", orphans)
	}
	for _, o := range orphans {
		if o.Paused != (o.ID == running.ID) {
			t.Errorf("the orphan is %+v", o)
		}
		check(t, w.repair().Adopt(ctx, o.ID))
		wantFault(t, w.repair().Adopt(ctx, o.ID), fault.Conflict, "has a record")
		c := w.replica()
		r := must(c.Tracker.Find(ctx, o.ID))(t)
		if r.State() != lifecycle.Paused || r.KeyID != lifecycle.AdoptedKey || !r.Ingress.Private {
			t.Errorf("it was adopted as %s", encode(r))
		}
		must(c.Pauser.Resume(ctx, quota.Unlimited(), r, 0))(t)
		w.wantRunning(o.ID, "latest")
		w.wantNoGenerationTwice(o.ID)
	}
	wantFault(t, w.repair().Adopt(ctx, "i"+hexid.Random(10)), fault.NotFound, "no orphan")
}

func TestAnOrphanThatStillRunsIsNotStartedTwice(t *testing.T) {
	w := newWorld(t)
	ctx := t.Context()
	for _, r := range []lifecycle.Record{w.create("latest"), w.goOn(w.paused("old"), "latest")} {
		w.save(r, "old")
		w.forget(r.ID)
		check(t, w.repair().Adopt(ctx, r.ID))
		_, err := w.replica().Pauser.Resume(ctx, quota.Unlimited(), r, 0)
		wantFault(t, err, fault.Unavailable, "still running")

		w.pauseUnrecorded()
		must(w.replica().Pauser.Resume(ctx, quota.Unlimited(), r, 0))(t)
		w.wantRunning(r.ID, "latest")
	}
}
