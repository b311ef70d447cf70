package sandbox

import (
	"context"
	"net"
	"net/url"
	"path/filepath"
	"slices"
	"time"

	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
)

func (h *Host) latestOf(id string) *Sandbox {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.latest[id]
}

// living finds a sandbox that has a user. To the API, a slot is no sandbox yet.
func (h *Host) living(id string) (*Sandbox, error) {
	s := h.latestOf(id)
	if s == nil {
		return nil, errNotFound(id)
	}
	if state := s.current().State; state != nodeapi.Running && state != nodeapi.Pausing {
		return nil, errNotFound(id)
	}
	return s, nil
}

// running is living, but waits to see how a pause that is under way turns out.
func (h *Host) running(ctx context.Context, id string) (*Sandbox, error) {
	s, err := h.living(id)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	p := s.pausing
	s.mu.Unlock()
	if p != nil {
		if _, err := p.wait(ctx); ctx.Err() != nil {
			return nil, err
		}
	}
	s.awaitLease(ctx)
	return s, s.mustBeRunning()
}

// List implements nodeapi.Node.
func (h *Host) List(context.Context) ([]nodeapi.Sandbox, error) {
	var views []nodeapi.Sandbox
	for _, s := range h.all() {
		if view := s.view(); view.State != ended {
			views = append(views, view)
		}
	}
	return views, nil
}

// Get implements nodeapi.Node.
func (h *Host) Get(_ context.Context, id string) (nodeapi.Sandbox, error) {
	s, err := h.living(id)
	if err != nil {
		return nodeapi.Sandbox{}, err
	}
	return s.view(), nil
}

// SetTimeout implements nodeapi.Node.
func (h *Host) SetTimeout(ctx context.Context, timeout nodeapi.Timeout) (nodeapi.Sandbox, error) {
	s, err := h.running(ctx, timeout.ID)
	if err != nil {
		return nodeapi.Sandbox{}, err
	}
	if s.spec.Pool == "" {
		if timeout.OnlyLater {
			return s.view(), nil
		}
		return nodeapi.Sandbox{}, fault.New(fault.Conflict, "sandbox %s lives as long as the Nomad job %q, so it has no timeout", s.id, s.spec.JobID)
	}
	s.touch()
	deadline := time.Now().Add(timeout.Timeout)
	err = s.amend(func(r *record) {
		if !timeout.OnlyLater || deadline.After(r.Deadline) {
			r.Deadline = deadline
		}
	})
	return s.view(), err
}

// Destroy implements nodeapi.Node.
func (h *Host) Destroy(ctx context.Context, id string) error {
	s, err := h.living(id)
	if err != nil {
		return err
	}
	s.End(s.killed(lifecycle.Killed, "it was destroyed through the API"))
	_, err = s.Wait(ctx)
	return err
}

// Metrics implements nodeapi.Node.
func (h *Host) Metrics(ctx context.Context, id string) ([]nodeapi.Sample, error) {
	s, err := h.running(ctx, id)
	if err != nil {
		return nil, err
	}
	return s.metrics(ctx)
}

// Events implements nodeapi.Node.
func (h *Host) Events(_ context.Context, id string) ([]nodeapi.Event, error) {
	s, err := h.living(id)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.record.Events), nil
}

// SetEgress implements nodeapi.Node.
func (h *Host) SetEgress(ctx context.Context, change nodeapi.EgressChange) (nodeapi.Sandbox, error) {
	s, err := h.running(ctx, change.ID)
	if err != nil {
		return nodeapi.Sandbox{}, err
	}
	return s.setEgress(ctx, change)
}

// EgressLog implements nodeapi.Node.
func (h *Host) EgressLog(_ context.Context, query nodeapi.LogQuery) ([]audit.Decision, error) {
	path := h.auditPath(query.Tenant, query.ID)
	if s, err := h.living(query.ID); !exists(path) && (err != nil || s.spec.Tenant != query.Tenant) {
		return nil, errNotFound(query.ID)
	}
	return audit.Read(path)
}

func (h *Host) auditDir() string { return filepath.Join(h.dataDir, "egress") }

// auditPath escapes both names, so that no pair of them can spell another's path.
func (h *Host) auditPath(tenant, id string) string {
	return filepath.Join(h.auditDir(), url.QueryEscape(tenant)+"@"+url.QueryEscape(id)+".jsonl")
}

// Explain implements nodeapi.Node.
func (h *Host) Explain(ctx context.Context, question nodeapi.Explain) (audit.Decision, error) {
	s, err := h.running(ctx, question.ID)
	if err != nil {
		return audit.Decision{}, err
	}
	return s.gateway.Explain(ctx, question.Method, question.URL)
}

// Dial implements nodeapi.Node.
func (h *Host) Dial(ctx context.Context, id string, port int) (net.Conn, error) {
	s, err := h.running(ctx, id)
	if err != nil {
		return nil, err
	}
	return s.dial(ctx, port)
}
