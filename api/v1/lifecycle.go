package v1

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/control/sandboxes"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

func (s *server) PauseSandbox(w http.ResponseWriter, r *http.Request, id model.ID) {
	if !readJSON(w, r, &struct{}{}) {
		return
	}
	sandbox, _, err := s.plane.Sandboxes.Pause(r.Context(), caller(r), id)
	reply(w, r, sandboxOf(sandbox), err)
}

func (s *server) ResumeSandbox(w http.ResponseWriter, r *http.Request, id model.ID) {
	var request model.ResumeRequest
	if !readJSON(w, r, &request) {
		return
	}
	timeout, err := optionalSeconds("timeout_seconds", request.TimeoutSeconds, 1)
	if err != nil {
		fail(w, r, err)
		return
	}
	resume := s.plane.Sandboxes.Resume
	if request.FromDisk {
		resume = s.plane.Sandboxes.ResumeFromDisk
	}
	resumed, err := resume(r.Context(), caller(r), id, *cmp.Or(timeout, new(time.Duration)))
	sandbox := sandboxOf(resumed.Sandbox)
	if resumed.Started {
		sandbox.Start = startOf(resumed.ColdReason)
	}
	reply(w, r, sandbox, err)
}

func (s *server) Fork(w http.ResponseWriter, r *http.Request) {
	request := model.ForkRequest{Count: 1, TimeoutSeconds: int(spec.DefaultTimeout / time.Second)}
	if !readJSON(w, r, &request) {
		return
	}
	timeout, timeoutErr := seconds("timeout_seconds", request.TimeoutSeconds, 1)
	lifecycle, lifecycleErr := lifecycleRequest(request.Lifecycle)
	if err := cmp.Or(checkFrom(request.From), inRange("count", request.Count, 1, spec.MaxForks), timeoutErr, lifecycleErr); err != nil {
		fail(w, r, err)
		return
	}
	forked, err := s.plane.Sandboxes.Fork(r.Context(), caller(r), sandboxes.ForkRequest{
		Source: request.From, Count: request.Count, Timeout: timeout, Metadata: request.Metadata, Lifecycle: lifecycle,
	})
	if err == nil && !slices.ContainsFunc(forked.Children, func(child sandboxes.Child) bool { return child.Err == nil }) {
		err = forked.Children[0].Err
	}
	if err != nil {
		fail(w, r, err)
		return
	}
	writeJSON(w, http.StatusOK, model.ForkList{Snapshot: forked.Snapshot.ID, Forks: convert(forked.Children, func(child sandboxes.Child) model.Fork {
		if child.Err != nil {
			return model.Fork{Error: errorOf(r, child.Err)}
		}
		sandbox := sandboxOf(child.Sandbox)
		sandbox.Start = startOf(child.ColdReason)
		return model.Fork{Sandbox: &sandbox, DroppedHeaders: child.DroppedHeaders}
	})})
}

func checkFrom(from string) error {
	if from == "" {
		return fault.New(fault.Invalid, `the field "from" must be a sandbox's id, or a snapshot's id or name`)
	}
	return nil
}

func optionalSeconds(name string, value *int, low int) (*time.Duration, error) {
	if value == nil {
		return nil, nil
	}
	duration, err := seconds(name, *value, low)
	return &duration, err
}

func lifecycleRequest(l model.LifecycleRequest) (spec.LifecycleRequest, error) {
	every, everyErr := optionalSeconds("snapshot_every_seconds", l.SnapshotEverySeconds, 0)
	idle, idleErr := optionalSeconds("pause_after_idle_seconds", l.PauseAfterIdleSeconds, 0)
	return spec.LifecycleRequest{
		SnapshotEvery: every, PauseAtTimeout: l.PauseAtTimeout, PauseAfterIdle: idle, WakeOnRequest: l.WakeOnRequest,
	}, cmp.Or(everyErr, idleErr)
}

func lifecycleOf(l spec.Lifecycle) model.Lifecycle {
	return model.Lifecycle{
		SnapshotEverySeconds:  int(l.SnapshotEvery / time.Second),
		PauseAtTimeout:        l.PauseAtTimeout,
		PauseAfterIdleSeconds: int(l.PauseAfterIdle / time.Second),
		WakeOnRequest:         l.WakeOnRequest,
	}
}
