package e2b

import (
	"cmp"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/api/internal/rest"
	"github.com/yurt-sandbox/yurt/internal/auditlog"
	"github.com/yurt-sandbox/yurt/internal/control/build"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/recipe"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

const (
	uploadRoute = "/templates/uploads"
	// roomForStepsMiB is added to the free space that is asked for. The steps write to a disk of the same size as a
	// sandbox's, which begins empty.
	roomForStepsMiB = 4096
)

type buildAPI struct{ builds Builds }

var errTeams = unsupported("teams; an API key is enough")

type buildRequest struct {
	Name          string   `json:"name"`
	Alias         string   `json:"alias"`
	Tags          []string `json:"tags"`
	TeamID        string   `json:"teamID"`
	CPUCount      int      `json:"cpuCount"`
	MemoryMB      int      `json:"memoryMB"`
	MaxCPUCount   int      `json:"maxCpuCount"`
	MaxMemoryMB   int      `json:"maxMemoryMB"`
	MinFreeDiskMB uint32   `json:"minFreeDiskMb"`
}

func (a buildAPI) request(c call, body buildRequest) error {
	switch {
	case body.TeamID != "":
		return errTeams
	case body.MaxCPUCount != 0 || body.MaxMemoryMB != 0:
		return unsupported("a largest size for a template; a sandbox of any template may ask for any size")
	}
	request := build.Request{
		Template: c.templateRef(cmp.Or(body.Name, body.Alias)), Tags: rest.Map(body.Tags, yurtTag),
		Size: recipe.Size{VCPUs: body.CPUCount, MemoryMiB: body.MemoryMB},
	}
	if body.MinFreeDiskMB > 0 {
		request.Size.DiskMiB = int(body.MinFreeDiskMB) + roomForStepsMiB
	}
	b, err := a.builds.NewBuild(c.Context(), c.caller, request)
	return c.reply(http.StatusAccepted, map[string]any{
		"templateID": b.Template, "buildID": e2bBuild(b.ID), "public": false,
		"names": c.namesOf(build.Template{Name: b.Template}), "aliases": []string{b.Template}, "tags": rest.Map(b.Tags, e2bTag),
	}, err)
}

// uploadLink gives a URL also for files that are there, since the caller may want to replace them.
func (a buildAPI) uploadLink(c call) error {
	upload, err := uploadOf(c.PathValue("hash"))
	if err != nil {
		return err
	}
	present, err := a.builds.HasUpload(c.Context(), c.caller, upload)
	if err != nil {
		return err
	}
	ticket, err := a.builds.UploadTicket(c.Context(), c.caller, upload)
	// The ticket is in the query, which no log of yurt's has.
	link := rest.Link(c.Request, uploadRoute, url.Values{"ticket": {ticket}})
	return c.reply(http.StatusCreated, map[string]any{"present": present, "url": link}, err)
}

// putUpload has no API key: the SDKs take the URL for a bucket's.
func (a buildAPI) putUpload(c call) error {
	if err := auditlog.Begin(c.Context(), "upload.put", ""); err != nil {
		return err
	}
	return a.builds.PutUploadByTicket(c.Context(), c.URL.Query().Get("ticket"), c.Body)
}

func (a buildAPI) start(c call) error {
	id := yurtBuild(c.PathValue("build"))
	err := a.submit(c, id)
	if err == nil {
		return c.reply(http.StatusAccepted, struct{}{}, nil)
	}
	// No SDK tries again after a refusal, so a refused build would otherwise be listed as waiting for hours.
	if fault.CodeOf(err).Status() < http.StatusInternalServerError && fault.CodeOf(err) != fault.Conflict {
		if build, err := a.builds.GetBuild(c.Context(), c.caller, id); err == nil && build.Status == snapshot.Waiting {
			_ = a.builds.RemoveTemplate(c.Context(), c.caller, id, false) // or it expires
		}
	}
	return err
}

func (a buildAPI) submit(c call, id string) error {
	var body definition
	if err := c.decode(&body); err != nil {
		return err
	}
	plan, err := body.recipe(c)
	login, loginErr := body.Registry.login()
	if err = cmp.Or(err, loginErr); err == nil {
		_, err = a.builds.StartBuild(c.Context(), c.caller, id, plan, login)
	}
	return err
}

type buildLogEntry struct {
	Timestamp time.Time `json:"timestamp"`
	Level     string    `json:"level"`
	Message   string    `json:"message"`
}

type buildReason struct {
	Message string `json:"message"`
	Step    string `json:"step,omitempty"`
}

func (a buildAPI) status(c call) error {
	offset, offsetErr := c.number("logsOffset", 0)
	limit, limitErr := c.number("limit", 0)
	if err := cmp.Or(offsetErr, limitErr); err != nil {
		return err
	}
	if level := c.URL.Query().Get("level"); level != "" && level != "debug" && level != "info" {
		return unsupported("a build's log by level")
	}
	build, entries, err := a.builds.BuildLog(c.Context(), c.caller, yurtBuild(c.PathValue("build")), int(offset), int(min(limit, build.MaxLogPage)))
	if err != nil {
		return err
	}
	body := map[string]any{
		"templateID": build.Template, "buildID": e2bBuild(build.ID), "status": statusOf(build), "logs": []string{},
		"logEntries": rest.Map(entries, func(e snapshot.LogEntry) buildLogEntry { return buildLogEntry{e.Time, e.Level, e.Message} }),
	}
	if build.Failure != nil {
		body["reason"] = reasonOf(build)
	}
	return c.reply(http.StatusOK, body, nil)
}

func statusOf(b build.Build) string {
	if b.Status == snapshot.Failed {
		return "error"
	}
	return string(b.Status)
}

// reasonOf numbers the step as the SDK does, which uses the number to find the line of the user's program that added the step.
// The message has the step's last output, since it is all that the exception shows.
func reasonOf(b build.Build) buildReason {
	f := b.Failure
	reason := buildReason{Message: strings.Join(append([]string{f.Message}, f.Output...), "\n"), Step: string(f.Phase)}
	if f.Phase != build.PhaseStep {
		return reason
	}
	var done []recipe.Step // with the one that failed
	if b.Recipe != nil {
		done = b.Recipe.AllSteps()[:f.Step]
	}
	switch number := f.Step - countAmong(done, beforeSteps); {
	case number == 0:
		reason.Step = string(build.PhaseBase)
	case countAmong(done, afterSteps) > 0:
		reason.Step = string(build.PhaseFinalize)
	default:
		reason.Step = strconv.Itoa(number)
	}
	return reason
}
