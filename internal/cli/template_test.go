package cli

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/cli/cmdline"
)

// buildAPI stands in for the API during one build, which ends as outcome. It is away for the second page of the log.
type buildAPI struct {
	outcome model.Build
	request model.BuildRequest
	uploads map[string]bool
	sent    int
	pages   int
}

func (b *buildAPI) serve(w http.ResponseWriter, r *http.Request) {
	refuse := func(status int, code string) {
		w.WriteHeader(status)
		answer(model.Error{Code: code, Message: code})(w, r)
	}
	switch upload, isUpload := strings.CutPrefix(r.URL.Path, "/v1/uploads/"); {
	case isUpload && r.Method == http.MethodPut:
		content, _ := io.ReadAll(r.Body)
		b.uploads[fmt.Sprintf("sha256:%x", sha256.Sum256(content))] = true
		b.sent++
	case isUpload && !b.uploads[upload]:
		refuse(http.StatusNotFound, model.CodeNotFound)
	case isUpload:
	case r.URL.Path == "/v1/builds":
		b.request, b.pages = model.BuildRequest{}, 0
		_ = json.NewDecoder(r.Body).Decode(&b.request)
		answer(model.Build{ID: b.outcome.ID})(w, r)
	case !strings.HasSuffix(r.URL.Path, "/log"):
		answer(b.outcome)(w, r)
	case r.URL.Query().Get("offset") == "0":
		answer(model.BuildLog{NextOffset: 2, Entries: []model.BuildLogEntry{
			{Level: "info", Message: "Step 1/2 (cached): COPY"}, {Level: "info", Output: true, Message: "a\tb\x1b[2J"},
		}})(w, r)
	case b.pages == 0:
		b.pages++
		refuse(http.StatusServiceUnavailable, model.CodeUnavailable)
	default:
		answer(model.BuildLog{NextOffset: 2, Done: true})(w, r)
	}
}

func inProject(t *testing.T) *buildAPI {
	t.Chdir(t.TempDir())
	for name, content := range map[string]string{"Dockerfile": "FROM debian\nARG V\nCOPY app.py /a/\nCOPY app.py /b/\n", "app.py": "pass"} {
		if err := os.WriteFile(name, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return &buildAPI{outcome: model.Build{ID: "build-1", Status: model.BuildReady}, uploads: map[string]bool{}}
}

func TestABuildSendsFilesOnceAndPrintsOnlyItsID(t *testing.T) {
	api := inProject(t)
	for range 2 {
		stdout, stderr, status := runAgainst(t, api.serve, "", "template", "build", "web:v1", "--build-arg", "V=1")
		if status != 0 || stdout != "build-1\n" || !strings.HasSuffix(stderr, "build-1\nStep 1/2 (cached): COPY\n  | a    b\\x1b[2J\n") {
			t.Fatalf("status %d, %q, %q", status, stdout, stderr)
		}
	}
	if r := api.request.Recipe; api.sent != 1 || r.Base.Image != "debian" || !api.uploads[r.Steps[len(r.Steps)-1].Copy.Upload] {
		t.Errorf("sent %d uploads, %v, for %+v", api.sent, api.uploads, r)
	}
}

func TestAFailedBuildNamesItsStepAndPrintsNoID(t *testing.T) {
	api := inProject(t)
	api.outcome.Status, api.outcome.Failure = model.BuildFailed, &model.BuildFailure{Step: 2, Message: "step 2 (RUN make) failed"}
	stdout, stderr, status := runAgainst(t, api.serve, "", "template", "build", "web")
	if status != cmdline.StatusFailed || stdout != "" || !strings.HasSuffix(stderr, "yurt: step 2 (RUN make) failed\n") {
		t.Errorf("status %d, %q, %q", status, stdout, stderr)
	}
	if stdout, _, status = runAgainst(t, api.serve, "", "template", "build", "web", "--json"); status != cmdline.StatusFailed || !strings.Contains(stdout, `"step": 2`) {
		t.Errorf("with --json: status %d, %q", status, stdout)
	}
}

func TestCtrlCCancelsABuild(t *testing.T) {
	cancelled := ""
	stdout, stderr, status := runAgainst(t, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case strings.HasSuffix(r.URL.Path, "/cancel"):
			cancelled = r.URL.Path
		case strings.HasSuffix(r.URL.Path, "/log"):
			self, _ := os.FindProcess(os.Getpid())
			if err := self.Signal(os.Interrupt); err != nil {
				t.Error(err)
			}
			<-r.Context().Done()
		default:
			answer(model.Build{ID: "build-1"})(w, r)
		}
	}, "", "template", "build", "web", "--from", "slim")
	if status != 130 || stdout != "" || cancelled != "/v1/builds/build-1/cancel" {
		t.Errorf("status %d, %q, %q, and it cancelled %q", status, stdout, stderr, cancelled)
	}
}

func TestBuildFlagsReachTheRequest(t *testing.T) {
	api := inProject(t)
	archive := fmt.Sprintf("sha256:%x", sha256.Sum256([]byte("pass")))
	for line, want := range map[string]model.BuildRequest{
		"--image a --registry-secret s -t x -t y": {Tags: []string{"x", "y"}, Recipe: model.Recipe{Base: model.Base{Image: "a", RegistrySecret: "s"}}},
		"--archive app.py --no-cache --shared":    {NoCache: true, Shared: true, Recipe: model.Recipe{Base: model.Base{Archive: archive}}},
		"--sandbox i1 --cpu 2 --memory 1G --disk 2G --pool p --allow pypi": {
			VCPUs: 2, MemoryMB: 1024, DiskMB: 2048, Pool: "p", Egress: model.Egress{Allow: []string{"pypi"}}, Recipe: model.Recipe{Base: model.Base{Sandbox: "i1"}},
		},
		`--from a --start ["/a","b"] --ready=`: {Recipe: model.Recipe{Base: model.Base{Template: "a"}, Start: []string{"/a", "b"}, Ready: []string{}}},
		"--from a --ready [\t-e\tx\t]":         {Recipe: model.Recipe{Base: model.Base{Template: "a"}, Ready: []string{"/bin/sh", "-c", "[\t-e\tx\t]"}}},
		"--from a -f -":                        {Recipe: model.Recipe{Base: model.Base{Template: "a"}, Escape: `\`, Cmd: []string{"x"}}},
	} {
		want.Template = "web"
		_, stderr, status := runAgainst(t, api.serve, "FROM debian\nCMD [\"x\"]", strings.Split("template build web "+line, " ")...)
		if status != 0 || !reflect.DeepEqual(api.request, want) {
			t.Errorf("%s: status %d, %q, %+v", line, status, stderr, api.request)
		}
	}
}

func TestMistakesInABuildAreNamedBeforeAnyRequest(t *testing.T) {
	inProject(t)
	for line, want := range map[string]string{
		"--image a --from b":           "at most one",
		"--image a --build-arg A=1":    "needs a Dockerfile",
		"--from a --registry-secret s": "needs an image",
		"--archive .":                  "not a regular file",
		"Dockerfile":                   "--file",
		t.TempDir():                    "there is no",
		"-f -":                         "line 2: ONBUILD",
	} {
		_, stderr, status := runAgainst(t, func(_ http.ResponseWriter, r *http.Request) {
			t.Errorf("%s made a request: %s", line, r.URL)
		}, "FROM a\nONBUILD RUN a", strings.Split("template build web "+line, " ")...)
		if status == 0 || !strings.Contains(stderr, want) {
			t.Errorf("%s: status %d, %q; want %q", line, status, stderr, want)
		}
	}
}

func TestInspectShowsTheBuildThatACreateWouldRun(t *testing.T) {
	web := model.Template{
		Name: "web", Tags: []model.Tag{{Tag: "latest", Build: "build-2"}, {Tag: "v1", Build: "build-1"}},
		Builds: []model.Build{{ID: "build-3", Status: model.BuildFailed}, {ID: "build-2"}, {ID: "build-1"}},
	}
	api := func(w http.ResponseWriter, r *http.Request) {
		if id, isBuild := strings.CutPrefix(r.URL.Path, "/v1/builds/"); isBuild {
			answer(model.Build{ID: id})(w, r)
		} else {
			answer(web)(w, r)
		}
	}
	for ref, want := range map[string]string{"web": "build-2", "web:v1": "build-1", "build-3": "build-3"} {
		stdout, _, _ := runAgainst(t, api, "", "template", "inspect", ref, "--json")
		var got struct {
			Build  model.Build
			Builds []model.Build
		}
		if err := json.Unmarshal([]byte(stdout), &got); err != nil || got.Build.ID != want || len(got.Builds) != 3 {
			t.Errorf("%s: %s", ref, stdout)
		}
	}
	stdout, _, _ := runAgainst(t, answer(model.TemplateList{Templates: []model.Template{web}}), "", "template", "list")
	if rows := strings.Split(strings.TrimSpace(stdout), "\n")[1:]; len(rows) != 3 || strings.Fields(rows[0])[1] != "-" || strings.Fields(rows[0])[4] != model.BuildFailed {
		t.Errorf("the list hides the build that failed: %q", rows)
	}
}
