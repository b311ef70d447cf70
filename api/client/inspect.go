package client

import (
	"context"
	"net/http"

	"github.com/yurt-sandbox/yurt/api/model"
)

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
