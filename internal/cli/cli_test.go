package cli

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/cli/cmdline"
)

// runAgainst runs a command line against a stand-in for the API, or with no variables set if that is nil.
func runAgainst(t *testing.T, api http.HandlerFunc, stdin string, args ...string) (stdout, stderr string, status int) {
	t.Helper()
	env := map[string]string{}
	if api != nil {
		server := httptest.NewServer(api)
		defer server.Close()
		env = map[string]string{"YURT_ADDR": server.URL, "YURT_TOKEN": "key", "MINE": "copied"}
	}
	var out, errOut bytes.Buffer
	app := &cmdline.App{In: strings.NewReader(stdin), Out: &out, Err: &errOut, Getenv: func(name string) string { return env[name] }}
	status = app.Run(t.Context(), Root(app), args)
	return out.String(), errOut.String(), status
}

func answer(value any) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _ = json.NewEncoder(w).Encode(value) }
}

func TestMistakesAreNamedBeforeAnyRequest(t *testing.T) {
	for _, test := range []struct {
		line, message string
		status        int
	}{
		{"lisst", "did you mean list", 2},
		{"secret get x", `unknown command "get"`, 2},
		{"inspect", "missing ID", 2},
		{"inspect ", "ID is empty", 2},
		{"inspect a b", `unexpected argument "b"`, 2},
		{"create --memory lots", "want a size", 2},
		{"create --timeout 0", "at least 1s", 2},
		{"create --cpu 0.5", "from 1 to", 2},
		{"create --env UNSET", "UNSET has no value", 2},
		{"create --metadata x", "want KEY=VALUE", 2},
		{"create --allow a.test:http", "a.test:http", 2},
		{"create --allow=", "--allow", 2},
		{"create --credential a.test", "want HOST=SECRET", 2},
		{"create --from=", "it is empty", 2},
		{"create --snapshot-every often", "want a duration", 2},
		{"create --wake-on-request=maybe", "--wake-on-request=false", 2},
		{"fork i1 -n 0", "from 1 to", 2},
		{"snapshot", "missing ID", 2},
		{"snapshot i1 --name 5m", "for a time", 2},
		{"rewind i1", "missing --to", 2},
		{"diff a ", "TO is empty", 2},
		{"run", "missing COMMAND", 125},
		{"run --nope -- true", "unknown flag", 125},
		{"run -- echo \xff", "UTF-8", 125},
		{"exec i1 --", "missing COMMAND", 125},
		{"exec -- ls -l", "missing ID", 125},
		{"cp a:b i1:", "./a:b", 2},
		{"cp a b", "exactly one", 2},
		{"cp i1:a i2:b", "exactly one", 2},
		{"file ls /tmp", "not ID:PATH", 2},
		{"file rm -r i1:", "the path is empty", 2},
		{"forward i1 http", "PORT", 2},
		{"egress set i1", "--reset", 2},
		{"secret put x", "missing --host", 2},
		{"secret put x --host a.test", "the value is empty", 1},
		{"secret put x hunter2 --host a.test", "standard input", 2},
	} {
		_, stderr, status := runAgainst(t, func(_ http.ResponseWriter, r *http.Request) {
			t.Errorf("yurt %s made a request: %s", test.line, r.URL)
		}, "", strings.Split(test.line, " ")...)
		if status != test.status || !strings.Contains(stderr, test.message) || strings.Contains(stderr, "hunter2") {
			t.Errorf("yurt %s: status %d, %q; want %d, %q", test.line, status, stderr, test.status, test.message)
		}
	}
}

func TestWithNoAddressTheErrorSaysHowToStart(t *testing.T) {
	_, stderr, status := runAgainst(t, nil, "", "run", "--", "true")
	if status != 125 || !strings.Contains(stderr, "yurt dev") || !strings.Contains(stderr, `eval "$(yurt env)"`) {
		t.Errorf("status %d, %q", status, stderr)
	}
}

func TestFlagsBecomeTheRequest(t *testing.T) {
	for _, test := range []struct {
		args []string
		want string
	}{
		{[]string{"create"}, `{}`},
		{[]string{"create", "--timeout", "1h30m", "--memory", "1.5G", "--disk", "512", "--cpu", "2", "-e", "MINE", "-e", "A=b=c,d"},
			`{"disk_mb":512,"env":{"A":"b=c,d","MINE":"copied"},"memory_mb":1536,"timeout_seconds":5400,"vcpus":2}`},
		{[]string{"create", "--allow", "pypi,npm", "--allow", "GET,HEAD a.test/x", "--credential", "a.test=s,env=KEY"},
			`{"egress":{"allow":["pypi","npm","GET,HEAD a.test/x"],"credentials":[{"env":"KEY","host":"a.test","secret":"s"}]}}`},
		{[]string{"exec", "-d", "i1", "-u", "root", "ls", "-u", "--", "x"}, `{"background":true,"command":["ls","-u","--","x"],"user":"root"}`},
		{[]string{"exec", "i1", "-di", "--", "-odd"}, `{"background":true,"command":["-odd"],"stdin":true}`},
		{[]string{"secret", "put", "s", "--host", "a.test", "--header", "X-Key"}, `{"header":"X-Key","hosts":["a.test"],"scheme":"header","value":" v "}`},
	} {
		sent := make(chan []byte, 1)
		_, stderr, status := runAgainst(t, func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			sent <- body
			fmt.Fprint(w, "{}")
		}, " v \r\n", test.args...)
		if status != 0 {
			t.Fatalf("%q: status %d, %s", test.args, status, stderr)
		}
		if got := string(<-sent); got != test.want {
			t.Errorf("%q sent\n%s, want\n%s", test.args, got, test.want)
		}
	}
}

func TestGuestTextCannotDriveTheTerminal(t *testing.T) {
	const text = "é\x1b[2J\u009b1m\r\a\tend"
	refuse := func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(http.StatusNotFound)
		answer(model.Error{Code: model.CodeNotFound, Message: text})(w, r)
	}
	commands := answer(model.CommandList{Commands: []model.Command{{Command: []string{text}}}})
	for line, api := range map[string]http.HandlerFunc{
		"ps i1":          commands,
		"ps --json i1":   commands,
		"file ls i1:":    answer(model.FileList{Files: []model.File{{Path: text, Owner: text, LinkTarget: text}}}),
		"file watch i1:": answer(model.FileEvent{Type: text, Name: text}),
		"logs i1":        answer(model.LogEntryList{Entries: []model.LogEntry{{Message: text}}}),
		"egress log i1":  answer(model.DecisionList{Decisions: []model.Decision{{Host: text, Reason: text}}}),
		"file stat i1:x": refuse,
	} {
		stdout, stderr, _ := runAgainst(t, api, "", strings.Fields(line)...)
		shown := stdout + stderr
		if strings.ContainsFunc(shown, func(r rune) bool { return r != '\n' && unicode.IsControl(r) }) || !strings.Contains(shown, `é\`) {
			t.Errorf("yurt %s printed %q", line, shown)
		}
	}
}

func TestListFollowsEveryPage(t *testing.T) {
	stdout, _, _ := runAgainst(t, func(w http.ResponseWriter, r *http.Request) {
		page := model.SandboxList{Sandboxes: []model.Sandbox{{ID: "first"}}, NextCursor: "more"}
		if r.FormValue("cursor") == "more" {
			page = model.SandboxList{Sandboxes: []model.Sandbox{{ID: "second"}}}
		}
		answer(page)(w, r)
	}, "", "list", "-q")
	if stdout != "first\nsecond\n" {
		t.Errorf("listed %q", stdout)
	}
}

func TestAStreamThatStopsEarlyIsNotSuccess(t *testing.T) {
	_, stderr, status := runAgainst(t, answer(model.CommandEvent{Type: model.EventStart, PID: 7}), "", "exec", "i1", "true")
	if status != 125 || !strings.Contains(stderr, "lost the connection") {
		t.Errorf("status %d, %q", status, stderr)
	}
}

func TestCopyIgnoresWhatAGuestCallsAFileAndLinksThatItLeft(t *testing.T) {
	outside := t.TempDir()
	for _, fileType := range []string{model.TypeFile, model.TypeDirectory} {
		dest := t.TempDir()
		target := map[string]string{model.TypeFile: filepath.Join(outside, "new"), model.TypeDirectory: outside}[fileType]
		if err := os.Symlink(target, filepath.Join(dest, "out")); err != nil {
			t.Fatal(err)
		}
		_, stderr, status := runAgainst(t, func(w http.ResponseWriter, r *http.Request) {
			if strings.HasSuffix(r.URL.Path, "/stat") {
				answer(model.File{Name: ".bashrc", Path: "/.bashrc", Type: fileType, Mode: "4755"})(w, r)
				return
			}
			stream := tar.NewWriter(w)
			defer stream.Close()
			_ = stream.WriteHeader(&tar.Header{Name: "new"})
		}, "", "cp", "i1:out", dest)

		escaped, _ := os.ReadDir(outside)
		made, _ := os.ReadDir(dest)
		if len(escaped) != 0 || len(made) != 1 || (status == 0) != (fileType == model.TypeFile) {
			t.Errorf("a %s: status %d, %q; outside holds %v, and the destination %v", fileType, status, stderr, escaped, made)
		}
	}
}

func TestACopyThatBreaksOffLeavesTheOldFile(t *testing.T) {
	dir := t.TempDir()
	file := filepath.Join(dir, "out")
	for _, dest := range []string{dir, file} {
		for length, want := range map[string]string{"3": "new", "100": "older"} {
			if err := os.WriteFile(file, []byte("older"), 0o600); err != nil {
				t.Fatal(err)
			}
			_, stderr, status := runAgainst(t, func(w http.ResponseWriter, r *http.Request) {
				if !strings.HasSuffix(r.URL.Path, "/files") {
					answer(model.File{Type: model.TypeFile, Mode: "0644"})(w, r)
					return
				}
				w.Header().Set("Content-Length", length)
				fmt.Fprint(w, "new")
			}, "", "cp", "i1:out", dest)

			got, _ := os.ReadFile(file)
			if left, _ := os.ReadDir(dir); string(got) != want || len(left) != 1 || (status == 0) != (want == "new") {
				t.Errorf("3 of %s bytes to %s: status %d, %q; the file holds %q, and its directory %v", length, dest, status, stderr, got, left)
			}
		}
	}
}

func TestAWholeHeaderIsNotTakenForAToken(t *testing.T) {
	_, stderr, status := runAgainst(t, answer(model.Secret{}), "Bearer hunter2\n", "secret", "put", "s", "--host", "a.test")
	if status != cmdline.StatusFailed || !strings.Contains(stderr, "token alone") || strings.Contains(stderr, "hunter2") {
		t.Errorf("status %d, %q", status, stderr)
	}
}

func TestAQuotedCommandLineGetsAHint(t *testing.T) {
	for program, hinted := range map[string]bool{"ls -l": true, "nope": false} {
		_, stderr, status := runAgainst(t, func(w http.ResponseWriter, r *http.Request) {
			w.WriteHeader(http.StatusBadRequest)
			answer(model.Error{Code: model.CodeProgramNotFound, Message: "command not found"})(w, r)
		}, "", "exec", "i1", program)
		if status != 127 || strings.Contains(stderr, "sh -c") != hinted {
			t.Errorf("%q: status %d, %q", program, status, stderr)
		}
	}
}
