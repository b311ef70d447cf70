package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/e2e/stack"
	"github.com/yurt-sandbox/yurt/internal/auditlog"
	"github.com/yurt-sandbox/yurt/internal/dev"
)

// keyHolder calls both APIs with one key.
type keyHolder struct {
	addr string
	ID   string `json:"id"`
	Key  string `json:"key"`
}

func issueKey(t *testing.T, s *stack.Stack, flags ...string) keyHolder {
	t.Helper()
	k := v1Decode[keyHolder](t, s.Must(t, "yurt", append([]string{"key", "create", t.Name(), "--json"}, flags...)...))
	k.addr = s.Addr
	return k
}

type keyedReply struct {
	status int
	header http.Header
	body   string
}

func (r keyedReply) String() string { return fmt.Sprintf("%d %s", r.status, r.body) }

// open takes a request such as "GET /v1/whoami", and headers as names and values.
func (k keyHolder) open(t *testing.T, line, body string, headers ...string) *http.Response {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), stack.Patience)
	t.Cleanup(cancel)
	method, target, _ := strings.Cut(line, " ")
	request, err := http.NewRequestWithContext(ctx, method, k.addr+target, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	request.Header.Set("Authorization", "Bearer "+k.Key)
	request.Header.Set("X-API-Key", k.Key)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := http.DefaultTransport.RoundTrip(request)
	if err != nil {
		t.Fatal(err)
	}
	return response
}

func (k keyHolder) do(t *testing.T, line, body string, headers ...string) keyedReply {
	t.Helper()
	response := k.open(t, line, body, headers...)
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatalf("%s: %v", line, err)
	}
	return keyedReply{response.StatusCode, response.Header, string(content)}
}

// want makes a request whose reply must have that status and hold that text, and returns its body.
func (k keyHolder) want(t *testing.T, status int, text, line, body string, headers ...string) string {
	t.Helper()
	reply := k.do(t, line, body, headers...)
	if reply.status != status || !strings.Contains(reply.body, text) {
		t.Fatalf("%s %s: %s, want %d with %s", line, body, reply, status, text)
	}
	return reply.body
}

// await repeats a request that changes nothing until it has that status.
func (k keyHolder) await(t *testing.T, status int, text, line, body string, headers ...string) {
	t.Helper()
	stack.Eventually(t, fmt.Sprintf("%s to give %d with %s", line, status, text), func() error {
		if reply := k.do(t, line, body, headers...); reply.status != status || !strings.Contains(reply.body, text) {
			return fmt.Errorf("it gives %s", reply)
		}
		return nil
	})
}

// create returns the path of a new sandbox under /v1, and its id. It lasts until the test ends.
func (k keyHolder) create(t *testing.T, janitor *stack.Stack, fields string) (path, id string) {
	t.Helper()
	id = v1Decode[model.Sandbox](t, k.want(t, 201, "", "POST /v1/sandboxes", `{"timeout_seconds": 1800, `+fields+`}`)).ID
	t.Cleanup(func() { janitor.Run(t, "yurt", "kill", id) })
	return "/v1/sandboxes/" + id, id
}

// jsonField returns one text of a JSON object.
func jsonField(t *testing.T, object, name string) string {
	t.Helper()
	text, _ := v1Decode[map[string]any](t, object)[name].(string)
	return text
}

// copyPool gives the tenant a second pool. Its sandboxes all get the secret, if one is named.
func copyPool(t *testing.T, s *stack.Stack, name, secret string) {
	t.Helper()
	job, _, err := s.Nomad.Jobs().Info(dev.PoolJob, nil)
	if err != nil {
		t.Fatal(err)
	}
	job.ID, job.Name = &name, &name
	if secret != "" {
		job.TaskGroups[0].Tasks[0].Config["egress"] = []any{map[string]any{
			"credential": []any{map[string]any{"host": secret + ".example.com", "secret": secret}},
		}}
	}
	if _, _, err := s.Nomad.Jobs().Register(job, nil); err != nil {
		t.Fatal(err)
	}
}

// awaitAudit waits for an entry that has all that want has.
func awaitAudit(t *testing.T, s *stack.Stack, want auditlog.Entry) {
	t.Helper()
	stack.Eventually(t, fmt.Sprintf("the audit entry %+v", want), func() error {
		log, err := os.ReadFile(s.LogFile("audit"))
		for line := range strings.Lines(string(log)) {
			var e auditlog.Entry
			if json.Unmarshal([]byte(line), &e) == nil && e.KeyID == want.KeyID && e.Action == want.Action && e.Outcome == want.Outcome &&
				e.Limit == want.Limit && e.Via == want.Via && e.Tenant == s.Tenant && (want.Target == "" || e.Target == want.Target) &&
				strings.Contains(fmt.Sprint(e.Created), strings.Join(want.Created, " ")) && strings.Contains(fmt.Sprint(e.Secrets), strings.Join(want.Secrets, " ")) {
				return nil
			}
		}
		return errors.Join(err, errors.New("the log has none"))
	})
}
