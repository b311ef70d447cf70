package e2b_test

import (
	"context"
	"encoding/json"
	"io"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/api/e2b"
	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/build"
	"github.com/yurt-sandbox/yurt/internal/control/sandboxes"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/recipe"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

const (
	buildID   = "build-0123456789ab4def8123456789abcdef"
	buildUUID = "01234567-89ab-4def-8123-456789abcdef"
	start     = "POST /v2/templates/web/builds/" + buildUUID
)

// workshop has the templates "web", "both", which is a snapshot too, and "new", whose only build failed.
type workshop struct {
	e2b.Builds
	machine
	build build.Build
}

func newWorkshop() *workshop {
	return &workshop{machine: machine{stored: []string{"both", "saved"}}, build: build.Build{Record: snapshot.Record{ID: buildID, Template: "web", Status: snapshot.Waiting}}}
}

func (w *workshop) call(line, body string) *httptest.ResponseRecorder {
	method, url, _ := strings.Cut(line, " ")
	request, reply := httptest.NewRequest(method, url, strings.NewReader(body)), httptest.NewRecorder()
	if method != "PUT" {
		request.Header.Set("X-API-Key", key)
	}
	e2b.New(e2b.Services{Gate: w, Sandboxes: w, Traffic: w, Snapshots: itsSnapshots{&w.machine}, Builds: w}, e2b.Config{}, nil).ServeHTTP(reply, request)
	return reply
}

func (w *workshop) ListTemplates(context.Context, auth.Caller) ([]build.Template, error) {
	tags := []snapshot.Tag{{Tag: "latest", Build: buildID}, {Tag: "v1", Build: buildID}}
	builds := []build.Build{
		{Record: snapshot.Record{Status: snapshot.Failed, Created: time.Unix(2, 0)}},
		{Record: snapshot.Record{ID: buildID, Status: snapshot.Ready, Created: time.Unix(1, 0)}},
	}
	return []build.Template{{Name: "both", Tags: tags}, {Name: "new", Builds: builds[:1]}, {Name: "web", Tags: tags, Builds: builds}}, nil
}

func (w *workshop) GetTemplate(ctx context.Context, c auth.Caller, ref string) (build.Template, error) {
	all, _ := w.ListTemplates(ctx, c)
	if i := slices.IndexFunc(all, func(t build.Template) bool { return t.Name == strings.Split(ref, ":")[0] }); i >= 0 {
		return all[i], nil
	}
	return build.Template{}, fault.New(fault.TemplateNotFound, "no template")
}

func (w *workshop) Create(_ context.Context, _ auth.Caller, r sandboxes.CreateRequest) (sandboxes.Created, error) {
	w.note("create %s|%s", r.Template, r.Snapshot)
	return sandboxes.Created{}, nil
}

func (w *workshop) RemoveTemplate(_ context.Context, _ auth.Caller, ref string, _ bool) error {
	w.note("remove %s", ref)
	return nil
}

func (w *workshop) NewBuild(_ context.Context, _ auth.Caller, r build.Request) (build.Build, error) {
	w.note("new %s %s %v", r.Template, r.Tags, r.Size)
	return w.build, nil
}

func (w *workshop) GetBuild(context.Context, auth.Caller, string) (build.Build, error) {
	return w.build, nil
}

func (w *workshop) StartBuild(_ context.Context, _ auth.Caller, _ string, r recipe.Recipe, login *build.RegistryLogin) (build.Build, error) {
	text, _ := json.Marshal(r)
	if w.note("%s", text); login != nil {
		w.note("as %s %s", login.User, string(login.Password))
	}
	w.build.Recipe = &r
	return w.build, r.Validate()
}

func (w *workshop) BuildLog(_ context.Context, _ auth.Caller, id string, offset, _ int) (build.Build, []snapshot.LogEntry, error) {
	w.note("log %s from %d", id, offset)
	return w.build, nil, nil
}

func (*workshop) HasUpload(context.Context, auth.Caller, recipe.Upload) (bool, error) {
	return true, nil
}

func (*workshop) UploadTicket(_ context.Context, _ auth.Caller, name recipe.Upload) (string, error) {
	return string(name), nil
}

func (w *workshop) PutUploadByTicket(_ context.Context, ticket string, content io.Reader) error {
	text, err := io.ReadAll(content)
	w.note("put %s %s", ticket, text)
	return err
}

func TestTemplatesAnswerAsTheSDKsExpect(t *testing.T) {
	const unsupported, dropped = "not supported by yurt: ", "remove " + buildID
	for _, test := range []struct {
		line, body string
		status     int
		reply, did string
	}{
		{"POST /v3/templates", `{"name": "default/Web:default", "tags": ["V1"], "cpuCount": 2}`, 202, buildUUID, "new web:latest [v1] {2 0 0}"},
		{"POST /v3/templates", `{"alias": "web", "minFreeDiskMb": 1000}`, 202, `"tags":[]`, "new web [] {0 0 5096}"},
		{"POST /v3/templates", `{"name": "web", "maxMemoryMB": 4096}`, 400, unsupported, ""},
		{"PATCH /v2/templates/web", `{"public": true}`, 400, unsupported, ""},

		{"GET https://api.example/templates/web/files/0123abcd", "", 201, `"present":true,"url":"https://api.example/templates/uploads?ticket=key%3A0123abcd"`, ""},
		{"GET /templates/web/files/NOPE", "", 400, "not a hash", ""},
		{"PUT /templates/uploads?ticket=key%3A0123abcd", "files", 200, "", "put key:0123abcd files"},

		{start, `{"fromImage": "e2bdev/base", "force": true}`, 202, "", `{"base":{"template":"base"},"force":true}`},
		{start, `{"fromTemplate": "slim:default", "readyCmd": "true"}`, 202, "", `{"base":{"template":"slim"},"ready":["/bin/bash","-l","-c","true"]}`},
		{start, `{"fromTemplate": "a", "steps": [{"type": "COPY", "args": ["s", "d", "", "0750"], "filesHash": "0123abcd", "force": true}]}`, 202, "",
			`{"base":{"template":"a"},"steps":[{"copy":{"upload":"key:0123abcd","sources":["s"],"to":"d","as_user":true,"mode":488},"force":true}]}`},
		{start, `{"fromTemplate": "a", "steps": [{"type": "ENV", "args": ["A", ""]}]}`, 202, "", `{"base":{"template":"a"},"steps":[{"env":[{"name":"A","value":""}]}]}`},
		{start, `{"fromTemplate": "a", "steps": [{"type": "ENV", "args": ["A", "1", "B"]}]}`, 400, "step 1: ENV", dropped},
		{start, `{"fromTemplate": "a", "steps": [{"type": "RUN"}]}`, 400, "step 1: RUN", dropped},
		{start, `{"fromTemplate": "a", "steps": [{"type": "VOLUME", "args": ["/a"]}]}`, 400, unsupported + "step 1", dropped},
		{start, `{"fromImage": "a", "fromImageRegistry": {"type": "aws"}}`, 400, unsupported, dropped},
		{start, `{}`, 400, "exactly one", dropped},
		{"GET /templates/web/builds/" + buildUUID + "/status?logsOffset=7", "", 200, `"logEntries":[],"logs":[],"status":"waiting"`, "log " + buildID + " from 7"},

		{"GET /templates/aliases/web", "", 200, `"templateID":"web"`, ""},
		{"GET /templates/aliases/new", "", 404, "no build", ""},
		{"GET /templates/web/tags", "", 200, `"tag":"default"`, ""},
		{"GET /templates/web/builds?statuses=error,building", "", 200, `"status":"error","tags":[]`, ""},
		{"GET /templates/web/builds?tags=latest", "", 200, `[{"buildID":"` + buildUUID, ""},
		{"GET /v2/templates/web", "", 200, `"buildStatus":"error","defaultBuild":{"buildID":"` + buildUUID, ""},
		{"GET /v2/templates?nextToken=new", "", 200, `[{"templateID":"web"`, ""},
		{"DELETE /templates/tags", `{"name": "web", "tags": ["default", "gone"]}`, 204, "", "remove web:latest"},

		{"POST /v2/sandboxes", `{"templateID": "default/web:default"}`, 201, "", "create web|"},
		{"POST /v2/sandboxes", `{"templateID": "web:` + buildUUID + `"}`, 201, "", "create " + buildID + "|"},
		{"POST /v2/sandboxes", `{"templateID": "` + buildID + `"}`, 201, "", "create " + buildID + "|"},
		{"POST /v2/sandboxes", `{"templateID": "both"}`, 201, "", "create both|"},
		{"POST /v2/sandboxes", `{"templateID": "default/both:default"}`, 201, "", "create |both"},

		{"DELETE /templates/default%2Fweb", "", 204, "", "remove web"},
		{"DELETE /templates/saved", "", 204, "", "delete saved"},
		{"DELETE /templates/both", "", 409, "both a template and a snapshot", ""},
		{"DELETE /templates/default%2Fweb%3Adefault", "", 204, "", "delete web"},
		{"DELETE /templates/web%3Adefault", "", 400, "remove_tags", ""},
	} {
		w := newWorkshop()
		reply := w.call(test.line, test.body)
		if did := strings.Join(w.did, "; "); reply.Code != test.status || !strings.Contains(reply.Body.String(), test.reply) || did != test.did {
			t.Errorf("%s %s: %d %s, did %s; want %d %s, %s", test.line, test.body, reply.Code, reply.Body, did, test.status, test.reply, test.did)
		}
	}
}

func TestAServiceAccountBecomesALoginOfOneLine(t *testing.T) {
	w := newWorkshop()
	w.call(start, `{"fromImage": "a", "fromImageRegistry": {"type": "gcp", "serviceAccountJson": "{\n \"a\": 1\n}\n"}}`)
	if !slices.Contains(w.did, `as _json_key {"a":1}`) {
		t.Error(w.did)
	}
}

func TestARefusedStartLeavesAFinishedBuildAlone(t *testing.T) {
	w := newWorkshop()
	w.build.Status = snapshot.Ready
	if reply := w.call(start, `{}`); reply.Code != 400 || w.did != nil {
		t.Error(reply.Code, w.did)
	}
}

func TestAFailedStepHasTheNumberThatTheSDKGaveIt(t *testing.T) {
	for _, test := range []struct {
		base   string
		failed int
		want   string
	}{{"fromTemplate", 1, "1"}, {"fromImage", 1, "base"}, {"fromImage", 2, "base"}, {"fromImage", 3, "1"}, {"fromImage", 4, "finalize"}} {
		w := newWorkshop()
		w.call(start, `{"`+test.base+`": "a", "steps": [{"type": "RUN", "args": ["false"]}]}`)
		w.build.Status, w.build.Failure = snapshot.Failed, &build.Failure{Phase: build.PhaseStep, Step: test.failed, Message: "failed", Output: []string{"why"}}
		want := `"reason":{"message":"failed\nwhy","step":"` + test.want + `"},"status":"error"`
		if got := w.call("GET /templates/web/builds/"+buildUUID+"/status", "").Body.String(); !strings.Contains(got, want) {
			t.Errorf("%v: %s", test, got)
		}
	}
}
