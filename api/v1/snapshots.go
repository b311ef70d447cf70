package v1

import (
	"fmt"
	"net/http"
	"time"
	"unicode/utf8"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/control/sandboxes"
	"github.com/yurt-sandbox/yurt/internal/control/snapshots"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

func (s *server) CreateSnapshot(w http.ResponseWriter, r *http.Request, id model.ID) {
	var request model.SnapshotRequest
	if !readJSON(w, r, &request) {
		return
	}
	snapshot, err := s.plane.Snapshots.Take(r.Context(), caller(r), id, snapshots.Request{Name: request.Name})
	if err != nil {
		fail(w, r, err)
		return
	}
	w.Header().Set("Location", "/v1/snapshots/"+snapshot.ID)
	writeJSON(w, http.StatusCreated, snapshotOf(snapshot))
}

func (s *server) ListSnapshots(w http.ResponseWriter, r *http.Request, params model.ListSnapshotsParams) {
	limit, err := positive(r, "limit", params.Limit, spec.MaxPageSize)
	if err != nil {
		fail(w, r, err)
		return
	}
	page, err := s.plane.Snapshots.List(r.Context(), caller(r), snapshots.ListRequest{
		Sandbox: params.Sandbox, KeptOnly: params.Kept, Unloadable: params.Unloadable, Limit: limit, Cursor: params.Cursor,
	})
	reply(w, r, model.SnapshotList{Snapshots: convert(page.Snapshots, snapshotOf), NextCursor: page.Next}, err)
}

func (s *server) GetSnapshot(w http.ResponseWriter, r *http.Request, ref model.SnapshotRef) {
	snapshot, err := s.plane.Snapshots.Get(r.Context(), caller(r), ref)
	reply(w, r, snapshotOf(snapshot), err)
}

func (s *server) DeleteSnapshot(w http.ResponseWriter, r *http.Request, ref model.SnapshotRef) {
	reply(w, r, nil, s.plane.Snapshots.Delete(r.Context(), caller(r), ref))
}

func (s *server) Rewrap(w http.ResponseWriter, r *http.Request) {
	if !readJSON(w, r, &struct{}{}) {
		return
	}
	keys, err := s.plane.Snapshots.Rewrap(r.Context(), caller(r))
	reply(w, r, model.Rewrapped{Keys: keys}, err)
}

func (s *server) GetHistory(w http.ResponseWriter, r *http.Request, id model.ID) {
	sandbox, err := s.plane.Sandboxes.Get(r.Context(), caller(r), id)
	if err != nil {
		fail(w, r, err)
		return
	}
	history, err := s.plane.Sandboxes.History(r.Context(), caller(r), id)
	reply(w, r, model.History{
		Snapshots: convert(history.Snapshots, snapshotOf), Head: history.Head, Origin: history.Origin, State: string(sandbox.State),
	}, err)
}

func (s *server) RewindSandbox(w http.ResponseWriter, r *http.Request, id model.ID) {
	var request model.RewindRequest
	if !readJSON(w, r, &request) {
		return
	}
	target, err := rewindRequest(request, time.Now())
	if err != nil {
		fail(w, r, err)
		return
	}
	rewound, err := s.plane.Sandboxes.Rewind(r.Context(), caller(r), id, target)
	reply(w, r, model.Rewound{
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

func (s *server) Diff(w http.ResponseWriter, r *http.Request) {
	var request model.DiffRequest
	if !readJSON(w, r, &request) {
		return
	}
	if err := checkFrom(request.From); err != nil {
		fail(w, r, err)
		return
	}
	diff, err := s.plane.Snapshots.Diff(r.Context(), caller(r), request.From, request.To)
	reply(w, r, model.Diff{From: diff.From.ID, To: diff.To.ID, Total: diff.Total, Changes: convert(diff.Changes, fileChangeOf)}, err)
}

func snapshotOf(s snapshots.Snapshot) model.Snapshot {
	return model.Snapshot{
		ID:          s.ID,
		SandboxID:   s.Sandbox,
		Parent:      s.Parent,
		Kind:        string(s.Kind),
		Names:       orEmpty(s.Names),
		Kept:        s.Kept,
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
