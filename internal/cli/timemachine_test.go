package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/cli/cmdline"
)

func TestVerbsOfTheTimeMachineBecomeRequests(t *testing.T) {
	for line, want := range map[string]string{
		"pause i1":                              `POST /v1/sandboxes/i1/pause`,
		"resume i1 --timeout 1h":                `POST /v1/sandboxes/i1/resume {"timeout_seconds":3600}`,
		"fork -n 3 i1 --metadata a=b":           `POST /v1/fork {"count":3,"from":"i1","metadata":{"a":"b"}}`,
		"snapshot i1 --name list":               `POST /v1/sandboxes/i1/snapshots {"name":"list"}`,
		"snapshot list i1 --kept":               `GET /v1/snapshots?kept=true&sandbox=i1`,
		"snapshot rm ../secrets/a":              `DELETE /v1/snapshots/%2E%2E%2Fsecrets%2Fa`,
		"snapshot rewrap":                       `POST /v1/rewrap`,
		"rewind i1 --to 1h30m":                  `POST /v1/sandboxes/i1/rewind {"seconds_ago":5400}`,
		"rewind i1 --to 42":                     `POST /v1/sandboxes/i1/rewind {"snapshot":"42"}`,
		"rewind i1 --to ms":                     `POST /v1/sandboxes/i1/rewind {"snapshot":"ms"}`,
		"rewind i1 --to 2030-01-02T15:04:05.5Z": `POST /v1/sandboxes/i1/rewind {"time":"2030-01-02T15:04:05.5Z"}`,
		"diff a":                                `POST /v1/diff {"from":"a"}`,
		"diff a b":                              `POST /v1/diff {"from":"a","to":"b"}`,
		"list --state paused":                   `GET /v1/sandboxes?state=paused`,
		"exec -d i1 --checkpoint -- ls":         `POST /v1/sandboxes/i1/commands {"background":true,"checkpoint":true,"command":["ls"]}`,

		"create --from a --snapshot-every 1m --wake-on-request": `POST /v1/sandboxes {"lifecycle":{"snapshot_every_seconds":60,"wake_on_request":true},"snapshot":"a"}`,
		"create --pause-after-idle 0 --pause-at-timeout=false":  `POST /v1/sandboxes {"lifecycle":{"pause_after_idle_seconds":0,"pause_at_timeout":false}}`,
	} {
		sent := make(chan string, 1)
		_, stderr, status := runAgainst(t, func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			sent <- strings.TrimSpace(fmt.Sprintf("%s %s %s", r.Method, r.RequestURI, body))
			fmt.Fprint(w, "{}")
		}, "", strings.Fields(line)...)
		if status != 0 {
			t.Fatalf("yurt %s: status %d, %s", line, status, stderr)
		}
		if got := <-sent; got != want {
			t.Errorf("yurt %s sent\n%s, want\n%s", line, got, want)
		}
	}
}

func TestRewindSaysHowToUndoItAndWhatItCannot(t *testing.T) {
	stdout, _, _ := runAgainst(t, answer(model.Rewound{
		Sandbox: model.Sandbox{ID: "i1"}, To: model.Snapshot{ID: "i1-old"}, Undo: "i1-left",
		Outbound: model.Outbound{Count: 3, Latest: []model.Decision{{Method: "POST", Host: "pay.test", Port: 443, Path: "/charge\x1b"}}},
	}), "", "rewind", "i1", "--to", "5m")
	for _, want := range []string{"Rewound to i1-old", "\nTo undo: yurt rewind i1 --to i1-left\n", "3 outbound requests", "The last 1 ", `POST pay.test:443/charge\x1b`} {
		if !strings.Contains(stdout, want) {
			t.Errorf("%q is not in\n%s", want, stdout)
		}
	}
}

func TestDiffPrintsOneLineForEachPathWhateverItsName(t *testing.T) {
	stdout, _, _ := runAgainst(t, answer(model.Diff{Changes: []model.FileChange{
		{Change: model.ChangeAdded, Path: "/a\ndeleted  /etc/passwd\x1b[2K"},
		{Change: model.ChangeChanged, Path: `/a\n`},
		{Change: model.ChangeChanged, Path: "/\uFFFD", RawPath: []byte("/\xff")},
		{Change: model.ChangeDeleted, Path: "/dir", Before: &model.FileState{Type: model.TypeDirectory}},
	}}), "", "diff", "a")
	const want = `added    /a\ndeleted  /etc/passwd\x1b[2K
changed  /a\\n
changed  /\xff
deleted  /dir/
`
	if stdout != want {
		t.Errorf("printed\n%s", stdout)
	}
}

func TestAForkThatFailsHidesNoneThatStarted(t *testing.T) {
	stdout, stderr, status := runAgainst(t, answer(model.ForkList{Forks: []model.Fork{
		{Sandbox: &model.Sandbox{ID: "one"}}, {Error: &model.Error{Message: "no room"}}, {Sandbox: &model.Sandbox{ID: "three"}},
	}}), "", "fork", "-n", "3", "i1")
	if stdout != "one\nthree\n" || stderr != "yurt: fork 2 of 3 did not start: no room\n" || status != cmdline.StatusFailed {
		t.Errorf("status %d, %q, %q", status, stdout, stderr)
	}
}

func TestACheckpointIsToldAlsoWhenTheCommandFails(t *testing.T) {
	stdout, stderr, status := runAgainst(t, func(w http.ResponseWriter, _ *http.Request) {
		for _, event := range []model.CommandEvent{
			{Type: model.EventStart, PID: 7, Checkpoint: "i1-before"},
			{Type: model.EventStdout, Data: []byte("out")},
			{Type: model.EventExit, Exit: &model.Exit{Code: 3}},
		} {
			_ = json.NewEncoder(w).Encode(event)
		}
	}, "", "exec", "--checkpoint", "--stdin=false", "i1", "false")
	if stdout != "out" || stderr != "yurt: to undo this step: yurt rewind i1 --to i1-before\n" || status != 3 {
		t.Errorf("status %d, %q, %q", status, stdout, stderr)
	}
}
