package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/api/client"
	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/e2e/stack"
)

// travelRig drives pauses and forks through /v1, and E2B's routes where those differ.
type travelRig struct{ poolRig }

func newTravelRig(t testing.TB, s *stack.Stack) travelRig {
	r := travelRig{poolRig{TB: t, stack: s}}
	r.api = r.clientOf(s.Addr, s.Key)
	return r
}

// own ends a sandbox with the test.
func (r travelRig) own(id string) string {
	r.Cleanup(func() { r.stack.Run(r, "yurt", "kill", id) })
	return id
}

// call makes a request such as "GET /envs", with headers as names and values.
func (r travelRig) call(line, body string, headers ...string) (status int, reply string) {
	r.Helper()
	method, path, _ := strings.Cut(line, " ")
	request, err := http.NewRequestWithContext(r.ctx(), method, r.stack.Addr+path, strings.NewReader(body))
	r.check(err)
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	response, err := http.DefaultClient.Do(request)
	r.check(err)
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	r.check(err)
	return response.StatusCode, string(content)
}

// e2b calls one of E2B's routes that answer with a sandbox.
func (r travelRig) e2b(line, body string) (sandbox struct{ SandboxID, EnvdAccessToken string }) {
	r.Helper()
	if status, reply := r.call(line, body, "X-API-Key", r.stack.Key); status/100 != 2 || json.Unmarshal([]byte(reply), &sandbox) != nil {
		r.Fatalf("%s: %d %s", line, status, reply)
	}
	return sandbox
}

func (r travelRig) token(id string) string { return r.e2b("GET /sandboxes/"+id, "").EnvdAccessToken }

// knock returns the status that a sandbox's agent gives to a token.
func (r travelRig) knock(id, token string) int {
	status, _ := r.call("GET /envs", "", "E2b-Sandbox-Id", id, "E2b-Sandbox-Port", "49983", "X-Access-Token", token)
	return status
}

func (r travelRig) get(id string) model.Sandbox {
	r.Helper()
	sandbox, err := r.api.Get(r.ctx(), id)
	r.check(err)
	return sandbox
}

func (r travelRig) pause(id string) {
	r.Helper()
	_, err := r.api.Pause(r.ctx(), id)
	r.check(err)
}

func (r travelRig) resume(id string, seconds int) {
	r.Helper()
	_, err := r.api.Resume(r.ctx(), id, model.ResumeRequest{TimeoutSeconds: &seconds})
	r.check(err)
}

func (r travelRig) fork(from string, count int) (forks []model.Fork) {
	r.Helper()
	list, err := r.api.Fork(r.ctx(), model.ForkRequest{From: from, Count: count, TimeoutSeconds: 1800})
	r.check(err)
	for _, fork := range list.Forks {
		if fork.Sandbox != nil {
			r.own(fork.Sandbox.ID)
		}
	}
	return list.Forks
}

func (r travelRig) started(fork model.Fork) string {
	r.Helper()
	if fork.Sandbox == nil {
		r.Fatalf("a fork failed: %v", fork.Error)
	}
	return fork.Sandbox.ID
}

// tally is the report of testdata/counter.py.
type tally struct {
	Born, Host, Integrity string
	Clock                 float64
	Count, Rows, Highest  int
	Drawn                 []string
}

// countOn waits until the counter in a sandbox has passed before, and checks that it is the same process, and whole.
func (r travelRig) countOn(id string, before tally) (now tally) {
	r.Helper()
	stack.Eventually(r, "the count to go on", func() error {
		asked := time.Now()
		status, reply := r.call("GET /v1/sandboxes/"+id+"/ports/8000/", "", "Authorization", "Bearer "+r.stack.Key)
		if status == http.StatusBadGateway && before.Born == "" {
			return fmt.Errorf("it has not started: %s", reply)
		}
		if now = (tally{}); json.Unmarshal([]byte(reply), &now) != nil || status != http.StatusOK {
			r.Fatalf("the counter answers %d %s", status, reply)
		}
		if (before.Born != "" && now.Born != before.Born) || now.Host != id || now.Integrity != "ok" ||
			now.Count < before.Count || now.Rows != now.Count || now.Highest != now.Count {
			r.Fatalf("sandbox %s reports %+v, after %+v", id, now, before)
		}
		// The clock is set by a call, which a busy machine can hold up.
		if clock := time.UnixMilli(int64(now.Clock * 1000)); clock.Before(asked.Add(-3*time.Second)) || time.Until(clock) > time.Second {
			r.Fatalf("asked at %s, the guest's clock says %s", asked, clock)
		}
		if now.Count == before.Count || len(now.Drawn) == 0 {
			return fmt.Errorf("it stands at %d", now.Count)
		}
		return nil
	})
	return now
}

func TestCounterAndDatabaseSurvivePausesAndForks(t *testing.T) {
	t.Parallel()
	if stack.Template() == "slim" {
		t.Skip("the counter needs Python, which slim lacks")
	}
	r := newTravelRig(t, stack.Shared(t))
	id := r.own(r.create(model.CreateRequest{Metadata: map[string]string{"test": t.Name()}}).ID)
	script, err := os.ReadFile(stack.RepoPath("e2e", "testdata", "counter.py"))
	r.check(err)
	_, err = r.api.StartBackground(r.ctx(), id, model.CommandRequest{Command: []string{"python3", "-c", string(script)}})
	r.check(err)
	count, token := r.countOn(id, tally{}), r.token(id)

	replicas := []*client.Client{r.api, r.clientOf(r.replica(), r.stack.Key)}
	for round := range 20 {
		r.pause(id)
		allocs, errs := r.race(4, func(i int) (model.Sandbox, error) {
			sandbox, err := replicas[i%2].Resume(r.ctx(), id, model.ResumeRequest{})
			return model.Sandbox{ID: sandbox.AllocID}, err
		})
		if len(errs) > 0 || allocs[0] != allocs[len(allocs)-1] {
			t.Fatalf("in round %d, racing resumes gave the allocations %q and the errors %v", round, allocs, errs)
		}
		count = r.countOn(id, count)
	}
	if status := r.knock(id, token); status != http.StatusOK {
		t.Errorf("the token from before the pauses gives %d", status)
	}

	children := r.fork(id, 2)
	first, second := r.started(children[0]), r.started(children[1])
	counts := map[string]tally{}
	for _, child := range []string{id, first, second} {
		counts[child] = r.countOn(child, count)
	}
	r.check(r.api.Destroy(r.ctx(), id))
	r.check(r.api.Destroy(r.ctx(), second))
	r.pause(first)
	grandchild := r.started(r.fork(first, 1)[0])
	// From here the database is read from the disk, and not from memory.
	r.output(grandchild, "sudo", "sh", "-c", "sync; echo 3 > /proc/sys/vm/drop_caches")
	counts[grandchild] = r.countOn(grandchild, counts[first])

	drawnBy := map[string]string{}
	for host, count := range counts {
		for _, value := range count.Drawn {
			if other, seen := drawnBy[value]; seen {
				t.Errorf("%s and %s drew the same random bytes", host, other)
			}
			drawnBy[value] = host
		}
	}
	for token, want := range map[string]int{r.token(grandchild): http.StatusOK, r.token(first): http.StatusUnauthorized, token: http.StatusUnauthorized} {
		if status := r.knock(grandchild, token); status != want {
			t.Errorf("the token of %.21s gives %d at %s, want %d", token, status, grandchild, want)
		}
	}
	if parent, child := r.get(first), r.get(grandchild); parent.State != "paused" || child.Metadata["test"] != t.Name() {
		t.Errorf("after the fork the parent is %+v, and the child %+v", parent, child)
	}
}

func TestPolicyAndHeaderRulesSurvivePauseForkAndTheParent(t *testing.T) {
	t.Parallel()
	r, secret := newTravelRig(t, stack.Shared(t)), "value-that-only-the-site-sees"
	stack.Net(t).Serve(t, http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		fmt.Fprint(w, request.Header.Get("X-Rule") == secret)
	}), "allowed.travel.example", "denied.travel.example")
	wantSites := func(r travelRig, id, want string) {
		t.Helper()
		if got := r.output(id, "sh", "-c", `for h in allowed denied; do curl -skf https://$h.travel.example || printf refused; printf ' '; done`); got != want {
			t.Errorf("the sites answer %s with %q, want %q", id, got, want)
		}
	}
	id := r.own(r.e2b("POST /v2/sandboxes", `{"templateID": "`+stack.Template()+`", "timeout": 1800, "network": {
		"allowOut": ["allowed.travel.example"], "denyOut": ["0.0.0.0/0"],
		"rules": {"allowed.travel.example": [{"transform": {"headers": {"X-Rule": "`+secret+`"}}}]}}}`).SandboxID)
	wantSites(r, id, "true refused")

	r.pause(id)
	policy, err := r.api.Egress(r.ctx(), id)
	r.check(err)
	decisions, err := r.api.EgressLog(r.ctx(), id)
	if r.check(err); len(policy.Allow) == 0 || !strings.Contains(policy.Allow[0], "allowed.travel.example") || len(decisions) == 0 {
		t.Errorf("while it is paused, its policy is %+v, and its log %+v", policy, decisions)
	}
	_, err = r.api.Run(r.ctx(), id, model.CommandRequest{Command: []string{"true"}}, io.Discard, io.Discard)
	r.wantError(err, model.CodeSandboxPaused, "yurt resume "+id)

	neighbour := newTravelRig(t, r.stack.NewKey(t))
	own, others := r.fork(id, 1)[0], neighbour.fork(id, 1)[0]
	if len(own.DroppedHeaders) != 0 || !slices.Equal(others.DroppedHeaders, []string{"allowed.travel.example"}) {
		t.Errorf("the owner's fork dropped %q, and another key's %q", own.DroppedHeaders, others.DroppedHeaders)
	}
	wantSites(neighbour, r.started(others), "false refused")
	r.check(r.api.Destroy(r.ctx(), r.started(others)))
	r.resume(id, 1800)
	wantSites(r, id, "true refused")

	r.check(r.api.Destroy(r.ctx(), id))
	stack.Eventually(t, "the keeper to remove the parent", func() error {
		record, _, err := r.stack.Nomad.Variables().Peek("yurt/sandboxes/"+id, nil)
		if record != nil {
			return fmt.Errorf("its record is %s", record.Items)
		}
		return err
	})
	wantSites(r, r.started(own), "true refused")
}
