package v1

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/api/internal/rest"
	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/control/sandboxes"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

type sandboxAPI struct{ sandboxes *sandboxes.Service }

func (a sandboxAPI) create(c call, params model.CreateSandboxParams) error {
	request := model.CreateRequest{TimeoutSeconds: int(spec.DefaultTimeout / time.Second)}
	if err := c.decode(&request); err != nil {
		return err
	}
	timeout, err := seconds("timeout_seconds", request.TimeoutSeconds, 1)
	lifecycle, lifecycleErr := lifecycleRequest(request.Lifecycle)
	if err := cmp.Or(err, lifecycleErr); err != nil {
		return err
	}
	created, err := a.sandboxes.Create(c.Context(), c.caller, sandboxes.CreateRequest{
		Template:       request.Template,
		Pool:           request.Pool,
		Options:        spec.Options{Timeout: timeout, Env: request.Env, Lifecycle: lifecycle},
		Metadata:       request.Metadata,
		VCPUs:          request.VCPUs,
		MemoryMiB:      request.MemoryMB,
		DiskMiB:        request.DiskMB,
		Ingress:        spec.Ingress{Private: !request.PublicPorts},
		Egress:         egressRequest(request.Egress),
		Snapshot:       request.Snapshot,
		FromDisk:       request.FromDisk,
		IdempotencyKey: params.IdempotencyKey,
	})
	if err != nil {
		return err
	}
	sandbox, status := sandboxOf(created.Sandbox), http.StatusOK
	if !created.Replayed {
		sandbox.Start, status = startOf(created.ColdReason), http.StatusCreated
	}
	return c.replyAt(status, "/v1/sandboxes/"+sandbox.ID, sandbox)
}

func (a sandboxAPI) list(c call, params model.ListSandboxesParams) error {
	limit, err := c.positive("limit", params.Limit, spec.MaxPageSize)
	if err != nil {
		return err
	}
	metadata := map[string]string{}
	for _, pair := range params.Metadata {
		key, value, ok := strings.Cut(pair, "=")
		if _, repeated := metadata[key]; !ok || repeated {
			return fault.New(fault.Invalid, "the metadata filter %.100q must be KEY=VALUE, with each key once", pair)
		}
		metadata[key] = value
	}
	page, err := a.sandboxes.List(c.Context(), c.caller, sandboxes.ListRequest{
		Metadata:     metadata,
		Template:     params.Template,
		Pool:         params.Pool,
		State:        sandboxes.State(params.State),
		StartedAfter: params.StartedAfter,
		OldestFirst:  params.OldestFirst,
		Limit:        limit,
		Cursor:       params.Cursor,
	})
	return c.reply(model.SandboxList{Sandboxes: rest.Map(page.Sandboxes, sandboxOf), NextCursor: page.Next}, err)
}

func (a sandboxAPI) get(c call) error {
	sandbox, err := a.sandboxes.Get(c.Context(), c.caller, c.id())
	return c.reply(sandboxOf(sandbox), err)
}

func (a sandboxAPI) destroy(c call) error {
	return c.reply(nil, a.sandboxes.Destroy(c.Context(), c.caller, c.id()))
}

func (a sandboxAPI) setTimeout(c call, request model.TimeoutRequest) error {
	timeout, err := seconds("timeout_seconds", request.TimeoutSeconds, 1)
	if err != nil {
		return err
	}
	set := a.sandboxes.SetTimeout
	if request.ExtendOnly {
		set = a.sandboxes.Extend
	}
	sandbox, err := set(c.Context(), c.caller, c.id(), timeout)
	return c.reply(sandboxOf(sandbox), err)
}

func (a sandboxAPI) metrics(c call) error {
	samples, err := a.sandboxes.Metrics(c.Context(), c.caller, c.id())
	return c.reply(model.SampleList{Samples: rest.Map(samples, sampleOf)}, err)
}

func (a sandboxAPI) logs(c call, params model.GetLogsParams) error {
	events, err := a.sandboxes.StoredLogs(c.Context(), c.caller, c.id(), params.Ended)
	return c.reply(model.LogEntryList{Entries: rest.Map(events, logEntryOf)}, err)
}

func sandboxOf(s sandboxes.Sandbox) model.Sandbox {
	sandbox := model.Sandbox{
		ID:            s.ID,
		State:         string(s.State),
		Template:      s.Template,
		Build:         s.Build,
		Pool:          s.Pool,
		VCPUs:         s.VCPUs,
		MemoryMB:      s.MemoryMiB,
		DiskMB:        s.DiskMiB,
		StartedAt:     s.StartedAt.UTC(),
		ExpiresAt:     s.Deadline.UTC(),
		PausedAt:      s.PausedAt.UTC(),
		PauseReason:   s.PauseReason,
		DiskOnly:      s.DiskOnly,
		EndedAt:       s.EndedAt.UTC(),
		EndReason:     s.EndReason,
		ReasonCode:    string(s.ReasonCode),
		KeptUntil:     s.KeptUntil.UTC(),
		KeyID:         s.KeyID,
		Metadata:      s.Metadata,
		PublicPorts:   !s.Ingress.Private,
		Egress:        egressOf(s.Egress),
		EgressUnknown: s.EgressUnknown || s.Unreachable,
		Lifecycle:     lifecycleOf(s.Lifecycle),
		Head:          s.Head,
		Origin:        s.Origin,
		VMM:           s.VMM,
		JobID:         s.JobID,
		AllocID:       s.AllocID,
		NodeID:        s.NodeID,
	}
	if s.Lost {
		sandbox.State = model.StateLost
	} else if s.Unreachable {
		sandbox.State = model.StateUnreachable
	}
	if m := s.Moved; !m.At.IsZero() {
		sandbox.Moved = &model.Moved{FromNodeID: m.From, Cause: string(m.Cause), Time: m.At, LostSeconds: m.Lost.Seconds()}
	}
	if s.Metadata == nil {
		sandbox.Metadata = map[string]string{}
	}
	return sandbox
}

func startOf(coldReason string) *model.Start {
	return &model.Start{Warm: coldReason == "", ColdReason: coldReason}
}

func sampleOf(s nodeapi.Sample) model.Sample {
	return model.Sample{
		Time:             s.Time.UTC(),
		CPUPercent:       s.CPUPercent,
		MemoryUsedBytes:  s.MemoryUsed,
		MemoryCacheBytes: s.MemoryCache,
		MemoryTotalBytes: s.MemoryTotal,
		HostMemoryBytes:  s.HostMemory,
		DiskUsedBytes:    s.DiskUsed,
		DiskTotalBytes:   s.DiskTotal,
	}
}

func logEntryOf(e nodeapi.Event) model.LogEntry {
	return model.LogEntry{Time: e.Time.UTC(), Level: e.Level, Message: e.Message}
}

func (a sandboxAPI) pause(c call, request model.PauseRequest) error {
	pause := a.sandboxes.Pause
	if request.DiskOnly {
		pause = a.sandboxes.PauseDiskOnly
	}
	sandbox, _, err := pause(c.Context(), c.caller, c.id())
	if err == nil && request.DiskOnly && !sandbox.DiskOnly {
		return fault.New(fault.Conflict, "sandbox %s is already paused, because %s; resume it first to pause it with its disk alone", sandbox.ID, sandbox.PauseReason)
	}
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
