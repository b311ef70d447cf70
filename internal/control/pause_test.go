package control

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/claim"
	"github.com/yurt-sandbox/yurt/internal/control/quota"
	"github.com/yurt-sandbox/yurt/internal/control/records"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/hexid"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

func (w *world) paused(state string) lifecycle.Record {
	r, _, err := w.replica().Pauser.Pause(w.Context(), w.create(state))
	check(w, err)
	return r
}

// earlier returns a snapshot of the sandbox that holds state.
func (w *world) earlier(r lifecycle.Record, state string) snapshot.Info {
	info := snapshot.Info{ID: r.ID + "-" + hexid.Random(4), Time: time.Now().UTC()}
	w.set(info.ID, state)
	return info
}

// eachMishap runs an operation once for every way in which each of its writes can go wrong.
func eachMishap(t *testing.T, leastWrites int, try func(line *wire)) {
	for write := 1; ; write++ {
		for _, m := range []mishap{{write, false, false}, {write, true, false}, {write, false, true}, {write, true, true}} {
			t.Logf("%+v", m)
			line := &wire{mishap: m}
			if try(line); !line.struck() {
				if write <= leastWrites {
					t.Errorf("there were only %d writes", write-1)
				}
				return
			}
		}
	}
}

func TestPauseSurvivesAFaultAtEachWrite(t *testing.T) {
	w := newWorld(t)
	eachMishap(t, 1, func(line *wire) {
		r := w.create("work")
		if _, changed, err := w.replicaOn(line).Pauser.Pause(t.Context(), r); err != nil || !changed {
			t.Fatalf("Pause = %v, %v, though the node has saved it", changed, err)
		}
		must(w.survivor().Pauser.Resume(t.Context(), quota.Unlimited(), r, 0))(t)
		w.wantRunning(r.ID, "work")
	})
}

func TestResumeSurvivesAFaultAtEachWrite(t *testing.T) {
	w := newWorld(t)
	eachMishap(t, 3, func(line *wire) {
		r, state := w.paused("work"), "work"
		_, err := w.replicaOn(line).Pauser.Resume(t.Context(), quota.Unlimited(), r, 0)
		if runs := len(w.copies(r.ID)) > 0; runs {
			state = "more work" // which a second start from the snapshot would lose
			w.set(r.ID, state)
			if err != nil && !line.fatal {
				t.Errorf("it runs, though Resume gave %v", err)
			}
		} else if err == nil {
			t.Error("Resume succeeded without a VM")
		}
		must(w.survivor().Pauser.Resume(t.Context(), quota.Unlimited(), r, 0))(t)
		w.wantRunning(r.ID, state)
	})
}

func TestRewindSurvivesAFaultAtEachWrite(t *testing.T) {
	w := newWorld(t)
	eachMishap(t, 4, func(line *wire) {
		r := w.create("now")
		rewound, err := w.replicaOn(line).Pauser.Rewind(t.Context(), quota.Unlimited(), r, w.earlier(r, "then"))
		must(w.survivor().Pauser.Resume(t.Context(), quota.Unlimited(), r, 0))(t)
		if err == nil {
			w.wantRunning(r.ID, "then")
			must(w.replica().Pauser.Rewind(t.Context(), quota.Unlimited(), r, snapshot.Info{ID: rewound.Undo}))(t)
		} else if pause, found, _ := w.repo.Markers.Paused(t.Context(), r.ID); found && line.fatal {
			w.wantRunning(r.ID, "now", "then")
			must(w.replica().Pauser.Rewind(t.Context(), quota.Unlimited(), r, snapshot.Info{ID: pause.Snapshot}))(t)
		}
		w.wantRunning(r.ID, "now")
	})
}

func TestKillOfAPausedSandboxIsFinalOnceItSucceeds(t *testing.T) {
	w := newWorld(t)
	eachMishap(t, 1, func(line *wire) {
		r := w.paused("work")
		killed := w.replicaOn(line).Sandboxes.Kill(t.Context(), r)
		if _, err := w.survivor().Pauser.Resume(t.Context(), quota.Unlimited(), r, 0); killed == nil || line.lands {
			wantFault(t, err, fault.SandboxNotFound, r.ID)
		} else {
			w.wantRunning(r.ID, "work")
		}
	})
}

func TestKillDuringAResumeLeavesNoVM(t *testing.T) {
	w := newWorld(t)
	for at := 1; at <= 3; at++ {
		r := w.paused("work")
		c := w.replicaOn(&wire{before: func(write int) {
			if write == at {
				check(t, w.replica().Sandboxes.Kill(t.Context(), r))
			}
		}})
		_, err := c.Pauser.Resume(t.Context(), quota.Unlimited(), r, 0)
		if wantFault(t, err, fault.SandboxNotFound, r.ID); len(w.copies(r.ID)) != 0 {
			t.Errorf("killed before write %d, it still runs", at)
		}
	}
}

func TestRacingResumesStartOneVM(t *testing.T) {
	w := newWorld(t)
	r, replicas := w.create("work"), []*Plane{w.replica(), w.replica()}
	for round := 1; round <= 5; round++ {
		w.pauseUnasked(r.ID)
		var started atomic.Int32
		var racers sync.WaitGroup
		for i := range 6 {
			racers.Go(func() {
				resumed, err := replicas[i%2].Pauser.Resume(t.Context(), quota.Unlimited(), r, 0)
				if err != nil || resumed.Generation != round {
					t.Errorf("Resume gave generation %d, %v", resumed.Generation, err)
				} else if resumed.Started {
					started.Add(1)
				}
			})
		}
		racers.Wait()
		if w.wantRunning(r.ID, "work"); started.Load() != 1 || len(w.claims) != 1+round {
			t.Fatalf("%d resumes say that they started it, after %d claims in %d rounds", started.Load(), len(w.claims), round)
		}
	}
}

func TestStalledReplicaGivesWayToItsSuccessor(t *testing.T) {
	w := newWorld(t)
	for at := 2; at <= 3; at++ {
		r := w.paused("work")
		stalled := w.replicaOn(&wire{before: func(write int) {
			if write == at {
				must(w.survivor().Pauser.Resume(t.Context(), quota.Unlimited(), r, 0))(t)
				w.set(r.ID, "more work")
			}
		}})
		must(stalled.Pauser.Resume(t.Context(), quota.Unlimited(), r, 0))(t)
		w.wantRunning(r.ID, "more work")
	}
}

func TestClaimWhoseReplyIsLostIsNotRepeatedElsewhere(t *testing.T) {
	w := newWorld(t)
	r := w.paused("work")
	w.loseReply = true
	must(w.replica().Pauser.Resume(t.Context(), quota.Unlimited(), r, 0))(t)
	if w.wantRunning(r.ID, "work"); len(w.claims) != 2 {
		t.Errorf("the claims were %+v", w.claims)
	}
}

func TestFailedResumeLeavesItPaused(t *testing.T) {
	w := newWorld(t)
	r := w.paused("work")
	w.refuse = func(nodeapi.Origin) error { return fault.New(fault.KeyRevoked, "revoked") }
	_, err := w.replica().Pauser.Resume(t.Context(), quota.Unlimited(), r, 0)
	wantFault(t, err, fault.KeyRevoked, "revoked")
	if now := must(w.replica().Records.Reload(t.Context(), w.name, r.ID))(t); now.State() != lifecycle.Paused || now.Pause != r.Pause || now.Starting() {
		t.Errorf("the record is %s", encode(now))
	}
	w.refuse = nil
	must(w.replica().Pauser.Resume(t.Context(), quota.Unlimited(), r, 0))(t)
	w.wantRunning(r.ID, "work")
}

func TestRewindKeepsTheDeadlineAndThePolicy(t *testing.T) {
	w := newWorld(t)
	r := w.create("now")
	r.Timeout = time.Minute
	w.forge(w.replica(), r.ID, func(stored *lifecycle.Record) { *stored = r })
	deadline, target := w.copies(r.ID)[0].Deadline, w.earlier(r, "then")
	rewound := must(w.replica().Pauser.Rewind(t.Context(), quota.Unlimited(), r, target))(t)
	w.wantRunning(r.ID, "then")
	if from := w.claims[1].From; from.Left != rewound.Undo || rewound.Deadline.Sub(deadline).Abs() > time.Minute {
		t.Errorf("the claim was from %+v, and the deadline moved from %s to %s", from, deadline, rewound.Deadline)
	}
	if jumps := rewound.Record.Rewinds; len(jumps) != 1 || !jumps[0].To.Equal(target.Time) {
		t.Errorf("the record's rewinds are %+v", jumps)
	}
}

func TestFailedRewindLeavesTheSandboxWhereItWas(t *testing.T) {
	w := newWorld(t)
	c, r := w.replica(), w.create("now")
	_, err := c.Pauser.Rewind(t.Context(), quota.Unlimited(), r, snapshot.Info{ID: "missing"})
	if wantFault(t, err, fault.SnapshotDamaged, "missing"); len(w.claims) != 1 {
		t.Error("an unreadable target cost the sandbox its VM")
	}

	target := w.earlier(r, "then")
	w.refuse = func(from nodeapi.Origin) error {
		if from.Snapshot == target.ID {
			return fault.New(fault.SnapshotDamaged, "no good")
		}
		return nil
	}
	_, err = c.Pauser.Rewind(t.Context(), quota.Unlimited(), r, target)
	wantFault(t, err, fault.SnapshotDamaged, "runs on where it was: no good")
	w.wantRunning(r.ID, "now")

	w.pauseUnasked(r.ID)
	_, err = c.Pauser.Rewind(t.Context(), quota.Unlimited(), r, target)
	wantFault(t, err, fault.SnapshotDamaged, "no good")
	if now, live, err := c.Tracker.Describe(t.Context(), r); err != nil || live != nil || len(now.Rewinds) != 0 {
		t.Errorf("a paused sandbox became %s, %+v, %v", encode(now), live, err)
	}
}

func TestPauseIsRefusedWithoutAStoreOrAPool(t *testing.T) {
	w := newWorld(t)
	c, r := w.replica(), w.create("work")
	_, _, err := c.Pauser.Pause(t.Context(), lifecycle.Record{ID: r.ID, Tenant: w.name, JobID: "mine"})
	wantFault(t, err, fault.Conflict, `belongs to job "mine"`)
	c.Pauser.Store = nil
	_, _, err = c.Pauser.Pause(t.Context(), r)
	wantFault(t, err, fault.Unsupported, "--store")
}

func TestResumeOfASandboxThatItsNodeStillShowsStartsIt(t *testing.T) {
	w := newWorld(t)
	r := w.create("work")
	pausing := w.copies(r.ID)[0]
	pausing.State = nodeapi.Pausing
	w.pauseUnasked(r.ID)
	w.vms = append(w.vms, pausing) // the node has stored its mark, and not yet let go
	if listed := must(w.replica().Tracker.Select(t.Context(), w.name, records.Selection{}))(t); listed[0].State() != lifecycle.Paused || must(w.look(r.ID))(t).State() != lifecycle.Paused {
		t.Errorf("it passes for running: %s", encode(listed))
	}
	if !must(w.replica().Pauser.Resume(t.Context(), quota.Unlimited(), r, 0))(t).Started {
		t.Error("Resume took it for running")
	}
}

func TestAPauseAtAnotherSandboxsSnapshotIsNotResumed(t *testing.T) {
	w := newWorld(t)
	c := w.replica()
	r := must(w.createAs(c, admin, claim.Order{}))(t)
	w.mu.Lock()
	w.vms = nil
	w.mu.Unlock()
	forged := lifecycle.Pause{Generation: r.Generation, Snapshot: "i" + hexid.Random(10) + "-0123abcd", Time: time.Now().UTC(), Code: lifecycle.Requested}
	check(t, w.repo.Markers.MarkPaused(t.Context(), r.ID, forged))
	if wantFault(t, w.resumeAs(c, r), fault.SnapshotDamaged, "not its snapshot"); len(w.vms) > 0 {
		t.Error("a VM was started")
	}
}

func TestOnlyAResumeStartsASandboxThatHasNoMemory(t *testing.T) {
	w := newWorld(t)
	c := w.replica()
	r, changed, err := c.Pauser.PauseDiskOnly(t.Context(), w.create("work"))
	if err != nil || !changed || !r.Pause.DiskOnly {
		t.Fatalf("PauseDiskOnly = %+v, %t, %v", r.Pause, changed, err)
	}
	_, err = c.Pauser.Wake(t.Context(), quota.Unlimited(), r, 0)
	wantFault(t, err, fault.SandboxPaused, "without its memory")
	must(c.Pauser.Resume(t.Context(), quota.Unlimited(), r, 0))(t)
	w.wantRunning(r.ID, "work")
}

func TestDiskOnlyPauseDoesNotSettleForThePauseOfAMove(t *testing.T) {
	w := newWorld(t)
	c, r := w.replica(), w.paused("work")
	if now, changed, err := c.Pauser.PauseDiskOnly(t.Context(), r); err != nil || changed || now.Pause.DiskOnly {
		t.Errorf("for one that its user has paused, PauseDiskOnly = %+v, %t, %v", now.Pause, changed, err)
	}
	w.forge(c, r.ID, func(r *lifecycle.Record) { r.Move = lifecycle.Move{From: "n1", Cause: lifecycle.CauseDrain} })
	if now, changed, err := c.Pauser.PauseDiskOnly(t.Context(), r); err != nil || !changed || !now.Pause.DiskOnly || now.Moving() {
		t.Errorf("for one that is moving, PauseDiskOnly = %s, %t, %v", encode(now), changed, err)
	}
}
