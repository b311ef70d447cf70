package v1

import (
	"fmt"
	"net/http"
	"unicode/utf8"

	"github.com/yurt-sandbox/yurt/api/internal/rest"
	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/control/snapshots"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

type snapshotAPI struct{ snapshots *snapshots.Service }

func (a snapshotAPI) create(c call, request model.SnapshotRequest) error {
	snapshot, err := a.snapshots.Take(c.Context(), c.caller, c.id(), snapshots.Request{Name: request.Name, DiskOnly: request.DiskOnly})
	if err != nil {
		return err
	}
	return c.replyAt(http.StatusCreated, "/v1/snapshots/"+snapshot.ID, snapshotOf(snapshot))
}

func (a snapshotAPI) list(c call, params model.ListSnapshotsParams) error {
	limit, err := c.positive("limit", params.Limit, spec.MaxPageSize)
	if err != nil {
		return err
	}
	page, err := a.snapshots.List(c.Context(), c.caller, snapshots.ListRequest{
		Sandbox: params.Sandbox, KeptOnly: params.Kept, Unloadable: params.Unloadable, Limit: limit, Cursor: params.Cursor,
	})
	return c.reply(model.SnapshotList{Snapshots: rest.Map(page.Snapshots, snapshotOf), NextCursor: page.Next}, err)
}

func (a snapshotAPI) get(c call) error {
	snapshot, err := a.snapshots.Get(c.Context(), c.caller, c.PathValue("snapshot"))
	return c.reply(snapshotOf(snapshot), err)
}

func (a snapshotAPI) delete(c call) error {
	return c.reply(nil, a.snapshots.Delete(c.Context(), c.caller, c.PathValue("snapshot")))
}

func (a snapshotAPI) rewrap(c call, _ struct{}) error {
	keys, err := a.snapshots.Rewrap(c.Context(), c.caller)
	return c.reply(model.Rewrapped{Keys: keys}, err)
}

func (a snapshotAPI) diff(c call, request model.DiffRequest) error {
	if err := checkFrom(request.From); err != nil {
		return err
	}
	diff, err := a.snapshots.Diff(c.Context(), c.caller, request.From, request.To)
	return c.reply(model.Diff{From: diff.From.ID, To: diff.To.ID, Total: diff.Total, Changes: rest.Map(diff.Changes, fileChangeOf)}, err)
}

func snapshotOf(s snapshots.Snapshot) model.Snapshot {
	return model.Snapshot{
		ID:          s.ID,
		SandboxID:   s.Sandbox,
		Parent:      s.Parent,
		Kind:        string(s.Kind),
		Names:       orEmpty(s.Names),
		Kept:        s.Kept,
		DiskOnly:    !s.HasMemory(),
		CreatedAt:   s.Time.UTC(),
		KeptUntil:   s.KeptUntil.UTC(),
		StoredBytes: s.Stored,
		Template:    s.Machine.Template,
		VCPUs:       s.Machine.VCPUs,
		MemoryMB:    s.Machine.MemoryMB,
		DiskMB:      s.Machine.DiskMB,
		VMM:         s.Machine.VMM,
		Platform:    s.Machine.Platform(),
	}
}

func fileChangeOf(c guest.FileChange) model.FileChange {
	change := model.FileChange{Path: c.Path, Change: model.ChangeChanged, Before: fileStateOf(c.Before), After: fileStateOf(c.After)}
	if !utf8.ValidString(c.Path) {
		change.RawPath = []byte(c.Path)
	}
	switch {
	case change.Before == nil:
		change.Change = model.ChangeAdded
	case change.After == nil:
		change.Change = model.ChangeDeleted
	}
	return change
}

func fileStateOf(s guest.FileState) *model.FileState {
	if s == (guest.FileState{}) {
		return nil
	}
	return &model.FileState{Type: s.Type, Mode: fmt.Sprintf("%04o", s.Mode), UID: int64(s.UID), GID: int64(s.GID), Size: s.Size, Digest: s.Digest}
}
