package catalog

import (
	"slices"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

func (w *world) vmOf(id string) int {
	return slices.IndexFunc(w.vms, func(h hosted) bool { return h.ID == id })
}

// die does what a node does when a VM ends by itself.
func (w *world) die(id string, why lifecycle.Reason, at time.Time) {
	pause := w.pauseUnasked(id)
	pause.Code, pause.Time = why, at
	check(w, w.shelf.MarkPaused(w.Context(), id, pause))
}

func (w *world) wantEnded(id string, why lifecycle.Reason) {
	w.Helper()
	if ending, found, err := w.shelf.Ended(w.Context(), id); ending.Code != why || found != (why != "") {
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
	_ = k.round(t.Context())
	w.store.down.Store(false)
	w.wantEnded(timedOut.ID, "")

	check(t, k.round(t.Context()))
	w.wantEnded(timedOut.ID, lifecycle.Timeout)
	w.wantEnded(unsaved.ID, lifecycle.Lost)
	w.wantEnded(saved.ID, "")
	if now := must(w.look(saved.ID))(t); now.State != Paused || now.Pause.Snapshot != last || now.Moving() || now.KeptUntil().IsZero() {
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
	_, err := w.replica().Wake(t.Context(), recent, 0)
	wantFault(t, err, fault.SandboxPaused, "yurt resume")

	k := w.keeper(nil)
	for range 2 {
		check(t, k.round(t.Context()))
	}
	w.wantEnded(old.ID, lifecycle.Expired)
	must(w.replica().Wake(t.Context(), paused, 0))(t)
	if resumed := must(w.replica().Resume(t.Context(), recent, 0))(t); !resumed.Record.KeptUntil().IsZero() {
		t.Errorf("once resumed, it is kept until %s", resumed.Record.KeptUntil())
	}
	w.wantRunning(recent.ID, "work")
}

func TestLostSandboxThatHasPausedIsNotWrittenOff(t *testing.T) {
	w := newWorld(t)
	paused, silent := w.create("work"), w.create("work")
	w.pauseUnasked(paused.ID)
	k := w.watcher(0)
	for _, r := range []Record{paused, silent} {
		r.Doubt = Doubt{Since: time.Now().UTC().Add(-lostFor - time.Minute), Lost: true}
		check(t, k.Update(t.Context(), w.name, r.ID, func(stored *Record) { stored.Doubt = r.Doubt }))
		check(t, k.attend(t.Context(), &survey{}, r))
	}
	must(w.replica().Resume(t.Context(), paused, 0))(t)
	w.wantRunning(paused.ID, "work")
	_, err := k.Reload(t.Context(), w.name, silent.ID)
	wantFault(t, err, fault.SandboxNotFound, "node_down")
}

func TestKeeperRestartsOnlyWhatNobodyMeantToStop(t *testing.T) {
	now := time.Now()
	looping := slices.Repeat([]time.Time{now}, lifecycle.MaxReboots)
	for name, c := range map[string]struct {
		Record
		pause snapshot.Paused
		state State
		cause Cause
		why   lifecycle.Reason
	}{
		"a preemption":       {Record{}, snapshot.Paused{Code: lifecycle.Preempted, Stopped: now}, Paused, Stopped, lifecycle.Preempted},
		"a stopped job":      {Record{}, snapshot.Paused{Code: lifecycle.JobStopped, Stopped: now}, Ended, "", lifecycle.JobStopped},
		"a reboot":           {Record{}, snapshot.Paused{Code: lifecycle.Rebooted, Time: now}, Paused, Rebooted, lifecycle.Rebooted},
		"a boot loop":        {Record{Reboots: looping}, snapshot.Paused{Code: lifecycle.Rebooted, Time: now}, Paused, "", lifecycle.Crashed},
		"a drain":            {Record{Move: Move{From: "n1", Cause: Drained}}, snapshot.Paused{Code: lifecycle.Requested}, Paused, Drained, lifecycle.Drained},
		"a crash in a drain": {Record{Move: Move{From: "n1", Cause: Drained}}, snapshot.Paused{Code: lifecycle.Crashed}, Paused, "", lifecycle.Crashed},
		"a build's crash":    {Record{Building: "build"}, snapshot.Paused{Code: lifecycle.Crashed}, Ended, "", lifecycle.Crashed},
	} {
		c.NodeID = "n1"
		if c.standAt(c.pause); c.State != c.state || c.Move.Cause != c.cause || c.Pause.Code != c.why {
			t.Errorf("after %s the record is %s", name, encode(c.Record))
		}
	}
}

func TestOnlyEvidenceOfAStoppedJobEndsASandbox(t *testing.T) {
	w := newWorld(t)
	c := w.replica()
	for name, test := range map[string]struct {
		befall func(job jobID)
		ends   bool
	}{
		"nothing":         {func(jobID) {}, false},
		"a restore":       {nil, false},
		"yurt's tidying":  {func(job jobID) { check(t, c.purge(t.Context(), job)) }, false},
		"job stop -purge": {func(job jobID) { check(t, c.deregister(t.Context(), job)) }, true},
		"job stop": {func(job jobID) {
			_, _, err := c.nomad.Jobs().Deregister(job.name, false, write(t.Context(), w.name))
			check(t, err)
		}, true},
	} {
		r := w.create("work")
		if test.befall != nil { // otherwise Nomad has never heard of its job
			job, _, err := c.makeSlot(t.Context(), w.pool, "")
			check(t, err)
			r.JobID = job.name
			check(t, c.Update(t.Context(), w.name, r.ID, func(stored *Record) { stored.JobID = job.name }))
			test.befall(job)
		}
		pause := w.pauseUnasked(r.ID)
		pause.Code, pause.Stopped = lifecycle.Stopped, time.Now()
		if now, _ := c.notePause(t.Context(), r, pause); (now.State == Ended) != test.ends || (!test.ends && !now.InTransit()) {
			t.Errorf("after %s the record is %s", name, encode(now))
		}
	}
}

func TestFailureOfNomadIsNoSilentNode(t *testing.T) {
	if unreachable(nomadFailure(errDown, "write")) || !unreachable(errNoReply) {
		t.Error("the two are not told apart")
	}
}

func TestStartFailureKeepsItsCodeThroughNomad(t *testing.T) {
	for code, want := range map[fault.Code]fault.Code{fault.TemplateNotFound: fault.TemplateNotFound, fault.Internal: fault.StartFailed} {
		event := "rpc error: code = Unknown desc = " + fault.Tagged(fault.New(code, `unknown template "nope"`)).Error()
		wantFault(t, startFailed(&pool{}, tidy(event)), want, `unknown template "nope"`)
	}
}
