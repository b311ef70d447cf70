package client

import (
	"context"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/yurt-sandbox/yurt/api/model"
)

// Create starts a sandbox. With an idempotency key, a repeat of the call returns the same one.
func (c *Client) Create(ctx context.Context, create model.CreateRequest, idempotencyKey string) (model.Sandbox, error) {
	r := request{method: http.MethodPost, path: "/v1/sandboxes", json: create}
	if idempotencyKey != "" {
		r.header = http.Header{"Idempotency-Key": {idempotencyKey}}
	}
	return fetch[model.Sandbox](ctx, c.api, r)
}

// Get describes a sandbox.
func (c *Client) Get(ctx context.Context, id string) (model.Sandbox, error) {
	return fetch[model.Sandbox](ctx, c.api, request{method: http.MethodGet, path: sandboxPath(id, "")})
}

// ListPage returns one page of the sandboxes that match.
func (c *Client) ListPage(ctx context.Context, params model.ListSandboxesParams) (model.SandboxList, error) {
	query := queryOf("template", params.Template, "pool", params.Pool, "state", params.State,
		"oldest_first", params.OldestFirst, "limit", params.Limit, "cursor", params.Cursor)
	query["metadata"] = params.Metadata
	if !params.StartedAfter.IsZero() {
		query.Set("started_after", params.StartedAfter.Format(time.RFC3339Nano))
	}
	return fetch[model.SandboxList](ctx, c.api, request{method: http.MethodGet, path: "/v1/sandboxes", query: query})
}

// List returns every page of the sandboxes that match.
func (c *Client) List(ctx context.Context, params model.ListSandboxesParams) ([]model.Sandbox, error) {
	return allPages(params.Cursor, func(cursor string) ([]model.Sandbox, string, error) {
		params.Cursor = cursor
		page, err := c.ListPage(ctx, params)
		return page.Sandboxes, page.NextCursor, err
	})
}

// Destroy ends a sandbox, and returns once its VM is gone.
func (c *Client) Destroy(ctx context.Context, id string) error {
	return c.api.do(ctx, request{method: http.MethodDelete, path: sandboxPath(id, "")})
}

// SetTimeout sets how long from now a sandbox lives.
func (c *Client) SetTimeout(ctx context.Context, id string, timeout model.TimeoutRequest) (model.Sandbox, error) {
	return fetch[model.Sandbox](ctx, c.api, request{method: http.MethodPut, path: sandboxPath(id, "/timeout"), json: timeout})
}

// KeepAlive's lease starts short, so that a brief call hardly moves a sandbox's expiry,
// and grows, so that long work survives a slow moment.
const (
	shortestLease = 6 * time.Second
	longestLease  = 60 * time.Second
)

// KeepAlive holds off a sandbox's timeout until stop is called. It does so with short leases,
// so the sandbox of a program that dies still ends, at most a minute late.
func (c *Client) KeepAlive(ctx context.Context, id string) (stop func()) {
	ctx, stop = context.WithCancel(ctx)
	go func() {
		for began := time.Now(); ; {
			lease := min(shortestLease+time.Since(began), longestLease)
			next := time.After(lease / 4)
			attempt, cancel := context.WithTimeout(ctx, lease/2)
			_, err := c.SetTimeout(attempt, id, model.TimeoutRequest{TimeoutSeconds: int(lease / time.Second), ExtendOnly: true})
			cancel()
			if Code(err) == model.CodeSandboxNotFound {
				return
			}
			select {
			case <-ctx.Done():
				return
			case <-next:
			}
		}
	}()
	return stop
}

// Logs returns what has lately happened to a sandbox, oldest first.
func (c *Client) Logs(ctx context.Context, id string) ([]model.LogEntry, error) {
	list, err := fetch[model.LogEntryList](ctx, c.api, request{method: http.MethodGet, path: sandboxPath(id, "/logs")})
	return list.Entries, err
}

// Dial connects to a TCP port on the sandbox's localhost. The connection also has CloseWrite.
func (c *Client) Dial(ctx context.Context, id string, port int) (io.ReadWriteCloser, error) {
	response, err := c.api.open(ctx, request{
		method: http.MethodGet,
		path:   sandboxPath(id, "/tunnels/"+strconv.Itoa(port)),
		header: http.Header{"Connection": {"Upgrade"}, "Upgrade": {model.TunnelProtocol}},
	})
	if err != nil {
		return nil, err
	}
	conn, ok := response.Body.(io.ReadWriteCloser)
	if !ok {
		defer response.Body.Close()
		return nil, c.api.refusal(response)
	}
	return conn, nil
}

// Egress returns a sandbox's network policy.
func (c *Client) Egress(ctx context.Context, id string) (model.Egress, error) {
	return fetch[model.Egress](ctx, c.api, request{method: http.MethodGet, path: sandboxPath(id, "/egress")})
}

// SetEgress replaces a sandbox's network policy with a new narrowing of its pool's, and returns the result.
func (c *Client) SetEgress(ctx context.Context, id string, egress model.Egress) (model.Egress, error) {
	return fetch[model.Egress](ctx, c.api, request{method: http.MethodPut, path: sandboxPath(id, "/egress"), json: egress})
}

// EgressLog returns the gateway's decisions, oldest first.
func (c *Client) EgressLog(ctx context.Context, id string) ([]model.Decision, error) {
	list, err := fetch[model.DecisionList](ctx, c.api, request{method: http.MethodGet, path: sandboxPath(id, "/egress/log")})
	return list.Decisions, err
}

// ExplainEgress says what the gateway would do with a request.
func (c *Client) ExplainEgress(ctx context.Context, id, method, url string) (model.Decision, error) {
	return fetch[model.Decision](ctx, c.api, request{
		method: http.MethodGet, path: sandboxPath(id, "/egress/explain"), query: queryOf("method", method, "url", url),
	})
}

// Inspector looks into sandboxes and their snapshots, and changes nothing in them.
type Inspector struct{ api *transport }

// Inspect returns the calls that look into sandboxes.
func (c *Client) Inspect() Inspector { return Inspector{c.api} }

// Metrics returns recent samples, oldest first.
func (i Inspector) Metrics(ctx context.Context, id string) ([]model.Sample, error) {
	list, err := fetch[model.SampleList](ctx, i.api, request{method: http.MethodGet, path: sandboxPath(id, "/metrics")})
	return list.Samples, err
}

// EndedLogs is Client.Logs for a sandbox that may have ended.
func (i Inspector) EndedLogs(ctx context.Context, id string) ([]model.LogEntry, error) {
	list, err := fetch[model.LogEntryList](ctx, i.api, request{method: http.MethodGet, path: sandboxPath(id, "/logs"), query: queryOf("ended", "true")})
	return list.Entries, err
}

// TrafficToken returns the token that opens a sandbox's private ports, and nothing else.
func (i Inspector) TrafficToken(ctx context.Context, id string) (string, error) {
	reply, err := fetch[model.TrafficToken](ctx, i.api, request{method: http.MethodGet, path: sandboxPath(id, "/traffic-token")})
	return reply.Token, err
}

// LearnEgress returns the narrowest policy that allows what a sandbox did.
func (i Inspector) LearnEgress(ctx context.Context, id string) (model.LearnedEgress, error) {
	return fetch[model.LearnedEgress](ctx, i.api, request{method: http.MethodGet, path: sandboxPath(id, "/egress/learn")})
}

// Diff lists the files that differ between two points.
func (i Inspector) Diff(ctx context.Context, points model.DiffRequest) (model.Diff, error) {
	return fetch[model.Diff](ctx, i.api, request{method: http.MethodPost, path: "/v1/diff", json: points})
}
