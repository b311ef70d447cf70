package v1

import (
	"cmp"
	"slices"
	"time"

	"github.com/yurt-sandbox/yurt/api/internal/rest"
	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/control/sandboxes"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

func (a sandboxAPI) pause(c call, _ struct{}) error {
	sandbox, _, err := a.sandboxes.Pause(c.Context(), c.caller, c.id())
	return c.reply(sandboxOf(sandbox), err)
}

func (a sandboxAPI) resume(c call, request model.ResumeRequest) (err error) {
	var timeout time.Duration // the one that the sandbox was created with
	if request.TimeoutSeconds != nil {
		if timeout, err = seconds("timeout_seconds", *request.TimeoutSeconds, 1); err != nil {
			return err
		}
	}
	resume := a.sandboxes.Resume
	if request.FromDisk {
		resume = a.sandboxes.ResumeFromDisk
	}
	resumed, err := resume(c.Context(), c.caller, c.id(), timeout)
	sandbox := sandboxOf(resumed.Sandbox)
	if resumed.Started {
		sandbox.Start = startOf(resumed.ColdReason)
	}
	return c.reply(sandbox, err)
}

func (a sandboxAPI) fork(c call) error {
	request := model.ForkRequest{Count: 1, TimeoutSeconds: int(spec.DefaultTimeout / time.Second)}
	if err := c.decode(&request); err != nil {
		return err
	}
	timeout, timeoutErr := seconds("timeout_seconds", request.TimeoutSeconds, 1)
	lifecycle, lifecycleErr := lifecycleRequest(request.Lifecycle)
	if err := cmp.Or(checkFrom(request.From), inRange("count", request.Count, 1, spec.MaxForks), timeoutErr, lifecycleErr); err != nil {
		return err
	}
	forked, err := a.sandboxes.Fork(c.Context(), c.caller, sandboxes.ForkRequest{
		Source: request.From, Count: request.Count, Timeout: timeout, Metadata: request.Metadata, Lifecycle: lifecycle,
	})
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(forked.Children, func(child sandboxes.Child) bool { return child.Err == nil }) {
		return forked.Children[0].Err
	}
	return c.reply(model.ForkList{Snapshot: forked.Snapshot.ID, Forks: rest.Map(forked.Children, func(child sandboxes.Child) model.Fork {
		if child.Err != nil {
			return model.Fork{Error: c.errorOf(child.Err)}
		}
		sandbox := sandboxOf(child.Sandbox)
		sandbox.Start = startOf(child.ColdReason)
		return model.Fork{Sandbox: &sandbox, DroppedHeaders: child.DroppedHeaders}
	})}, nil)
}

func checkFrom(from string) error {
	if from == "" {
		return fault.New(fault.Invalid, `the field "from" must be a sandbox's id, or a snapshot's id or name`)
	}
	return nil
}

func (a sandboxAPI) history(c call) error {
	sandbox, err := a.sandboxes.Get(c.Context(), c.caller, c.id())
	if err != nil {
		return err
	}
	history, err := a.sandboxes.History(c.Context(), c.caller, c.id())
	return c.reply(model.History{
		Snapshots: rest.Map(history.Snapshots, snapshotOf), Head: history.Head, Origin: history.Origin, State: string(sandbox.State),
	}, err)
}

func (a sandboxAPI) rewind(c call, request model.RewindRequest) error {
	target, err := rewindRequest(request, time.Now())
	if err != nil {
		return err
	}
	rewound, err := a.sandboxes.Rewind(c.Context(), c.caller, c.id(), target)
	return c.reply(model.Rewound{
		Sandbox: sandboxOf(rewound.Sandbox), To: snapshotOf(rewound.To), Undo: rewound.Undo,
		Outbound: outboundOf(rewound.Outbound),
	}, err)
}

// clockSlack is how far ahead a caller's clock may be. A later time is a mistake, most often of time zones.
const clockSlack = time.Minute

func rewindRequest(request model.RewindRequest, now time.Time) (sandboxes.RewindRequest, error) {
	switch request {
	case model.RewindRequest{}:
	case model.RewindRequest{Snapshot: request.Snapshot}:
		return sandboxes.RewindRequest{Snapshot: request.Snapshot}, nil
	case model.RewindRequest{SecondsAgo: request.SecondsAgo}:
		ago, err := seconds("seconds_ago", request.SecondsAgo, 1)
		return sandboxes.RewindRequest{Time: now.Add(-ago)}, err
	case model.RewindRequest{Time: request.Time}:
		if request.Time.After(now.Add(clockSlack)) {
			return sandboxes.RewindRequest{}, fault.New(fault.Invalid, "%s is in the future; it is now %s",
				request.Time.UTC().Format(time.RFC3339), now.UTC().Format(time.RFC3339))
		}
		return sandboxes.RewindRequest{Time: request.Time}, nil
	}
	return sandboxes.RewindRequest{}, fault.New(fault.Invalid, `give exactly one of "snapshot", "time" and "seconds_ago"`)
}
