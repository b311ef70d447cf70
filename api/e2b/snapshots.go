package e2b

import (
	"net/http"
	"strings"

	"github.com/yurt-sandbox/yurt/api/service"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

const defaultTag = ":default"

// snapshotRef turns E2B's [TEAM/]NAME[:TAG] into yurt's name or id. The team is the tenant, and the default tag is implied.
func (c call) snapshotRef(name string) string {
	return strings.TrimSuffix(strings.TrimPrefix(strings.ToLower(name), c.caller.Tenant+"/"), defaultTag)
}

type snapshotInfo struct {
	ID    string   `json:"snapshotID"`
	Names []string `json:"names"`
}

// snapshotInfo gives a named snapshot its full name for an id, as E2B does, so that the id follows the name when that moves.
func (c call) snapshotInfo(s service.Snapshot) snapshotInfo {
	info := snapshotInfo{ID: s.ID, Names: []string{}}
	for _, name := range s.Names {
		full := c.caller.Tenant + "/" + name
		if !strings.Contains(name, ":") {
			full += defaultTag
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
	taken, err := a.service.Snapshot(c.Context(), c.caller, c.PathValue("id"), service.SnapshotRequest{Name: name, Kept: true})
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
	request := service.SnapshotsRequest{
		Sandbox: query.Get("sandboxID"), KeptOnly: true, Limit: int(min(limit, service.MaxPageSize)), Cursor: query.Get("nextToken"),
	}
	if filter := query.Get("name"); filter != "" {
		ref, anyTag := c.snapshotRef(filter), !strings.Contains(filter, ":")
		request.Named = func(name string) bool { return name == ref || anyTag && strings.HasPrefix(name, ref+":") }
	}
	page, err := a.service.Snapshots(c.Context(), c.caller, request)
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
	return c.done(a.service.DeleteSnapshot(c.Context(), c.caller, c.snapshotRef(c.PathValue("id"))))
}

// createFromEither takes r's template for a snapshot if no template has that name. Templates come
// first, so that a snapshot cannot take the place of one and an ordinary create never reads the store.
func (a *adapter) createFromEither(c call, r service.CreateRequest) (service.Created, error) {
	ref := c.snapshotRef(r.Template)
	if !snapshot.ValidID(ref) {
		created, err := a.service.Create(c.Context(), c.caller, r)
		// A repeat of a create from a snapshot finds its idempotency key taken by what looks like another request.
		if code := fault.CodeOf(err); code != fault.TemplateNotFound && code != fault.Conflict {
			return created, err
		}
		switch _, missing := a.service.GetSnapshot(c.Context(), c.caller, ref); fault.CodeOf(missing) {
		case "":
		case fault.SnapshotNotFound, fault.Unsupported:
			return created, err
		default:
			return created, missing
		}
	}
	r.Template, r.Snapshot = "", ref
	return a.service.Create(c.Context(), c.caller, r)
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
	forked, err := a.service.Fork(c.Context(), c.caller, service.ForkRequest{Source: c.PathValue("id"), Count: body.Count, Timeout: timeout})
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
