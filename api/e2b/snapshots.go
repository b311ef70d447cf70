package e2b

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/control/sandboxes"
	"github.com/yurt-sandbox/yurt/internal/control/snapshots"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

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

func (a *adapter) createSnapshot(c call) error {
	var body struct {
		Name   string `json:"name"`
		Memory *bool  `json:"memory"`
	}
	if err := c.decode(&body); err != nil {
		return err
	}
	if isFalse(body.Memory) {
		return errNoMemory
	}
	name := c.snapshotRef(body.Name)
	if name == "" && body.Name != "" {
		return snapshot.CheckName(name)
	}
	taken, err := a.Snapshots.Take(c.Context(), c.caller, c.PathValue("id"), snapshots.Request{Name: name, Kept: true})
	if err != nil {
		return err
	}
	return c.reply(http.StatusCreated, c.snapshotInfo(taken))
}

// listSnapshots leaves out those that are not kept: to E2B, a snapshot is something that outlives its sandbox.
func (a *adapter) listSnapshots(c call) error {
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
	page, err := a.Snapshots.List(c.Context(), c.caller, request)
	if err != nil {
		return err
	}
	if page.Next != "" {
		c.w.Header().Set(nextTokenHeader, page.Next)
	}
	list := make([]snapshotInfo, len(page.Snapshots))
	for i, s := range page.Snapshots {
		list[i] = c.snapshotInfo(s)
	}
	return c.reply(http.StatusOK, list)
}

func (a *adapter) deleteSnapshot(c call) error {
	return c.done(a.Snapshots.Delete(c.Context(), c.caller, c.snapshotRef(c.PathValue("id"))))
}

// isSnapshotID is false for a build's id, which has the same form.
func isSnapshotID(ref string) bool { return snapshot.ValidID(ref) && !snapshot.IsBuild(ref) }

func (a *adapter) hasSnapshot(c call, name string) (bool, error) {
	ref := c.snapshotRef(name)
	if snapshot.IsBuild(ref) {
		return false, nil
	}
	_, err := a.Snapshots.Get(c.Context(), c.caller, ref)
	if code := fault.CodeOf(err); code == fault.SnapshotNotFound || code == fault.Unsupported {
		return false, nil
	}
	return err == nil, err
}

// createFromEither takes r's template for a snapshot if no template has that name. Templates come first, so that a snapshot
// cannot take the place of one. Only with a full name, which is a snapshot's id, is it the other way round.
func (a *adapter) createFromEither(c call, r sandboxes.CreateRequest) (sandboxes.Created, error) {
	name, fromSnapshot := r.Template, r
	r.Template, fromSnapshot.Template, fromSnapshot.Snapshot = c.baseRef(name), "", c.snapshotRef(name)
	isSnapshot := isSnapshotID(fromSnapshot.Snapshot)
	if !isSnapshot && c.isFullName(name) {
		var err error
		if isSnapshot, err = a.hasSnapshot(c, name); err != nil {
			return sandboxes.Created{}, err
		}
	}
	if !isSnapshot {
		created, err := a.Sandboxes.Create(c.Context(), c.caller, r)
		// A repeat of a create from a snapshot finds its idempotency key taken by what looks like another request.
		if code := fault.CodeOf(err); code != fault.TemplateNotFound && code != fault.Conflict {
			return created, err
		}
		if found, failure := a.hasSnapshot(c, name); !found {
			return created, cmp.Or(failure, err)
		}
	}
	return a.Sandboxes.Create(c.Context(), c.caller, fromSnapshot)
}

type forkResult struct {
	Sandbox *detail    `json:"sandbox,omitempty"`
	Error   *errorBody `json:"error,omitempty"`
}

func (a *adapter) fork(c call) error {
	body := struct {
		Timeout *seconds `json:"timeout"`
		Count   int      `json:"count"`
	}{Count: 1}
	if err := c.decode(&body); err != nil {
		return err
	}
	timeout := body.Timeout.or(defaultTimeoutV1)
	if timeout <= 0 || body.Count < 1 {
		return fault.New(fault.Invalid, "timeout and count must each be at least 1")
	}
	forked, err := a.Sandboxes.Fork(c.Context(), c.caller, sandboxes.ForkRequest{Source: c.PathValue("id"), Count: body.Count, Timeout: timeout})
	if err != nil {
		return err
	}
	results := make([]forkResult, len(forked.Children))
	for i, child := range forked.Children {
		if err = child.Err; err == nil {
			results[i].Sandbox, err = a.detailOf(c, child.Sandbox)
		}
		if err != nil {
			results[i].Error = new(a.errorOf(c.Request, err))
		}
	}
	return c.reply(http.StatusCreated, results)
}
