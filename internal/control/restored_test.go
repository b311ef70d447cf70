package control

import (
	"slices"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/quota"
	"github.com/yurt-sandbox/yurt/internal/control/records"
	"github.com/yurt-sandbox/yurt/internal/control/repair"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/hexid"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// backUp returns what sets a sandbox's record back to how it is now.
func (w *world) backUp(id string) (restore func() lifecycle.Record) {
	v, _, err := server.root.Variables().Read(records.Prefix+id, nomadcall.Query(w.Context(), w.name))
	check(w, err)
	return func() lifecycle.Record {
		_, _, err := server.root.Variables().Update(v, nomadcall.Write(w.Context(), w.name))
		check(w, err)
		return must(w.replica().Records.Reload(w.Context(), w.name, id))(w)
	}
}

// resumeMoved resumes a sandbox, and lets it work until it holds state.
func (w *world) goOn(r lifecycle.Record, state string) lifecycle.Record {
	resumed := must(w.replica().Pauser.Resume(w.Context(), quota.Unlimited(), r, 0))(w)
	w.set(r.ID, state)
	return resumed.Record
}

func (w *world) pauseNow(r lifecycle.Record) lifecycle.Record {
	r, _, err := w.replica().Pauser.Pause(w.Context(), r)
	check(w, err)
	return r
}

// save stores a real snapshot of a sandbox's generation, which holds state.
func (w *world) save(r lifecycle.Record, state string) snapshot.Info {
	lineage := w.keys.Lineage(plainKey{}, snapshot.OpenCache(w.TempDir(), 1<<20), r.ID, r.ID)
	info := must(lineage.Save(w.Context(), snapshot.Info{
		Kind: snapshot.Rolling, Time: time.Now(), Generation: r.Generation,
		Machine: snapshot.Machine{Pool: r.Pool, Template: r.Template, VCPUs: r.VCPUs, MemoryMB: r.MemoryMiB, DiskMB: r.DiskMiB},
	}, nil))(w).Info
	check(w, lineage.Close(w.Context()))
	w.set(info.ID, state)
	return info
}

func (w *world) wantNoGenerationTwice(id string) {
	w.Helper()
	w.mu.Lock()
	defer w.mu.Unlock()
	last := 0
	for _, claim := range w.claims {
		if claim.From != nil && claim.From.Sandbox == id {
			if claim.From.Generation <= last {
				w.Errorf("generation %d was started after generation %d", claim.From.Generation, last)
			}
			last = claim.From.Generation
		}
	}
}

func TestARestoredRecordResumesAtTheLatestState(t *testing.T) {
	w := newWorld(t)
	forgetIssue := func(r lifecycle.Record) { check(t, w.store.Delete(t.Context(), w.name+"/issued/"+r.ID)) }
	for since, happen := range map[string]func(r lifecycle.Record){
		"paused again":            func(r lifecycle.Record) { w.pauseNow(w.goOn(r, "latest")) },
		"still running":           func(r lifecycle.Record) { w.goOn(r, "latest") },
		"running, with snapshots": func(r lifecycle.Record) { w.save(w.goOn(r, "latest"), "older") },
		"lost, with snapshots": func(r lifecycle.Record) {
			r = w.goOn(r, "unsaved")
			w.save(r, "latest")
			w.stopJob(r.JobID)
		},
		"resumed, and lost unsaved":                      func(r lifecycle.Record) { w.stopJob(w.goOn(w.pauseNow(w.goOn(r, "latest")), "unsaved").JobID) },
		"paused again by a release that notes no starts": func(r lifecycle.Record) { forgetIssue(w.pauseNow(w.goOn(r, "latest"))) },
		"lost by such a release, with snapshots": func(r lifecycle.Record) {
			r = w.goOn(r, "unsaved")
			w.save(r, "latest")
			w.stopJob(r.JobID)
			forgetIssue(r)
		},
	} {
		for _, backedUp := range []lifecycle.State{lifecycle.Running, lifecycle.Paused} {
			t.Logf("backed up as %q, and %s", backedUp, since)
			r := w.create("oldest")
			restore := w.backUp(r.ID)
			if r = w.pauseNow(r); backedUp == lifecycle.Paused {
				restore = w.backUp(r.ID)
			}
			happen(w.pauseNow(w.goOn(r, "old")))

			must(w.survivor().Pauser.Resume(t.Context(), quota.Unlimited(), restore(), 0))(t)
			w.wantRunning(r.ID, "latest")
			w.goOn(w.pauseNow(r), "new")
			w.wantRunning(r.ID, "new")
			w.wantNoGenerationTwice(r.ID)
		}
	}
}

func TestTheKeeperFollowsAVMThatIsAheadOfItsRecord(t *testing.T) {
	w := newWorld(t)
	r := w.paused("old")
	restore := w.backUp(r.ID)
	w.goOn(r, "latest")
	check(t, w.store.Delete(t.Context(), w.name+"/issued/"+r.ID))
	restore()

	k := newKeeper(w.replica(), nil)
	check(t, k.Sweeper.StopStaleCopies(t.Context(), must(k.Pools.Overview.Get(t.Context()))(t)))
	w.wantRunning(r.ID, "latest")
}

func TestAStartOnANodeThatNeverReturnsIsGivenUp(t *testing.T) {
	w := newWorld(t)
	r := w.paused("latest")
	check(t, w.repo.Markers.MarkIssued(t.Context(), r.ID, lifecycle.Issue{Generation: 3, NodeID: "0b0e5cbe-0000-4000-8000-000000000000"}))
	c := w.survivor()
	_, err := c.Pauser.Resume(t.Context(), quota.Unlimited(), r, 0)
	wantFault(t, err, fault.Unavailable, "0b0e5cbe")

	c.Nodes.Outlast = func(time.Duration) time.Duration { return 0 }
	if resumed := must(c.Pauser.Resume(t.Context(), quota.Unlimited(), r, 0))(t); resumed.Generation != 4 {
		t.Errorf("it runs as generation %d", resumed.Generation)
	}
	w.wantRunning(r.ID, "latest")
}

func TestARestoredDeadlineEndsNothing(t *testing.T) {
	w := newWorld(t)
	r := w.paused("old")
	move := func(m lifecycle.Move) {
		w.forge(w.replica(), r.ID, func(r *lifecycle.Record) { r.Move = m })
	}
	move(lifecycle.Move{From: "n1", Cause: lifecycle.CauseDrain, Deadline: time.Now().Add(-time.Hour)})
	restore := w.backUp(r.ID)
	move(lifecycle.Move{})
	w.pauseNow(w.goOn(r, "latest"))

	_ = w.replica().Pauser.FinishMove(t.Context(), restore()) // it may report the change
	must(w.replica().Pauser.Resume(t.Context(), quota.Unlimited(), r, 0))(t)
	w.wantRunning(r.ID, "latest")
}

func TestARestoredCrashDoesNotExpire(t *testing.T) {
	w := newWorld(t)
	r := w.paused("old")
	w.forge(w.replica(), r.ID, func(r *lifecycle.Record) { r.Pause.Code, r.Retention = lifecycle.Crashed, new(time.Duration) })
	restore := w.backUp(r.ID)
	w.pauseNow(w.goOn(r, "latest"))
	restore()

	k := newKeeper(w.replica(), nil)
	must(k.Records.Relists.Get(t.Context()))(t)
	check(t, k.Reaper.RemoveRecords(t.Context(), must(k.Pools.Overview.Get(t.Context()))(t), k.Records.All()))
	must(w.replica().Pauser.Resume(t.Context(), quota.Unlimited(), r, 0))(t)
	w.wantRunning(r.ID, "latest")
}

func TestARestoredSandboxThatHasEndedStaysEnded(t *testing.T) {
	w := newWorld(t)
	ctx := t.Context()
	r := w.pauseNow(w.goOn(w.paused("old"), "old"))
	w.save(r, "old")
	restore := w.backUp(r.ID)
	check(t, w.repo.Markers.MarkEnded(ctx, snapshot.Ending{Sandbox: r.ID, Code: lifecycle.Killed, Reason: lifecycle.KillUnreached.Reason}))

	_, err := w.replica().Pauser.Resume(ctx, quota.Unlimited(), restore(), 0)
	wantFault(t, err, fault.SandboxNotFound, r.ID)
	restore()
	var said string
	check(t, w.repair().UpdateRecords(ctx, func(_, done string) { said = done }))
	if said != "has ended, because "+lifecycle.KillUnreached.Reason {
		t.Errorf("the repair says %q", said)
	}
	w.forget(r.ID)
	wantFault(t, w.repair().Adopt(ctx, r.ID), fault.NotFound, "no orphan")

	must(w.repo.Collect(ctx, time.Now(), func(string) bool { return false }))(t)
	if left := must(w.repo.Markers.Trail(ctx, r.ID))(t); left.Issue.Generation != 0 || len(w.copies(r.ID)) > 0 {
		t.Errorf("it has left %+v and %+v", left, w.copies(r.ID))
	}
}

func (w *world) repair() *repair.Repair { return NewRepair(w.installation(), w.name) }

func (w *world) forget(id string) {
	must(server.root.Variables().Delete(records.Prefix+id, nomadcall.Write(w.Context(), w.name)))(w)
}

func TestRepairUpdatesOnlyTheRecordsThatAreBehind(t *testing.T) {
	w := newWorld(t)
	ctx := t.Context()
	w.create("running")
	w.paused("current")
	behind, resumed, collected := w.paused("old"), w.paused("old"), w.paused("old")
	restores := []func() lifecycle.Record{w.backUp(behind.ID), w.backUp(resumed.ID)}
	latest := w.pauseNow(w.goOn(behind, "latest")).Pause
	w.goOn(resumed, "latest")
	check(t, w.store.Delete(ctx, w.name+"/paused/"+collected.ID))
	for _, restore := range restores {
		restore()
	}

	var changed []string
	for range 2 {
		check(t, w.repair().UpdateRecords(ctx, func(id, _ string) { changed = append(changed, id) }))
	}
	if want := slices.Sorted(slices.Values([]string{behind.ID, resumed.ID, collected.ID})); !slices.Equal(changed, want) {
		t.Errorf("it changed %v, want %v", changed, want)
	}
	c := w.survivor()
	if now := must(c.Records.Reload(ctx, w.name, behind.ID))(t); now.Pause.Snapshot != latest.Snapshot {
		t.Errorf("the record stands at %s, want %s", now.Pause.Snapshot, latest.Snapshot)
	}
	must(c.Pauser.Settled(ctx, w.name, resumed.ID))(t)
	w.wantRunning(resumed.ID, "latest")
	_, err := c.Records.Reload(ctx, w.name, collected.ID)
	wantFault(t, err, fault.SandboxNotFound, collected.ID)
}

func TestARestoredKeyIsRevokedAgain(t *testing.T) {
	w := newWorld(t)
	ctx, c := t.Context(), w.replica()
	kept := must(auth.CreateKey(ctx, server.root, w.name, "kept"))(t)
	leaked, key, err := auth.IssueKey(ctx, server.root, w.name, auth.Key{})
	check(t, err)
	backup, _, err := server.root.Variables().Read(auth.KeysPrefix+hexid.Digest(leaked), nomadcall.Query(ctx, w.name))
	check(t, err)
	must(c.Keys.Table.Poll(ctx, 0))(t)
	w.background(c.Watch)

	check(t, auth.RevokeKeyByID(ctx, server.root, w.name, key.ID))
	eventually(t, "the store to hear of it", func() bool { return must(w.repo.Revoked(ctx))(t)(key.ID) })
	_, _, err = server.root.Variables().Update(backup, nomadcall.Write(ctx, w.name))
	check(t, err)

	must(w.repair().RevokeAgain(ctx))(t)
	if must(auth.KeyExists(ctx, server.root, w.name, leaked))(t) || !must(auth.KeyExists(ctx, server.root, w.name, kept))(t) {
		t.Errorf("the keys are %+v", must(auth.ListKeys(ctx, server.root, w.name))(t))
	}
}
