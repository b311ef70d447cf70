package v1

import (
	"cmp"
	"context"
	"net/http"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/build"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/recipe"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

func (s *server) CheckUpload(w http.ResponseWriter, r *http.Request, name string) {
	found, err := s.plane.Builds.HasUpload(r.Context(), caller(r), recipe.Upload(name))
	if err == nil && !found {
		err = fault.New(fault.NotFound, "there is no upload %s", name)
	}
	reply(w, r, nil, err)
}

func (s *server) PutUpload(w http.ResponseWriter, r *http.Request, name string) {
	content, err := upload(r)
	if err == nil {
		err = s.plane.Builds.PutUpload(r.Context(), caller(r), recipe.Upload(name), content)
	}
	reply(w, r, nil, err)
}

func (s *server) StartBuild(w http.ResponseWriter, r *http.Request) {
	var request model.BuildRequest
	if !readJSON(w, r, &request) {
		return
	}
	build, err := s.startBuild(r.Context(), caller(r), request)
	if err != nil {
		fail(w, r, err)
		return
	}
	w.Header().Set("Location", "/v1/builds/"+build.ID)
	writeJSON(w, http.StatusAccepted, buildOf(build))
}

func (s *server) startBuild(ctx context.Context, c auth.Caller, request model.BuildRequest) (build.Build, error) {
	plan, err := recipeFor(request)
	if err != nil {
		return build.Build{}, err
	}
	waiting, err := s.plane.Builds.NewBuild(ctx, c, build.Request{Template: request.Template, Tags: request.Tags, Shared: request.Shared, Size: plan.Size})
	if err != nil {
		return build.Build{}, err
	}
	started, err := s.plane.Builds.StartBuild(ctx, c, waiting.ID, plan, nil)
	if err != nil {
		// The caller never learns this id. If it stays, it expires.
		_ = s.plane.Builds.RemoveTemplate(ctx, c, waiting.ID, waiting.Shared)
	}
	return started, err
}

func recipeFor(request model.BuildRequest) (recipe.Recipe, error) {
	plan, err := recipe.Recast[recipe.Recipe](request.Recipe)
	plan.Size = recipe.Size{VCPUs: request.VCPUs, MemoryMiB: request.MemoryMB, DiskMiB: request.DiskMB}
	plan.Pool, plan.Egress, plan.Force = request.Pool, egressRequest(request.Egress).Request, request.NoCache
	return plan, cmp.Or(err, plan.Validate())
}

func (s *server) GetBuild(w http.ResponseWriter, r *http.Request, id model.BuildID) {
	build, err := s.plane.Builds.GetBuild(r.Context(), caller(r), id)
	reply(w, r, buildOf(build), err)
}

func (s *server) GetBuildLog(w http.ResponseWriter, r *http.Request, id model.BuildID, params model.GetBuildLogParams) {
	build, entries, err := s.plane.Builds.BuildLog(r.Context(), caller(r), id, params.Offset, 0)
	reply(w, r, model.BuildLog{
		Entries: convert(entries, buildLogEntryOf), NextOffset: params.Offset + len(entries), Done: build.Ended() && len(entries) == 0,
	}, err)
}

func (s *server) CancelBuild(w http.ResponseWriter, r *http.Request, id model.BuildID) {
	if readJSON(w, r, &struct{}{}) {
		reply(w, r, nil, s.plane.Builds.CancelBuild(r.Context(), caller(r), id))
	}
}

func buildOf(b build.Build) model.Build {
	build := model.Build{
		ID:          b.ID,
		Template:    b.Template,
		Status:      string(b.Status),
		Shared:      b.Shared,
		KeyID:       b.KeyID,
		VCPUs:       b.VCPUs,
		MemoryMB:    b.MemoryMiB,
		DiskMB:      b.DiskMiB,
		CreatedAt:   b.Created.UTC(),
		Steps:       b.Steps,
		CachedSteps: b.Cached,
		StoredBytes: b.Stored,
		Image:       b.Image,
	}
	if b.Ended() {
		build.EndedAt = b.Heartbeat.UTC()
	}
	if f := b.Failure; f != nil {
		build.Failure = &model.BuildFailure{Phase: string(f.Phase), Step: f.Step, Code: string(f.Code), Message: f.Message, Output: f.Output}
	}
	if b.Recipe == nil {
		return build
	}
	build.Recipe, _ = recipe.Recast[*model.Recipe](b.Recipe) // the public form takes any recipe
	if s := b.Settings; b.Status == snapshot.Ready {
		build.Settings = &model.Settings{Env: s.Env, User: s.User, WorkDir: s.WorkDir, Entrypoint: s.Entrypoint, Cmd: s.Cmd, Start: s.Start, Ready: s.Ready}
	}
	return build
}

func buildLogEntryOf(e snapshot.LogEntry) model.BuildLogEntry {
	return model.BuildLogEntry{Time: e.Time.UTC(), Level: e.Level, Step: e.Step, Output: e.Output, Message: e.Message}
}
