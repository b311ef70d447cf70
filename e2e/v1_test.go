package e2e

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/getkin/kin-openapi/openapi3"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/e2e/stack"
)

// v1Caller makes plain HTTP requests, and holds every JSON reply against the specification.
type v1Caller struct {
	addr, key string
	spec      *openapi3.T
}

func newV1Caller(t *testing.T, s *stack.Stack) v1Caller {
	t.Helper()
	spec, err := openapi3.NewLoader().LoadFromFile(stack.RepoPath("api", "openapi.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	return v1Caller{s.Addr, s.Key, spec}
}

type v1Reply struct {
	header http.Header
	body   string
}

// open takes a request such as "GET /v1/whoami", and headers as names and values.
func (c v1Caller) open(t *testing.T, line, body string, headers ...string) *http.Response {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), stack.Patience)
	t.Cleanup(cancel)
	method, target, _ := strings.Cut(line, " ")
	request, err := http.NewRequestWithContext(ctx, method, c.addr+target, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	if c.key != "" {
		request.Header.Set("Authorization", "Bearer "+c.key)
	}
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	response, err := http.DefaultTransport.RoundTrip(request)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { response.Body.Close() })
	return response
}

// want makes a request whose reply must have that status and hold that text.
func (c v1Caller) want(t *testing.T, status int, text, line, body string, headers ...string) v1Reply {
	t.Helper()
	response := c.open(t, line, body, headers...)
	content, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != status || !strings.Contains(string(content), text) {
		t.Fatalf("%s: %d %s %v, want %d with %s", line, response.StatusCode, content, err, status, text)
	}
	c.checkSchema(t, response, content)
	return v1Reply{response.Header, string(content)}
}

var v1PathParameter = regexp.MustCompile(`\{\w+\}`)

func (c v1Caller) checkSchema(t *testing.T, response *http.Response, content []byte) {
	t.Helper()
	contentType, request := response.Header.Get("Content-Type"), response.Request
	if !strings.HasSuffix(contentType, "json") || strings.Contains(request.URL.Path, "/ports/") {
		return
	}
	for path, item := range c.spec.Paths.Map() {
		if !regexp.MustCompile("^" + v1PathParameter.ReplaceAllString(path, "[^/]+") + "$").MatchString(request.URL.Path) {
			continue
		}
		replies := item.GetOperation(request.Method).Responses
		declared := replies.Status(response.StatusCode)
		if response.StatusCode >= http.StatusBadRequest {
			declared = replies.Default()
		}
		for line := range bytes.Lines(content) {
			if err := declared.Value.Content.Get(contentType).Schema.Value.VisitJSON(v1Decode[any](t, string(line))); err != nil {
				t.Errorf("the reply to %s %s breaks the specification: %v", request.Method, path, err)
			}
		}
		return
	}
	t.Errorf("%s is not in the specification", request.URL.Path)
}

func v1Decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in %q", err, text)
	}
	return value
}

func (c v1Caller) create(t *testing.T, body string, headers ...string) model.Sandbox {
	t.Helper()
	sandbox := v1Decode[model.Sandbox](t, c.want(t, 201, "", "POST /v1/sandboxes", body, headers...).body)
	t.Cleanup(func() { c.open(t, "DELETE /v1/sandboxes/"+sandbox.ID, "") })
	if sandbox.Start == nil || sandbox.Start.Warm != (sandbox.Start.ColdReason == "") {
		t.Errorf("the reply says neither that it was warm nor why not: %+v", sandbox.Start)
	}
	return sandbox
}

func TestV1(t *testing.T) {
	t.Parallel()
	s := stack.Shared(t)
	c := newV1Caller(t, s)
	const create = `{"timeout_seconds": 1800, "metadata": {"test": "v1", "odd key": "a=b&c"}, "egress": {"allow": []}}`
	sandbox := c.create(t, create, "Idempotency-Key", "v1")
	box := "/v1/sandboxes/" + sandbox.ID

	t.Run("sandboxes", func(t *testing.T) {
		c.want(t, 200, `"tenant":"default"`, "GET /v1/whoami", "")
		c.want(t, 200, sandbox.ID, "POST /v1/sandboxes", create, "Idempotency-Key", "v1")
		c.want(t, 409, "conflict", "POST /v1/sandboxes", `{}`, "Idempotency-Key", "v1")
		c.want(t, 400, `\"timeout\"`, "POST /v1/sandboxes", `{"timeout": 5}`)
		c.want(t, 400, "timeout_seconds", "POST /v1/sandboxes", `{"timeout_seconds": 0}`)
		c.want(t, 404, "template_not_found", "POST /v1/sandboxes", `{"template": "nope"}`)
		c.want(t, 200, `"allow":[]`, "GET "+box, "")
		c.want(t, 200, "cpu_percent", "GET "+box+"/metrics", "")
		c.want(t, 200, `"level"`, "GET "+box+"/logs", "")

		newer := c.create(t, `{"metadata": {"test": "v1"}}`)
		const list = "GET /v1/sandboxes?metadata=test%3Dv1&limit=1"
		first := v1Decode[model.SandboxList](t, c.want(t, 200, newer.ID, list, "").body)
		if last := c.want(t, 200, sandbox.ID, list+"&cursor="+url.QueryEscape(first.NextCursor), ""); strings.Contains(last.body, "next_cursor") {
			t.Errorf("the last page has a cursor: %s", last.body)
		}
		c.want(t, 200, sandbox.ID, list+"&oldest_first=true", "")
		c.want(t, 200, sandbox.ID, list+"&metadata="+url.QueryEscape("odd key=a=b&c"), "")
		c.want(t, 200, `"sandboxes":[]`, list+"&template=other", "")
		c.want(t, 200, `"sandboxes":[]`, list+"&started_after=2999-01-01T00:00:00Z", "")
		c.want(t, 400, "limit", "GET /v1/sandboxes?limit=0", "")
		c.want(t, 200, newer.ID, list+"&state=running", "")
		c.want(t, 400, "not a state", "GET /v1/sandboxes?state=asleep", "")

		expiry := func(body string) time.Time {
			return v1Decode[model.Sandbox](t, c.want(t, 200, "", "PUT /v1/sandboxes/"+newer.ID+"/timeout", body).body).ExpiresAt
		}
		if kept, cut := expiry(`{"timeout_seconds": 60, "extend_only": true}`), expiry(`{"timeout_seconds": 60}`); !kept.Equal(newer.ExpiresAt) || !cut.Before(kept) {
			t.Errorf("the expiry went from %s to %s by extending, and to %s by setting", newer.ExpiresAt, kept, cut)
		}
		c.want(t, 204, "", "DELETE /v1/sandboxes/"+newer.ID, "")
		c.want(t, 404, "sandbox_not_found", "DELETE /v1/sandboxes/"+newer.ID, "")
	})

	t.Run("commands", func(t *testing.T) {
		c.want(t, 200, `{"data":"AP8=","type":"stdout"}`+"\n"+`{"exit":{"code":0},"type":"exit"}`, "POST "+box+"/commands", `{"command": ["printf", "\\000\\377"]}`)
		c.want(t, 200, `"timed_out":true`, "POST "+box+"/commands", `{"command": ["sleep", "600"], "timeout_seconds": 1}`)
		c.want(t, 400, "program_not_found", "POST "+box+"/commands", `{"command": ["nope"]}`)
		c.want(t, 400, "must name a program", "POST "+box+"/commands", `{"command": []}`)
		c.want(t, 400, "invalid_request", "POST "+box+"/commands", `{"command": ["echo", "a\u0000b"]}`)
		c.want(t, 400, "invalid_request", "POST "+box+"/commands", `{"command": ["true"], "env": {"A=B": "c"}}`)
		c.want(t, 400, "rows", "POST "+box+"/commands", `{"command": ["true"], "terminal": {"cols": 80}}`)

		// The start arrives while the command still waits, and the command outlives the request.
		started := c.open(t, "POST "+box+"/commands", `{"command": ["sh", "-c", "read x; stty size; cat"], "terminal": {"cols": 80, "rows": 24}}`)
		var event model.CommandEvent
		if err := json.NewDecoder(started.Body).Decode(&event); err != nil || event.Type != "start" {
			t.Fatalf("the first event is %+v, %v", event, err)
		}
		started.Body.Close()
		command := fmt.Sprintf("%s/commands/%d", box, event.PID)
		c.want(t, 200, fmt.Sprintf(`"pid":%d`, event.PID), "GET "+box+"/commands", "")
		attached := json.NewDecoder(c.open(t, "GET "+command+"/events", "").Body)
		c.want(t, 204, "", "PUT "+command+"/terminal", `{"cols": 111, "rows": 33}`)
		c.want(t, 204, "", "POST "+command+"/stdin", "go\n")
		c.want(t, 204, "", "DELETE "+command+"/stdin", "")
		var output []byte
		for ; event.Exit == nil; output = append(output, event.Data...) {
			event = model.CommandEvent{}
			if err := attached.Decode(&event); err != nil {
				t.Fatal(err)
			}
		}
		if !bytes.Contains(output, []byte("33 111")) {
			t.Errorf("the terminal printed %q", output)
		}
		c.want(t, 404, "not_found", "POST "+command+"/signal", `{"signal": "TERM"}`)
	})

	t.Run("files", func(t *testing.T) {
		odd := "?path=" + url.QueryEscape("v1/a \"b\"\n&ü")
		c.want(t, 200, `"type":"directory"`, "POST "+box+"/files/mkdir?path=v1", "")
		c.want(t, 200, `"type":"directory"`, "POST "+box+"/files/mkdir?path=v1", "")
		watch := json.NewDecoder(c.open(t, "GET "+box+"/files/watch?path=v1", "").Body)

		var zipped strings.Builder
		zipper := gzip.NewWriter(&zipped)
		fmt.Fprint(zipper, "<script>")
		zipper.Close()
		c.want(t, 204, "", "PUT "+box+"/files"+odd, zipped.String(), "Content-Encoding", "gzip")
		c.want(t, 400, "invalid_request", "PUT "+box+"/files"+odd, zipped.String()[:zipped.Len()-4], "Content-Encoding", "gzip")
		if got := c.want(t, 200, "<script>", "GET "+box+"/files"+odd, ""); got.header.Get("Content-Type") != "application/octet-stream" {
			t.Errorf("a guest's file comes as %v", got.header)
		}
		for change := (model.FileEvent{}); !strings.HasSuffix(change.Name, "&ü"); {
			if err := watch.Decode(&change); err != nil {
				t.Fatal(err)
			}
		}
		c.want(t, 200, `"mode":"0644"`, "GET "+box+"/files/stat"+odd, "")
		c.want(t, 409, "conflict", "POST "+box+"/files/mkdir"+odd, "")
		c.want(t, 200, `"path":"/home/user/v1/sub/b"`, "POST "+box+"/files/move"+odd+"&to=v1/sub/b", "")
		archive := c.want(t, 200, "sub/b", "GET "+box+"/files/archive?path=v1", "")
		c.want(t, 204, "", "PUT "+box+"/files/archive?path=/tmp/copy&user=root", archive.body)
		c.want(t, 400, "archive", "PUT "+box+"/files/archive?path=/tmp/copy", "not a tar")
		c.want(t, 200, `"owner":"root","path":"/tmp/copy/sub/b"`, "GET "+box+"/files/list?path=/tmp/copy&depth=2", "")
		c.want(t, 204, "", "DELETE "+box+"/files?path=v1", "")
		c.want(t, 404, `"not_found"`, "GET "+box+"/files?path=v1/sub/b", "")
		c.want(t, 400, "directory", "GET "+box+"/files?path=/tmp", "")
	})

	t.Run("signed URLs", func(t *testing.T) {
		sign := func(query string) string {
			return strings.TrimPrefix(v1Decode[model.SignedURL](t, c.want(t, 200, "", "POST "+box+"/files/sign?"+query, "").body).URL, c.addr)
		}
		read, write := sign("path=shared"), sign("path=shared&write=true")
		anyone := v1Caller{addr: c.addr, spec: c.spec}
		anyone.want(t, 204, "", "PUT "+write, "for you")
		anyone.want(t, 200, "for you", "GET "+read, "")
		if part := anyone.want(t, 206, "", "GET "+read, "", "Range", "bytes=4-"); part.body != "you" || part.header.Get("Content-Range") != "bytes 4-6/7" {
			t.Errorf("the end of the file came as %+v", part)
		}
		c.want(t, 206, "for", "GET "+box+"/files?path=shared", "", "Range", "bytes=0-2")
		c.want(t, 200, "for you", "GET "+box+"/files?path=shared", "", "Range", "bytes=0-0,2-2")
		c.want(t, 416, "bad_range", "GET "+box+"/files?path=shared", "", "Range", "bytes=7-")
		for _, line := range []string{
			"PUT " + read,
			"GET " + write,
			"GET " + read + "&user=root",
			"GET " + strings.Replace(read, "path=shared", "path=.bashrc", 1),
			"GET " + strings.Replace(read, "expires=", "expires=9", 1),
		} {
			anyone.want(t, 401, "signature", line, "")
		}
	})

	t.Run("traffic token", func(t *testing.T) {
		token := v1Decode[model.TrafficToken](t, c.want(t, 200, "", "GET "+box+"/traffic-token", "").body).Token
		status := func(port, header, token string) int {
			return v1Caller{addr: c.addr}.open(t, "GET /files?path=/etc/hostname", "", "E2b-Sandbox-Id", sandbox.ID, "E2b-Sandbox-Port", port, header, token).StatusCode
		}
		const header = "E2B-Traffic-Access-Token"
		// Nothing listens on the port, so 502 means that the request was let in.
		if got := []int{status("81", header, token), status("81", header, "wrong"), status("49983", "X-Access-Token", token)}; !slices.Equal(got, []int{502, 403, 401}) {
			t.Errorf("the token, a wrong one, and the token at the agent got %v", got)
		}
	})

	t.Run("ports", func(t *testing.T) {
		if stack.Template() == "slim" {
			t.Skip("the server needs Python, which the slim template lacks")
		}
		script, err := os.ReadFile("testdata/v1_server.py")
		if err != nil {
			t.Fatal(err)
		}
		port := box + "/ports/8000"
		c.want(t, 502, "port_closed", "GET "+port, "")
		c.want(t, 204, "", "PUT "+box+"/files?path=server.py", string(script))
		c.want(t, 201, `"pid"`, "POST "+box+"/commands", `{"command": ["python3", "server.py"], "background": true}`)
		stack.Eventually(t, "the guest's server", func() error {
			if response := c.open(t, "GET "+port, ""); response.StatusCode != http.StatusTemporaryRedirect {
				return fmt.Errorf("status %s", response.Status)
			}
			return nil
		})

		seen := c.want(t, 202, `"path": "/a%2Fb/c?x=1;y=%zz"`, "PATCH "+port+"/a%2Fb/c?x=1;y=%zz", "sent", "X-Mine", "passes")
		if strings.Contains(seen.body, c.key) || !strings.Contains(seen.body, "passes") || !strings.Contains(seen.body, `"sent"`) {
			t.Errorf("the guest saw %s", seen.body)
		}
		if to := c.want(t, 307, "", "GET "+port+"/", "").header.Get("Location"); to != port+"/v1/secrets" {
			t.Errorf("the guest sent the caller to %s", to)
		}
		for _, route := range []string{"/ports/49982/", "/ports/49983/envs", "/tunnels/49982", "/tunnels/49983"} {
			c.want(t, 403, "agent", "GET "+box+route, "")
		}

		ctx, cancel := context.WithTimeout(t.Context(), stack.Patience)
		defer cancel()
		socket, _, err := websocket.Dial(ctx, c.addr+port+"/ws", &websocket.DialOptions{HTTPHeader: http.Header{"Authorization": {"Bearer " + c.key}}})
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = socket.CloseNow() }()
		if err := socket.Write(ctx, websocket.MessageText, []byte("ping")); err != nil {
			t.Fatal(err)
		}
		if _, echo, err := socket.Read(ctx); string(echo) != "ping" {
			t.Errorf("the echo is %q, %v", echo, err)
		}
	})

	t.Run("egress and secrets", func(t *testing.T) {
		c.want(t, 200, `"hosts":["v1.test"]`, "PUT /v1/secrets/v1-token", `{"value": "never-shown", "hosts": ["v1.test"]}`)
		c.want(t, 400, "host", "PUT /v1/secrets/v1-token", `{"value": "x"}`)
		for _, line := range []string{"GET /v1/secrets", "GET /v1/secrets/v1-token"} {
			if got := c.want(t, 200, "v1-token", line, ""); strings.Contains(got.body, "never-shown") {
				t.Errorf("%s shows the value", line)
			}
		}
		c.want(t, 200, `"verdict":"deny"`, "GET "+box+"/egress/explain?url=https://v1.test/", "")
		c.want(t, 400, "must be a policy", "PUT "+box+"/egress", "")
		const policy = `{"allow":["GET v1.test/a"],"credentials":[{"host":"v1.test","secret":"v1-token"}],"inspect":true}`
		c.want(t, 200, policy, "PUT "+box+"/egress", policy)
		c.want(t, 200, policy, "GET "+box+"/egress", "")
		c.want(t, 200, `"decisions":[`, "GET "+box+"/egress/log", "")
		c.want(t, 200, `"egress":{"allow":[]}`, "GET "+box+"/egress/learn", "")
	})

	t.Run("another tenant sees nothing on any route", func(t *testing.T) {
		other := newV1Caller(t, s.NewTenant(t))
		other.want(t, 200, `"sandboxes":[]`, "GET /v1/sandboxes", "")
		other.want(t, 200, `"secrets":[]`, "GET /v1/secrets", "")
		other.want(t, 404, "not_found", "GET /v1/secrets/v1-token", "")
		other.want(t, 404, "not_found", "DELETE /v1/secrets/v1-token", "")
		wrong := v1Caller{c.addr, "e2b_" + strings.Repeat("0", 40), c.spec}

		bodies := map[string]string{"setTimeout": `{"timeout_seconds": 1}`, "startCommand": `{"command": ["true"]}`, "setEgress": `{}`, "rewindSandbox": `{"seconds_ago": 1}`}
		routes := 0
		for path, item := range c.spec.Paths.Map() {
			rest, inSandbox := strings.CutPrefix(path, "/v1/sandboxes/{id}")
			if !inSandbox {
				continue
			}
			for method, operation := range item.Operations() {
				query := url.Values{}
				for _, p := range slices.Concat(item.Parameters, operation.Parameters) {
					if p.Value.In == openapi3.ParameterInQuery && p.Value.Required {
						query.Set(p.Value.Name, "https://v1.test/")
					}
				}
				line := method + " " + box + v1PathParameter.ReplaceAllString(rest, "8000") + "?" + query.Encode()
				other.want(t, 404, "sandbox_not_found", line, bodies[operation.OperationID])
				wrong.want(t, 401, "unauthenticated", line, bodies[operation.OperationID])
				routes++
			}
		}
		if routes < 30 {
			t.Errorf("only %d routes were tried", routes)
		}
		c.want(t, 200, `"running"`, "GET "+box, "")
	})
	c.want(t, 204, "", "DELETE /v1/secrets/v1-token", "")
}
