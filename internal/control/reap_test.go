package control

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/leader"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/pool"
	"github.com/yurt-sandbox/yurt/internal/control/quota"
	"github.com/yurt-sandbox/yurt/internal/control/recovery"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
)

func (w *world) vmOf(id string) int {
	return slices.IndexFunc(w.vms, func(h cluster.VM) bool { return h.ID == id })
}

// die does what a node does when a VM ends by itself.
func (w *world) die(id string, why lifecycle.Reason, at time.Time) {
	pause := w.pauseUnasked(id)
	pause.Code, pause.Time = why, at
	check(w, w.repo.Markers.MarkPaused(w.Context(), id, pause))
}

func (w *world) wantEnded(id string, why lifecycle.Reason) {
	w.Helper()
	if ending, found, err := w.repo.Markers.Ended(w.Context(), id); ending.Code != why || found != (why != "") {
		w.Errorf("the store's ending is %+v, %v; want %q", ending, err, why)
	}
}

func TestSandboxThatSeemsGoneKeepsWhatWasSaved(t *testing.T) {
	w := newWorld(t)
	saved, last := w.rolling(2)
	unsaved, timedOut := w.create("work"), w.create("work")
	w.end(w.vmOf(timedOut.ID), lifecycle.Timeout)
	w.vms = nil
	k := w.keeper(nil)

	// While the store or the node cannot say, nothing ends.
	w.store.down.Store(true)
	_ = k.Round(t.Context())
	w.store.down.Store(false)
	w.wantEnded(timedOut.ID, "")

	check(t, k.Round(t.Context()))
	w.wantEnded(timedOut.ID, lifecycle.Timeout)
	w.wantEnded(unsaved.ID, lifecycle.Lost)
	w.wantEnded(saved.ID, "")
	if now := must(w.look(saved.ID))(t); now.State() != lifecycle.Paused || now.Pause.Snapshot != last || now.Moving() || now.KeptUntil().IsZero() {
		t.Errorf("the record is %s", encode(now))
	}
}

func TestCrashedSandboxStaysForItsRetentionAndIgnoresTraffic(t *testing.T) {
	w := newWorld(t)
	recent, old, paused := w.create("work"), w.create("work"), w.create("work")
	w.die(recent.ID, lifecycle.Crashed, time.Now().Add(time.Minute-lifecycle.DefaultRetention))
	w.die(old.ID, lifecycle.Crashed, time.Now().Add(-lifecycle.DefaultRetention))
	w.die(paused.ID, lifecycle.Idle, time.Now().AddDate(-1, 0, 0))
	// Nothing has told the record of the crash yet.
	_, err := w.replica().Pauser.Wake(t.Context(), quota.Unlimited(), recent, 0)
	wantFault(t, err, fault.SandboxPaused, "yurt resume")

	k := w.keeper(nil)
	for range 2 {
		check(t, k.Round(t.Context()))
	}
	w.wantEnded(old.ID, lifecycle.Expired)
	must(w.replica().Pauser.Wake(t.Context(), quota.Unlimited(), paused, 0))(t)
	if resumed := must(w.replica().Pauser.Resume(t.Context(), quota.Unlimited(), recent, 0))(t); !resumed.Record.KeptUntil().IsZero() {
		t.Errorf("once resumed, it is kept until %s", resumed.Record.KeptUntil())
	}
	w.wantRunning(recent.ID, "work")
}

func TestLostSandboxThatHasPausedIsNotWrittenOff(t *testing.T) {
	w := newWorld(t)
	paused, silent := w.create("work"), w.create("work")
	w.pauseUnasked(paused.ID)
	k := w.watcher(0)
	for _, r := range []lifecycle.Record{paused, silent} {
		r.Suspicion = lifecycle.Suspicion{Since: time.Now().UTC().Add(-recovery.LostFor - time.Minute), Lost: true}
		w.forge(k.Plane, r.ID, func(stored *lifecycle.Record) { stored.Suspicion = r.Suspicion })
		check(t, k.Recovery.Step(t.Context(), &pool.Overview{}, r))
	}
	must(w.replica().Pauser.Resume(t.Context(), quota.Unlimited(), paused, 0))(t)
	w.wantRunning(paused.ID, "work")
	_, err := k.Records.Reload(t.Context(), w.name, silent.ID)
	wantFault(t, err, fault.SandboxNotFound, "node_down")
}

func TestOnlyEvidenceOfAStoppedJobEndsASandbox(t *testing.T) {
	w := newWorld(t)
	c := w.replica()
	for name, test := range map[string]struct {
		befall func(job cluster.JobID)
		ends   bool
	}{
		"nothing":         {func(cluster.JobID) {}, false},
		"a restore":       {nil, false},
		"yurt's clean-up": {func(job cluster.JobID) { check(t, c.Pools.Purge(t.Context(), job)) }, false},
		"yurt's clean-up of a job that is in use": {func(job cluster.JobID) { check(t, c.Jobs.CleanUp(t.Context(), job)) }, false},
		"job stop -purge":                         {func(job cluster.JobID) { check(t, c.Jobs.Deregister(t.Context(), job)) }, true},
		"job stop": {func(job cluster.JobID) {
			_, _, err := c.Nomad.Jobs().Deregister(job.Name, false, nomadcall.Write(t.Context(), w.name))
			check(t, err)
		}, true},
	} {
		r := w.create("work")
		if test.befall != nil { // otherwise Nomad has never heard of its job
			job, _, err := c.Pools.MakeSlot(t.Context(), w.pool, "")
			check(t, err)
			r.JobID = job.Name
			check(t, c.Records.Update(t.Context(), w.name, r.ID, func(stored *lifecycle.Record) { stored.JobID = job.Name }))
			test.befall(job)
		}
		pause := w.pauseUnasked(r.ID)
		pause.Code, pause.Stopped = lifecycle.Stopped, time.Now()
		if now, _ := c.Tracker.NotePause(t.Context(), r, pause); (now.State() == lifecycle.Ended) != test.ends || (!test.ends && !now.InTransit()) {
			t.Errorf("after %s the record is %s", name, encode(now))
		}
	}
}

func TestFailureOfNomadIsNoSilentNode(t *testing.T) {
	if cluster.Unreachable(nomadcall.Failure(errDown, "write")) || !cluster.Unreachable(errNoReply) {
		t.Error("the two are not told apart")
	}
}

func TestStartFailureKeepsItsCodeThroughNomad(t *testing.T) {
	for code, want := range map[fault.Code]fault.Code{fault.TemplateNotFound: fault.TemplateNotFound, fault.Internal: fault.StartFailed} {
		event := "rpc error: code = Unknown desc = " + fault.Tagged(fault.New(code, `unknown template "nope"`)).Error()
		wantFault(t, pool.StartFailed(&pool.Pool{}, cluster.Tidy(event)), want, `unknown template "nope"`)
	}
}

func TestKeeperLeavesCompletedJobsToNomadUntilTheyPileUp(t *testing.T) {
	w := newWorld(t)
	line, purged := new(wire), 0
	k := newKeeper(w.replicaOn(line), nil)
	line.stopJob = func(id string) { purged += strings.Count(id, "completed") }
	jobs := k.Pools.Current.Cached()
	k.Pools.Current.Fetch = func(*nomad.QueryOptions, pool.Set) (pool.Set, uint64, error) { return jobs, 1, nil }
	for _, excess := range []int{0, 3} {
		for len(jobs.Completed) < len(jobs.Slots)+leader.SpareCompleted+excess {
			jobs.Completed = append(jobs.Completed, cluster.JobID{Tenant: w.name, Name: fmt.Sprint("completed", len(jobs.Completed))})
		}
		if check(t, k.Round(t.Context())); purged != excess {
			t.Errorf("of %d completed jobs, %d were purged", len(jobs.Completed), purged)
		}
	}
}
