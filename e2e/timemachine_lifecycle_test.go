package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/api/client"
	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/e2e/stack"
)

func (r travelRig) awaitPause(id, reason string) {
	r.Helper()
	stack.Eventually(r, id+" to pause", func() error {
		if sandbox := r.get(id); sandbox.State != "paused" || !strings.Contains(sandbox.PauseReason, reason) {
			return fmt.Errorf("it is %s: %s", sandbox.State, sandbox.PauseReason)
		}
		return nil
	})
}

func (r travelRig) expireSoon(id string) {
	r.Helper()
	_, err := r.api.SetTimeout(r.ctx(), id, model.TimeoutRequest{TimeoutSeconds: 1})
	r.check(err)
}

func TestSandboxPausesAtEachTimeoutAndWakesOnRequest(t *testing.T) {
	t.Parallel()
	r := newTravelRig(t, stack.Shared(t))
	id := r.own(r.create(model.CreateRequest{Lifecycle: model.LifecycleRequest{PauseAtTimeout: new(true), WakeOnRequest: new(true)}}).ID)
	r.output(id, "sh", "-c", "echo kept > /dev/shm/note")
	r.expireSoon(id)
	r.awaitPause(id, "timeout")
	r.resume(id, 1)
	r.awaitPause(id, "timeout")

	if status := r.knock(id, id+"_wrong"); status != http.StatusUnauthorized || r.get(id).State != "paused" {
		t.Errorf("a wrong token gives %d, and leaves it %s", status, r.get(id).State)
	}
	if status := r.knock(id, r.token(id)); status != http.StatusOK {
		t.Errorf("its token gives %d", status)
	}
	if got := r.output(id, "cat", "/dev/shm/note"); got != "kept" {
		t.Errorf("the note reads %q", got)
	}

	r.pause(id)
	r.check(r.api.Destroy(r.ctx(), id))
	_, err := r.api.Resume(r.ctx(), id, model.ResumeRequest{})
	r.wantError(err, model.CodeSandboxNotFound, id)
}

func TestSandboxPausesEachTimeThatItIsIdle(t *testing.T) {
	t.Parallel()
	r := newTravelRig(t, stack.Shared(t).NewTenant(t))
	// The pool gives one setting, and the request the other.
	r.runPool("size=0", "pause_after_idle=5s")
	id := r.own(r.create(model.CreateRequest{Lifecycle: model.LifecycleRequest{WakeOnRequest: new(true)}}).ID)
	r.output(id, "sh", "-c", "echo kept > /dev/shm/note")
	r.awaitPause(id, "idle")
	if got := r.output(id, "cat", "/dev/shm/note"); got != "kept" {
		t.Errorf("the note reads %q", got)
	}
	r.awaitPause(id, "idle")
}

func TestSnapshotsGoOnWithoutTheAPIAndGoWithTheirSandbox(t *testing.T) {
	t.Parallel()
	// The node has room for two sandboxes.
	r := newTravelRig(t, stack.Start(t, stack.Options{Template: "slim", NodeMemoryMiB: 1200}))
	id := r.create(model.CreateRequest{Lifecycle: model.LifecycleRequest{PauseAtTimeout: new(true), SnapshotEverySeconds: new(5)}}).ID
	r.output(id, "sh", "-c", "head -c 1M /dev/urandom > named")
	named, err := r.api.Snapshot(r.ctx(), id, model.SnapshotRequest{Name: "named"})
	r.check(err)
	sum := r.output(id, "sh", "-c", "head -c 1M /dev/urandom > later; cksum named later")
	stored := func(folder, pattern string) int { return len(storedObjects(r.stack, folder, pattern)) }
	await := func(what string, done func() bool) {
		t.Helper()
		stack.Eventually(t, what, func() error {
			if !done() {
				return fmt.Errorf("the store has the snapshots %q", storedObjects(r.stack, "snapshots", "i*"))
			}
			return nil
		})
	}

	// Nothing but the node's own word says that this sandbox is paused, and not dead.
	_, err = r.api.SetTimeout(r.ctx(), id, model.TimeoutRequest{TimeoutSeconds: 8})
	r.check(err)
	carryOn := r.stack.Suspend(t, stack.API)
	stack.Eventually(t, "the allocation to end", func() error {
		allocs, _, err := r.stack.Nomad.Allocations().List(nil)
		if err == nil && allocs[0].ClientStatus != "complete" {
			err = errors.New("it is " + allocs[0].ClientStatus)
		}
		return err
	})
	carryOn()
	await("its job to end", func() bool { return len(r.slotJobs()) == 0 })
	paused, err := r.api.List(r.ctx(), model.ListSandboxesParams{State: "paused"})
	if r.check(err); len(paused) != 1 || paused[0].ID != id {
		t.Fatalf("paused are %+v", paused)
	}
	r.resume(id, 1800)
	if got := r.output(id, "cksum", "named", "later"); got != sum {
		t.Errorf("the files are %q, and were %q", got, sum)
	}
	await("a rolling snapshot after the resume", func() bool {
		history, err := r.api.History(r.ctx(), id)
		r.check(err)
		return slices.ContainsFunc(history.Snapshots, func(s model.Snapshot) bool { return s.Kind == "rolling" && s.CreatedAt.After(paused[0].PausedAt) })
	})

	forks := r.fork("named", 2)
	if child := r.started(forks[0]); forks[1].Error == nil || forks[1].Error.Code != "no_capacity" || len(r.listed(r.api)) != 2 {
		t.Errorf("with room for one, the forks are %s and %+v", child, forks[1])
	}

	r.destroyAll()
	await("all but the named snapshot to go", func() bool { return stored("snapshots", "i*") == 1 && stored("paused", "*") == 0 })
	again := r.create(model.CreateRequest{Snapshot: "named"}).ID
	if got, _, _ := strings.Cut(sum, "\n"); r.output(again, "sh", "-c", "cksum *") != got {
		t.Errorf("a sandbox from the named snapshot has %q, want %q", r.output(again, "sh", "-c", "cksum *"), got)
	}
	r.destroyAll()
	r.awaitNothingBut(0)
	packs := stored("packs", "*")
	r.check(r.api.DeleteSnapshot(r.ctx(), named.ID))
	await("its data to go", func() bool { return stored("snapshots", "i*") == 0 && stored("packs", "*") < packs })
	if _, err := r.api.GetSnapshot(r.ctx(), "named"); client.Code(err) != model.CodeSnapshotNotFound {
		t.Errorf("the deleted snapshot gives %v", err)
	}
}
