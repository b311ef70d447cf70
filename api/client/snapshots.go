package client

import (
	"context"
	"net/http"

	"github.com/yurt-sandbox/yurt/api/model"
)

// snapshotPath takes an id or a name.
func snapshotPath(snapshot string) string { return "/v1/snapshots/" + segment(snapshot) }

// Pause saves a sandbox and frees its resources. It succeeds on one that is already paused.
func (c *Client) Pause(ctx context.Context, id string) (model.Sandbox, error) {
	return fetch[model.Sandbox](ctx, c.api, request{method: http.MethodPost, path: sandboxPath(id, "/pause")})
}

// PauseDiskOnly is Pause, but stores no memory, so that Resume boots the sandbox's files. It fails on one that is paused in another way.
func (c *Client) PauseDiskOnly(ctx context.Context, id string) (model.Sandbox, error) {
	return fetch[model.Sandbox](ctx, c.api, request{method: http.MethodPost, path: sandboxPath(id, "/pause"), json: model.PauseRequest{DiskOnly: true}})
}

// Resume continues a paused sandbox. It succeeds on one that is already running.
func (c *Client) Resume(ctx context.Context, id string, resume model.ResumeRequest) (model.Sandbox, error) {
	return fetch[model.Sandbox](ctx, c.api, request{method: http.MethodPost, path: sandboxPath(id, "/resume"), json: resume})
}

// Snapshot saves a sandbox, and returns once the store has it. With a name, it stays until it is deleted.
func (c *Client) Snapshot(ctx context.Context, id string, snapshot model.SnapshotRequest) (model.Snapshot, error) {
	return fetch[model.Snapshot](ctx, c.api, request{method: http.MethodPost, path: sandboxPath(id, "/snapshots"), json: snapshot})
}

// GetSnapshot describes a snapshot.
func (c *Client) GetSnapshot(ctx context.Context, snapshot string) (model.Snapshot, error) {
	return fetch[model.Snapshot](ctx, c.api, request{method: http.MethodGet, path: snapshotPath(snapshot)})
}

// Snapshots returns every page of the snapshots that match, newest first.
func (c *Client) Snapshots(ctx context.Context, params model.ListSnapshotsParams) ([]model.Snapshot, error) {
	return allPages(params.Cursor, func(cursor string) ([]model.Snapshot, string, error) {
		query := queryOf("sandbox", params.Sandbox, "kept", params.Kept, "unloadable", params.Unloadable, "limit", params.Limit, "cursor", cursor)
		page, err := fetch[model.SnapshotList](ctx, c.api, request{method: http.MethodGet, path: "/v1/snapshots", query: query})
		return page.Snapshots, page.NextCursor, err
	})
}

// DeleteSnapshot deletes a snapshot, which harms nothing that came from it.
func (c *Client) DeleteSnapshot(ctx context.Context, snapshot string) error {
	return c.api.do(ctx, request{method: http.MethodDelete, path: snapshotPath(snapshot)})
}

// History returns the tree of a sandbox's snapshots.
func (c *Client) History(ctx context.Context, id string) (model.History, error) {
	return fetch[model.History](ctx, c.api, request{method: http.MethodGet, path: sandboxPath(id, "/history")})
}

// Rewind takes a sandbox back, after saving the state that it leaves.
func (c *Client) Rewind(ctx context.Context, id string, to model.RewindRequest) (model.Rewound, error) {
	return fetch[model.Rewound](ctx, c.api, request{method: http.MethodPost, path: sandboxPath(id, "/rewind"), json: to})
}

// Fork copies a sandbox or a snapshot. It fails if no copy started; otherwise each result has a sandbox or an error.
func (c *Client) Fork(ctx context.Context, fork model.ForkRequest) (model.ForkList, error) {
	return fetch[model.ForkList](ctx, c.api, request{method: http.MethodPost, path: "/v1/fork", json: fork})
}
