package catalog

import (
	"testing"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

// pauseUnrecorded is the keeper's look at the nodes, long after its first.
func (w *world) pauseUnrecorded() {
	k := newKeeper(w.replica(), nil)
	s := must(k.surveys.get(w.Context()))(w)
	before := len(s.roster.allocs)
	k.stages.begin()
	check(w, k.destroyUnrecorded(w.Context(), s))
	if now := len(must(k.rosters.get(w.Context()))(w).allocs); now != before {
		w.Errorf("%d of %d VMs were left time for their records", now, before)
	}
	k.turnBack(recordGrace)
	check(w, k.destroyUnrecorded(w.Context(), s))
}

func TestAnOrphanIsKeptAndAdopted(t *testing.T) {
	w := newWorld(t)
	ctx := t.Context()
	recorded, running, lost := w.create("work"), w.goOn(w.paused("old"), "latest"), w.create("unsaved")
	w.save(recorded, "old")
	w.save(running, "old")
	w.save(lost, "latest")
	w.stopJob(lost.JobID)
	w.save(Record{ID: "i" + randomHex(10)}, "a plain job's")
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
		r := must(c.Find(ctx, o.ID))(t)
		if r.State != Paused || r.KeyID != AdoptedKey || !r.Ingress.Private {
			t.Errorf("it was adopted as %s", encode(r))
		}
		must(c.Resume(ctx, r, 0))(t)
		w.wantRunning(o.ID, "latest")
		w.wantNoGenerationTwice(o.ID)
	}
	wantFault(t, w.repair().Adopt(ctx, "i"+randomHex(10)), fault.NotFound, "no orphan")
}

func TestAnOrphanThatStillRunsIsNotStartedTwice(t *testing.T) {
	w := newWorld(t)
	ctx := t.Context()
	for _, r := range []Record{w.create("latest"), w.goOn(w.paused("old"), "latest")} {
		w.save(r, "old")
		w.forget(r.ID)
		check(t, w.repair().Adopt(ctx, r.ID))
		_, err := w.replica().Resume(ctx, r, 0)
		wantFault(t, err, fault.Unavailable, "still running")

		w.pauseUnrecorded()
		must(w.replica().Resume(ctx, r, 0))(t)
		w.wantRunning(r.ID, "latest")
	}
}
