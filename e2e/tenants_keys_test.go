package e2e

import (
	"io"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/e2e/stack"
	"github.com/yurt-sandbox/yurt/internal/auditlog"
)

func TestTenantKeysAreCheckedAgain(t *testing.T) {
	t.Parallel()
	s := stack.Shared(t).NewTenant(t)
	admin, agent := issueKey(t, s, "--role", "admin"), issueKey(t, s, "--own", "--secret", "open", "--pool", "yurt-base,with-secret")
	brief := issueKey(t, s, "--expires", "1s")
	credential := func(name string) string {
		return `{"credentials": [{"host": "` + name + `.example.com", "secret": "` + name + `"}]}`
	}
	for _, name := range []string{"open", "closed"} {
		admin.want(t, 200, "", "PUT /v1/secrets/"+name, `{"value": "`+victimValue+`", "hosts": ["`+name+`.example.com"]}`)
	}
	copyPool(t, s, "with-secret", "closed")
	copyPool(t, s, "other", "")
	agent.want(t, 403, "may not use pool", "POST /v1/sandboxes", `{"pool": "other"}`)
	agent.want(t, 403, "closed", "POST /v1/sandboxes", `{"egress": `+credential("closed")+`}`)
	agent.want(t, 403, "closed", "POST /v1/sandboxes", `{"pool": "with-secret"}`)

	box, id := agent.create(t, s, `"egress": `+credential("open")+`, "lifecycle": {"wake_on_request": true}`)
	agent.want(t, 403, "closed", "PUT "+box+"/egress", credential("closed"))
	token := jsonField(t, agent.want(t, 200, "", "GET /sandboxes/"+id, ""), "envdAccessToken")
	wake := func(status int, text string) {
		t.Helper()
		keyHolder{addr: s.Addr}.want(t, status, text, "GET /files?"+aFile, "", "X-Access-Token", token)
	}

	// An administrator lends the sandbox a secret, and a snapshot keeps that policy.
	admin.want(t, 200, "", "PUT "+box+"/egress", credential("closed"))
	lent := jsonField(t, admin.want(t, 201, "", "POST "+box+"/snapshots", `{"name": "lent"}`), "id")
	admin.want(t, 200, "", "POST "+box+"/pause", "")
	agent.want(t, 403, "closed", "POST "+box+"/resume", "")
	wake(403, "closed")
	agent.want(t, 403, "closed", "POST /v1/fork", `{"from": "`+lent+`"}`)
	admin.want(t, 200, "", "POST "+box+"/resume", "")
	admin.want(t, 200, "", "PUT "+box+"/egress", credential("open"))
	agent.want(t, 201, "", "POST "+box+"/snapshots", `{"name": "mine"}`)
	issueKey(t, s, "--own").want(t, 409, "does not see", "POST "+box+"/snapshots", `{"name": "mine"}`)

	checkLimits(t, s, agent, box, func() { wake(429, `"limit":"sandboxes"`) })

	// The administrator's key resumed it last, so traffic wakes it in that key's name.
	stream := admin.open(t, "GET /v1/events", "")
	defer stream.Body.Close()
	s.Must(t, "yurt", "key", "revoke", admin.ID)
	admin.await(t, 401, "revoked", "GET /v1/whoami", "")
	wake(403, "revoked")
	awaitAudit(t, s, auditlog.Entry{KeyID: admin.ID, Via: auditlog.ViaToken, Action: "sandbox.wake", Target: id, Outcome: "forbidden"})
	agent.want(t, 200, "", "GET "+box+"/files?"+aFile, "")
	if _, err := io.Copy(io.Discard, stream.Body); err != nil {
		t.Errorf("a stream did not end with its key: %v", err)
	}

	agent.want(t, 204, "", "DELETE "+box, "")
	kept := v1Decode[model.SnapshotList](t, agent.want(t, 200, "", "GET /v1/snapshots?kept=true", ""))
	if !slices.ContainsFunc(kept.Snapshots, func(s model.Snapshot) bool { return slices.Contains(s.Names, "mine") }) {
		t.Errorf("a key's own snapshot went out of its sight with its sandbox: %+v", kept)
	}
	brief.await(t, 401, "expired", "GET /v1/whoami", "")
	if listed := s.Must(t, "yurt", "key", "list"); strings.Contains(listed, admin.ID) || !strings.Contains(listed, agent.ID) || !strings.Contains(listed, "(expired)") {
		t.Errorf("the keys are:\n%s", listed)
	}
}

// checkLimits takes a tenant's only sandbox running, and leaves it paused.
func checkLimits(t *testing.T, s *stack.Stack, k keyHolder, box string, wakeIsRefused func()) {
	t.Helper()
	limit := func(flags ...string) {
		s.Must(t, "yurt", append([]string{"tenant", "limits", s.Tenant, "--sandboxes", "none", "--memory", "none", "--stored", "none"}, flags...)...)
		// The rate shows when the replica has heard, and costs no VM if it has not.
		s.Must(t, "yurt", "tenant", "limits", s.Tenant, "--rate", "0")
		k.await(t, 429, `"limit":"requests_per_second"`, "GET /v2/sandboxes", "")
		s.Must(t, "yurt", "tenant", "limits", s.Tenant, "--rate", "none")
		k.await(t, 200, "", "GET /v1/whoami", "")
	}
	id := path.Base(box)
	starts := [][2]string{{"POST /v1/sandboxes", ""}, {"POST /v2/sandboxes", `{"templateID": "mine"}`}, {"POST /v1/fork", `{"from": "mine", "count": 2}`}}
	for name, flag := range map[string][]string{"sandboxes": {"--sandboxes", "1"}, "memory_mib": {"--memory", "700M"}} {
		limit(flag...)
		for _, start := range starts {
			k.want(t, 429, `"limit":"`+name+`"`, start[0], start[1])
		}
		awaitAudit(t, s, auditlog.Entry{KeyID: k.ID, Via: auditlog.ViaKey, Action: "sandbox.fork", Target: "mine", Outcome: "limit_exceeded", Limit: name})
	}
	limit("--stored", "1M")
	for _, line := range []string{"POST " + box + "/snapshots", "POST " + box + "/pause", "POST /sandboxes/" + id + "/fork"} {
		k.want(t, 429, `"limit":"stored_bytes"`, line, "")
	}
	owner := keyHolder{addr: s.Addr, Key: s.Key}
	owner.want(t, 429, `"limit":"stored_bytes"`, "PUT /v1/uploads/key:0123456789abcdef", "more")
	owner.want(t, 429, `"limit":"stored_bytes"`, "POST /v3/templates", `{"name": "more"}`)

	limit("--sandboxes", "0")
	k.want(t, 200, "", "POST "+box+"/pause", "")
	k.want(t, 429, `"limit":"sandboxes"`, "POST "+box+"/resume", "")
	k.want(t, 429, `"limit":"sandboxes"`, "POST /sandboxes/"+id+"/connect", "")
	owner.want(t, 429, `"limit":"sandboxes"`, "POST /v1/builds", `{"template": "more", "recipe": {"base": {"template": "slim"}}}`)
	wakeIsRefused()
	limit("--sandboxes", "1")
}
