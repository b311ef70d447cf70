package e2b_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/api/e2b"
	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/sandboxes"
	"github.com/yurt-sandbox/yurt/internal/control/snapshots"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

// machine has one sandbox, the template base, and the snapshots named in stored. It notes what it is told to do.
type machine struct {
	fake
	sandbox sandboxes.Sandbox
	refusal error
	stored  []string
	did     []string
}

func (m *machine) note(format string, args ...any) {
	m.did = append(m.did, fmt.Sprintf(format, args...))
}

func (m *machine) Get(context.Context, auth.Caller, string) (sandboxes.Sandbox, error) {
	return m.sandbox, nil
}

func (m *machine) Destroy(context.Context, auth.Caller, string) error {
	m.note("destroy")
	return nil
}

func (m *machine) Pause(context.Context, auth.Caller, string) (sandboxes.Sandbox, bool, error) {
	m.note("pause")
	return m.sandbox, m.sandbox.State == sandboxes.Running, m.refusal
}

func (m *machine) PauseDiskOnly(context.Context, auth.Caller, string) (sandboxes.Sandbox, bool, error) {
	m.note("pause the disk")
	return m.sandbox, true, nil
}

func (m *machine) Resume(_ context.Context, _ auth.Caller, _ string, timeout time.Duration) (sandboxes.Resumed, error) {
	m.note("resume %s", timeout)
	return sandboxes.Resumed{Started: m.sandbox.State == sandboxes.Paused}, nil
}

func (m *machine) ResumeFromDisk(_ context.Context, _ auth.Caller, _ string, timeout time.Duration) (sandboxes.Resumed, error) {
	m.note("boot %s", timeout)
	return sandboxes.Resumed{Started: true}, nil
}

func (m *machine) List(_ context.Context, _ auth.Caller, r sandboxes.ListRequest) (sandboxes.Page, error) {
	m.note("list %s", r.State)
	return sandboxes.Page{}, nil
}

func (m *machine) Create(_ context.Context, _ auth.Caller, r sandboxes.CreateRequest) (sandboxes.Created, error) {
	if r.Snapshot == "" && r.Template != "base" {
		return sandboxes.Created{}, fault.New(fault.TemplateNotFound, "no template")
	}
	pool := spec.Lifecycle{PauseAtTimeout: true}
	m.note("create %s|%s", r.Template, r.Snapshot)
	if asked := r.Lifecycle.PauseDiskOnly; asked != nil {
		m.note("disk only %t", *asked)
	}
	return sandboxes.Created{Sandbox: sandboxes.Sandbox{Ref: tracker.Ref{Lifecycle: pool.With(r.Lifecycle)}}}, nil
}

func (m *machine) Fork(_ context.Context, _ auth.Caller, r sandboxes.ForkRequest) (sandboxes.Forked, error) {
	m.note("fork %d for %s", r.Count, r.Timeout)
	return sandboxes.Forked{Children: []sandboxes.Child{{}, {Err: fault.New(fault.NoCapacity, "no room")}}}, nil
}

// itsSnapshots is a machine as e2b.Snapshots, whose Get and List would clash with those for sandboxes.
type itsSnapshots struct{ *machine }

func (m itsSnapshots) Take(_ context.Context, _ auth.Caller, _ string, r snapshots.Request) (snapshots.Snapshot, error) {
	m.note("snapshot %q, kept %t", r.Name, r.Kept)
	if r.DiskOnly {
		m.note("disk only")
	}
	return snapshots.Snapshot{Info: snapshot.Info{ID: "id"}, Names: strings.Fields(r.Name)}, nil
}

func (m itsSnapshots) Get(_ context.Context, _ auth.Caller, ref string) (snapshots.Snapshot, error) {
	if m.refusal == nil && !slices.Contains(m.stored, ref) {
		return snapshots.Snapshot{}, fault.New(fault.SnapshotNotFound, "no snapshot")
	}
	return snapshots.Snapshot{}, m.refusal
}

func (m itsSnapshots) List(_ context.Context, _ auth.Caller, r snapshots.ListRequest) (snapshots.Page, error) {
	m.note("%s", slices.DeleteFunc(m.stored, func(name string) bool { return !r.Named(name) }))
	return snapshots.Page{}, nil
}

func (m itsSnapshots) Delete(_ context.Context, _ auth.Caller, ref string) error {
	m.note("delete %s", ref)
	return nil
}

func TestTimeMachineAnswersAsTheSDKsExpect(t *testing.T) {
	const unsupported = "not supported by yurt: "
	type setup func(*machine)
	paused := func(m *machine) { m.sandbox.State = sandboxes.Paused }
	pausesAtTimeout := func(m *machine) { m.sandbox.Lifecycle.PauseAtTimeout = true }
	keepsItsDisk := func(m *machine) { m.sandbox.Lifecycle = spec.Lifecycle{PauseAtTimeout: true, PauseDiskOnly: true} }
	healthy := func(m *machine) {
		m.guest = func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) }
	}
	refuses := func(code fault.Code) setup { return func(m *machine) { m.refusal = fault.New(code, "refused") } }
	for _, test := range []struct {
		given      setup
		line, body string
		status     int
		reply, did string
	}{
		{nil, "POST /sandboxes/i/pause", "", 204, "", "pause"},
		{paused, "POST /sandboxes/i/pause", "", 409, "already paused", "pause"},
		{refuses(fault.Conflict), "POST /sandboxes/i/pause", "", 400, "refused", "pause"},
		{nil, "POST /sandboxes/i/pause", `{"memory": false}`, 204, "", "pause the disk"},
		{healthy, "POST /sandboxes/i/pause", `{"requireHealthyGuest": true}`, 204, "", "pause"},
		{nil, "POST /sandboxes/i/pause", `{"requireHealthyGuest": true}`, 503, "does not answer", ""},
		{nil, "PUT /sandboxes/i/paused-retention", `{"pausedRetentionSeconds": null}`, 204, "", ""},
		{nil, "PUT /sandboxes/i/paused-retention", `{"pausedRetentionSeconds": 3153600000}`, 400, unsupported, ""},

		{nil, "POST /v2/sandboxes/i/connect", "", 200, "", "resume 5m0s"},
		{paused, "POST /v2/sandboxes/i/connect", `{"timeout": 9, "cpuCount": 2}`, 201, "", "resume 9s"},
		{paused, "POST /v2/sandboxes/i/connect", `{"cpuCount": 4}`, 400, unsupported, ""},
		{paused, "POST /v2/sandboxes/i/connect", `{"memory": false}`, 201, "", "boot 5m0s"},
		{paused, "POST /sandboxes/i/resume", `{"autoPause": false}`, 201, "", "resume 15s"},
		{paused, "POST /sandboxes/i/resume", `{"autoPause": true}`, 400, unsupported, ""},
		{nil, "POST /sandboxes/i/resume", "", 409, "already running", "resume 15s"},

		{nil, "POST /sandboxes/i/timeout", `{"timeout": 0}`, 204, "", "destroy"},
		{pausesAtTimeout, "POST /sandboxes/i/timeout", `{"timeout": 0}`, 204, "", "pause"},
		{keepsItsDisk, "POST /sandboxes/i/timeout", `{"timeout": 0}`, 204, "", "pause the disk"},
		{paused, "POST /sandboxes/i/timeout", `{"timeout": 0}`, 404, "paused", ""},

		{nil, "GET /v2/sandboxes?state=paused", "", 200, "[]", "list paused"},
		{nil, "GET /v2/sandboxes?state=paused,running", "", 200, "[]", "list "},
		{nil, "GET /sandboxes", "", 200, "[]", "list running"},

		{nil, "POST /v2/sandboxes", `{"templateID": "base"}`, 201, `{"onTimeout":"pause","autoResume":false}`, "create base|"},
		{nil, "POST /v2/sandboxes", `{"templateID": "base", "autoPause": false, "autoResume": {"enabled": true}}`, 201, `{"onTimeout":"kill","autoResume":true}`, "create base|"},
		{nil, "POST /v2/sandboxes", `{"templateID": "base", "autoPause": true, "autoPauseMemory": true}`, 201, "", "create base|"},
		{nil, "POST /v2/sandboxes", `{"templateID": "base", "autoPause": true, "autoPauseMemory": false}`, 201, "", "create base|; disk only true"},
		{nil, "POST /v2/sandboxes", `{"templateID": "base", "autoPauseMemory": false}`, 400, "needs autoPause", ""},
		{nil, "POST /v2/sandboxes", `{"templateID": "base", "autoPause": true, "autoPauseMemory": false, "autoResume": {"enabled": true}}`, 400, "autoResume", ""},
		{nil, "POST /v2/sandboxes", `{"templateID": "default/base:default"}`, 201, "", "create |base"},
		{nil, "POST /v2/sandboxes", `{"templateID": "A:v1"}`, 201, "", "create |a:v1"},
		{nil, "POST /v2/sandboxes", `{"templateID": "` + public + `-12345678"}`, 201, "", "create |" + public + "-12345678"},
		{nil, "POST /v2/sandboxes", `{"templateID": "b"}`, 404, "no template", ""},
		{refuses(fault.Unavailable), "POST /v2/sandboxes", `{"templateID": "a"}`, 503, "refused", ""},

		{nil, "POST /sandboxes/i/fork", `{"count": 2}`, 201, `}},{"error":{"code":503,"message":"no room"`, "fork 2 for 15s"},
		{nil, "POST /sandboxes/i/fork", `{"count": 0}`, 400, "at least 1", ""},

		{nil, "POST /sandboxes/i/snapshots", "{}", 201, `{"snapshotID":"id","names":[]}`, `snapshot "", kept true`},
		{nil, "POST /sandboxes/i/snapshots", `{"name": "A"}`, 201, `{"snapshotID":"default/a:default","names":["default/a:default"]}`, `snapshot "a", kept true`},
		{nil, "POST /sandboxes/i/snapshots", `{"name": ":default"}`, 400, "cannot name", ""},
		{nil, "POST /sandboxes/i/snapshots", `{"memory": false}`, 201, "", `snapshot "", kept true; disk only`},
		{nil, "GET /snapshots?name=a", "", 200, "[]", "[a a:v1]"},
		{nil, "GET /snapshots?name=default/a:default", "", 200, "[]", "[a]"},
		{nil, "DELETE /templates/default%2Fa%3Av1", "", 204, "", "delete a:v1"},
	} {
		m := &machine{sandbox: sandboxes.Sandbox{State: sandboxes.Running, VCPUs: 2}, stored: []string{"a", "a:v1", "ab", "base"}}
		if test.given != nil {
			test.given(m)
		}
		method, url, _ := strings.Cut(test.line, " ")
		request, reply := httptest.NewRequest(method, url, strings.NewReader(test.body)), httptest.NewRecorder()
		request.Header.Set("X-API-Key", key)
		e2b.New(e2b.Services{Gate: m, Sandboxes: m, Traffic: m, Snapshots: itsSnapshots{m}}, e2b.Config{}, nil).ServeHTTP(reply, request)
		if did := strings.Join(m.did, "; "); reply.Code != test.status || !strings.Contains(reply.Body.String(), test.reply) || did != test.did {
			t.Errorf("%s %s: %d %s, did %q; want %d %s, %q", test.line, test.body, reply.Code, reply.Body, did, test.status, test.reply, test.did)
		}
	}
}
