package v1

import (
	"cmp"
	"net/http"

	"github.com/yurt-sandbox/yurt/api/internal/rest"
	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/control/build"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/recipe"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

type templateAPI struct{ builds *build.Service }

func (a templateAPI) list(c call) error {
	templates, err := a.builds.ListTemplates(c.Context(), c.caller)
	return c.reply(model.TemplateList{Templates: rest.Map(templates, templateOf)}, err)
}

func (a templateAPI) get(c call) error {
	template, err := a.builds.GetTemplate(c.Context(), c.caller, c.PathValue("template"))
	return c.reply(templateOf(template), err)
}

func (a templateAPI) remove(c call, params model.RemoveTemplateParams) error {
	return c.reply(nil, a.builds.RemoveTemplate(c.Context(), c.caller, c.PathValue("template"), params.Shared))
}

func (a templateAPI) tag(c call, request model.TagRequest) error {
	build, err := a.builds.TagBuild(c.Context(), c.caller, c.PathValue("template"), request.Tags)
	return c.reply(buildOf(build), err)
}

func templateOf(t build.Template) model.Template {
	return model.Template{Name: t.Name, BuiltIn: t.BuiltIn, Shared: t.Shared, Tags: rest.Map(t.Tags, tagOf), Builds: rest.Map(t.Builds, buildOf)}
}

func tagOf(t snapshot.Tag) model.Tag {
	return model.Tag{Tag: t.Tag, Build: t.Build, SetAt: t.Time.UTC()}
}

type buildAPI struct{ builds *build.Service }

func (a buildAPI) checkUpload(c call) error {
	name := recipe.Upload(c.PathValue("upload"))
	found, err := a.builds.HasUpload(c.Context(), c.caller, name)
	if err == nil && !found {
		err = fault.New(fault.NotFound, "there is no upload %s", name)
	}
	return c.reply(nil, err)
}

func (a buildAPI) putUpload(c call) error {
	content, err := upload(c.Request)
	if err != nil {
		return err
	}
	return c.reply(nil, a.builds.PutUpload(c.Context(), c.caller, recipe.Upload(c.PathValue("upload")), content))
}

func (a buildAPI) start(c call, request model.BuildRequest) error {
	plan, err := recipeFor(request)
	if err != nil {
		return err
	}
	waiting, err := a.builds.NewBuild(c.Context(), c.caller, build.Request{Template: request.Template, Tags: request.Tags, Shared: request.Shared, Size: plan.Size})
	if err != nil {
		return err
	}
	started, err := a.builds.StartBuild(c.Context(), c.caller, waiting.ID, plan, nil)
	if err != nil {
		// The caller never learns this id. If it stays, it expires.
		_ = a.builds.RemoveTemplate(c.Context(), c.caller, waiting.ID, waiting.Shared)
		return err
	}
	return c.replyAt(http.StatusAccepted, "/v1/builds/"+started.ID, buildOf(started))
}

func recipeFor(request model.BuildRequest) (recipe.Recipe, error) {
	plan, err := recipe.Recast[recipe.Recipe](request.Recipe)
	plan.Size = recipe.Size{VCPUs: request.VCPUs, MemoryMiB: request.MemoryMB, DiskMiB: request.DiskMB}
	plan.Pool, plan.Egress, plan.Force = request.Pool, egressRequest(request.Egress).Request, request.NoCache
	return plan, cmp.Or(err, plan.Validate())
}

func (a buildAPI) get(c call) error {
	build, err := a.builds.GetBuild(c.Context(), c.caller, c.PathValue("build"))
	return c.reply(buildOf(build), err)
}

func (a buildAPI) log(c call, params model.GetBuildLogParams) error {
	build, entries, err := a.builds.BuildLog(c.Context(), c.caller, c.PathValue("build"), params.Offset, 0)
	return c.reply(model.BuildLog{
		Entries: rest.Map(entries, buildLogEntryOf), NextOffset: params.Offset + len(entries), Done: build.Ended() && len(entries) == 0,
	}, err)
}

func (a buildAPI) cancel(c call, _ struct{}) error {
	return c.reply(nil, a.builds.CancelBuild(c.Context(), c.caller, c.PathValue("build")))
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
		build.Settings = &model.Settings{
			Env: s.Env, User: s.User, WorkDir: s.WorkDir, Entrypoint: s.Entrypoint, Cmd: s.Cmd, Start: s.Start, Ready: s.Ready, Systemd: s.Systemd,
		}
	}
	return build
}

func buildLogEntryOf(e snapshot.LogEntry) model.BuildLogEntry {
	return model.BuildLogEntry{Time: e.Time.UTC(), Level: e.Level, Step: e.Step, Output: e.Output, Message: e.Message}
}
