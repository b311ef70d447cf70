package v1

import (
	"cmp"
	"net/http"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/control/sandboxes"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

func (s *server) CreateSandbox(w http.ResponseWriter, r *http.Request, params model.CreateSandboxParams) {
	request := model.CreateRequest{TimeoutSeconds: int(spec.DefaultTimeout / time.Second)}
	if !readJSON(w, r, &request) {
		return
	}
	timeout, err := seconds("timeout_seconds", request.TimeoutSeconds, 1)
	lifecycle, lifecycleErr := lifecycleRequest(request.Lifecycle)
	if err := cmp.Or(err, lifecycleErr); err != nil {
		fail(w, r, err)
		return
	}
	created, err := s.plane.Sandboxes.Create(r.Context(), caller(r), sandboxes.CreateRequest{
		Template:       request.Template,
		Pool:           request.Pool,
		Timeout:        timeout,
		Metadata:       request.Metadata,
		Env:            request.Env,
		VCPUs:          request.VCPUs,
		MemoryMiB:      request.MemoryMB,
		DiskMiB:        request.DiskMB,
		Ingress:        spec.Ingress{Private: !request.PublicPorts},
		Egress:         egressRequest(request.Egress),
		Lifecycle:      lifecycle,
		Snapshot:       request.Snapshot,
		FromDisk:       request.FromDisk,
		IdempotencyKey: params.IdempotencyKey,
	})
	if err != nil {
		fail(w, r, err)
		return
	}
	sandbox, status := sandboxOf(created.Sandbox), http.StatusOK
	if !created.Replayed {
		sandbox.Start, status = startOf(created.ColdReason), http.StatusCreated
	}
	w.Header().Set("Location", "/v1/sandboxes/"+sandbox.ID)
	writeJSON(w, status, sandbox)
}

func (s *server) ListSandboxes(w http.ResponseWriter, r *http.Request, params model.ListSandboxesParams) {
	limit, err := positive(r, "limit", params.Limit, spec.MaxPageSize)
	if err != nil {
		fail(w, r, err)
		return
	}
	metadata := map[string]string{}
	for _, pair := range params.Metadata {
		key, value, ok := strings.Cut(pair, "=")
		if _, repeated := metadata[key]; !ok || repeated {
			fail(w, r, fault.New(fault.Invalid, "the metadata filter %.100q must be KEY=VALUE, with each key once", pair))
			return
		}
		metadata[key] = value
	}
	page, err := s.plane.Sandboxes.List(r.Context(), caller(r), sandboxes.ListRequest{
		Metadata:     metadata,
		Template:     params.Template,
		Pool:         params.Pool,
		State:        sandboxes.State(params.State),
		StartedAfter: params.StartedAfter,
		OldestFirst:  params.OldestFirst,
		Limit:        limit,
		Cursor:       params.Cursor,
	})
	reply(w, r, model.SandboxList{Sandboxes: convert(page.Sandboxes, sandboxOf), NextCursor: page.Next}, err)
}

func (s *server) GetSandbox(w http.ResponseWriter, r *http.Request, id model.ID) {
	sandbox, err := s.plane.Sandboxes.Get(r.Context(), caller(r), id)
	reply(w, r, sandboxOf(sandbox), err)
}

func (s *server) DestroySandbox(w http.ResponseWriter, r *http.Request, id model.ID) {
	reply(w, r, nil, s.plane.Sandboxes.Destroy(r.Context(), caller(r), id))
}

func (s *server) SetTimeout(w http.ResponseWriter, r *http.Request, id model.ID) {
	var request model.TimeoutRequest
	if !readJSON(w, r, &request) {
		return
	}
	timeout, err := seconds("timeout_seconds", request.TimeoutSeconds, 1)
	if err != nil {
		fail(w, r, err)
		return
	}
	set := s.plane.Sandboxes.SetTimeout
	if request.ExtendOnly {
		set = s.plane.Sandboxes.Extend
	}
	sandbox, err := set(r.Context(), caller(r), id, timeout)
	reply(w, r, sandboxOf(sandbox), err)
}

func (s *server) GetMetrics(w http.ResponseWriter, r *http.Request, id model.ID) {
	samples, err := s.plane.Sandboxes.Metrics(r.Context(), caller(r), id)
	reply(w, r, model.SampleList{Samples: convert(samples, sampleOf)}, err)
}

func (s *server) GetLogs(w http.ResponseWriter, r *http.Request, id model.ID, params model.GetLogsParams) {
	events, err := s.plane.Sandboxes.StoredLogs(r.Context(), caller(r), id, params.Ended)
	reply(w, r, model.LogEntryList{Entries: convert(events, logEntryOf)}, err)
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
