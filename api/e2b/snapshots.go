package e2b

import (
	"net/http"
	"strings"

	"github.com/yurt-sandbox/yurt/api/internal/rest"
	"github.com/yurt-sandbox/yurt/internal/control/snapshots"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

type snapshotAPI struct{ snapshots Snapshots }

type snapshotInfo struct {
	ID    string   `json:"snapshotID"`
	Names []string `json:"names"`
}

// snapshotInfo gives a named snapshot its full name for an id, as E2B does, so that the id follows the name when that moves.
func (c call) snapshotInfo(s snapshots.Snapshot) snapshotInfo {
	info := snapshotInfo{ID: s.ID, Names: []string{}}
	for _, name := range s.Names {
		full := c.caller.Tenant + "/" + name
		if !strings.Contains(name, ":") {
			full += ":" + defaultTag
		}
		if c.snapshotRef(full) == name {
			info.ID, info.Names = full, append(info.Names, full)
		}
	}
	return info
}

type snapshotRequest struct {
	Name   string `json:"name"`
	Memory *bool  `json:"memory"`
}

func (a snapshotAPI) create(c call, body snapshotRequest) error {
	name := c.snapshotRef(body.Name)
	if name == "" && body.Name != "" {
		return snapshot.CheckName(name)
	}
	taken, err := a.snapshots.Take(c.Context(), c.caller, c.id(), snapshots.Request{Name: name, Kept: true, DiskOnly: isFalse(body.Memory)})
	return c.reply(http.StatusCreated, c.snapshotInfo(taken), err)
}

// list leaves out those that are not kept: to E2B, a snapshot is something that outlives its sandbox.
func (a snapshotAPI) list(c call) error {
	query := c.URL.Query()
	limit, err := c.number("limit", 0)
	if err != nil {
		return err
	}
	request := snapshots.ListRequest{
		Sandbox: query.Get("sandboxID"), KeptOnly: true, Limit: int(min(limit, spec.MaxPageSize)), Cursor: query.Get("nextToken"),
	}
	if filter := query.Get("name"); filter != "" {
		ref, anyTag := c.snapshotRef(filter), !strings.Contains(filter, ":")
		request.Named = func(name string) bool { return name == ref || anyTag && strings.HasPrefix(name, ref+":") }
	}
	page, err := a.snapshots.List(c.Context(), c.caller, request)
	return c.replyWithNext(rest.Map(page.Snapshots, c.snapshotInfo), page.Next, err)
}

func (a snapshotAPI) delete(c call) error {
	return c.done(a.snapshots.Delete(c.Context(), c.caller, c.snapshotRef(c.id())))
}

// isSnapshotID is false for a build's id, which has the same form.
func isSnapshotID(ref string) bool { return snapshot.ValidID(ref) && !snapshot.IsBuild(ref) }

func (a snapshotAPI) has(c call, name string) (bool, error) {
	ref := c.snapshotRef(name)
	if snapshot.IsBuild(ref) {
		return false, nil
	}
	_, err := a.snapshots.Get(c.Context(), c.caller, ref)
	if code := fault.CodeOf(err); code == fault.SnapshotNotFound || code == fault.Unsupported {
		return false, nil
	}
	return err == nil, err
}
