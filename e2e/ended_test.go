package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/e2e/stack"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
)

// awaitEnded waits until the history has the sandbox, and checks why it ended.
func (r travelRig) awaitEnded(id, code string) (sandbox model.Sandbox) {
	r.Helper()
	stack.Eventually(r, id+" to end", func() error {
		ended, err := r.api.List(r.ctx(), model.ListSandboxesParams{State: model.StateEnded})
		if i := slices.IndexFunc(ended, func(s model.Sandbox) bool { return s.ID == id }); i >= 0 {
			sandbox = ended[i]
		} else if err == nil {
			return fmt.Errorf("the history is %+v", ended)
		}
		return err
	})
	if sandbox.ReasonCode != code {
		r.Errorf("%s ended as %s (%s), want %s", id, sandbox.ReasonCode, sandbox.EndReason, code)
	}
	return sandbox
}

// awaitKinds waits until a sandbox's snapshots are of those kinds, newest first.
func (r travelRig) awaitKinds(id string, want ...string) (snapshots []model.Snapshot) {
	r.Helper()
	stack.Eventually(r, "the snapshots of "+id, func() (err error) {
		snapshots, err = r.api.Snapshots(r.ctx(), model.ListSnapshotsParams{Sandbox: id})
		var kinds []string
		for _, s := range snapshots {
			kinds = append(kinds, s.Kind)
		}
		if err == nil && !slices.Equal(kinds, want) {
			return fmt.Errorf("they are %q, want %q", kinds, want)
		}
		return err
	})
	return snapshots
}

func TestAnEndKeepsWhatWasAskedFor(t *testing.T) {
	t.Parallel()
	r := newTravelRig(t, stack.Shared(t).NewTenant(t))
	r.runPool("size=0")
	id := r.own(r.create(model.CreateRequest{Metadata: map[string]string{"task": "nightly"}}).ID)
	r.output(id, "sh", "-c", "echo work >note; tail /dev/zero; true")
	r.stack.Must(t, "yurt", "snapshot", id)
	r.stack.Must(t, "yurt", "exec", "--checkpoint", id, "--", "true")

	t.Log("A fork that meets a pause waits for it.")
	pausing := make(chan error, 1)
	go func() { _, err := r.api.Pause(t.Context(), id); pausing <- err }()
	n := poolRigOn(t, r.stack).node
	for live, err := n.Get(t.Context(), id); err == nil && live.State == nodeapi.Running && len(pausing) == 0; {
		live, err = n.Get(t.Context(), id)
	}
	fork := r.own(r.started(r.fork(id, 1)[0]))
	r.check(<-pausing)
	r.check(r.api.Destroy(r.ctx(), fork)) // or its hold would keep the pause's snapshot
	r.resume(id, 1)

	ended := r.awaitEnded(id, "timeout")
	if wantAWeekFromNow(t, "what it left", ended.KeptUntil); ended.Metadata["task"] != "nightly" || ended.KeyID == "" {
		t.Errorf("the history has %+v", ended)
	}
	left := r.awaitKinds(id, "checkpoint", "manual")
	wantAWeekFromNow(t, "a snapshot", left[1].KeptUntil)
	if events := r.wantEvents(id, "created", "paused", "resumed", "ended"); events[1].ReasonCode != "requested" || events[3].ReasonCode != "timeout" {
		t.Errorf("the events are %+v", events)
	}
	_, err := r.api.Get(r.ctx(), id)
	r.wantError(err, model.CodeSandboxNotFound, "because it reached its timeout")
	r.awaitLog("Killed process", "--ended", id)
	if list := r.stack.Must(t, "yurt", "list", "--state", "ended"); !strings.Contains(list, "task=nightly") {
		t.Errorf("yurt list printed:\n%s", list)
	}
	heir := r.own(r.started(r.fork(left[1].ID, 1)[0]))
	r.wantOutput(heir, "cat note", "work")

	t.Log("A stopped job ends its sandbox in the same way.")
	r.stack.Must(t, "yurt", "snapshot", heir)
	r.stack.Must(t, "nomad", "job", "stop", "-detach", "-purge", r.get(heir).JobID)
	r.awaitEnded(heir, "job_stopped")
	r.awaitKinds(heir, "manual")

	t.Log("A kill deletes at once, also what an end has spared.")
	r.stack.Must(t, "yurt", "kill", id, heir)
	r.awaitKinds(id)
	r.awaitKinds(heir)
	r.awaitEnded(fork, "killed")
	r.wantError(r.api.Destroy(r.ctx(), id), model.CodeSandboxNotFound, "timeout")

	t.Log("With no retention, a crash ends it.")
	r.runPool("size=0", "retention=0")
	id = r.own(r.create(model.CreateRequest{}).ID)
	killVMM(t, r.stack.Nodes[0], id)
	r.awaitEnded(id, "expired")
	r.awaitKinds(id)
}
