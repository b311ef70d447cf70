package e2b_test

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/api/e2b"
	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/sandboxes"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/control/traffic"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

// These tests play a hostile guest and odd clients. What real SDKs and guests do is tested in e2e.

const (
	public  = "ipublic00000000000000"
	private = "iprivate0000000000000"
	ended   = "iended000000000000000"
	key     = "e2b_key"
)

// fake has two sandboxes, whose tokens are "access-ID" and "traffic-ID".
type fake struct {
	e2b.Sandboxes
	e2b.Traffic
	guest   http.HandlerFunc
	reached *http.Request // the last request that a guest got, with "ID:PORT" as its URL's host
	created *sandboxes.CreateRequest
}

func (*fake) Authenticate(_ context.Context, given string) (auth.Caller, error) {
	if given != key {
		return auth.Caller{}, fault.New(fault.Unauthenticated, "unknown key")
	}
	return auth.System("default"), nil
}

func (f *fake) Create(_ context.Context, _ auth.Caller, r sandboxes.CreateRequest) (sandboxes.Created, error) {
	f.created = &r
	return sandboxes.Created{Sandbox: sandboxes.Sandbox{Ref: tracker.Ref{ID: public}, EgressNote: r.Egress.Note}}, nil
}

func (*fake) Locate(_ context.Context, id string) (tracker.Ref, error) {
	if id != public && id != private {
		return tracker.Ref{}, fault.New(fault.SandboxNotFound, "gone")
	}
	return tracker.Ref{ID: id, Ingress: spec.Ingress{Private: id == private}}, nil
}

func (f *fake) LocateByToken(ctx context.Context, token string) (tracker.Ref, error) {
	return f.Locate(ctx, strings.TrimPrefix(token, "access-"))
}

func (f *fake) LocateBySignature(ctx context.Context, signed func(string) bool) (tracker.Ref, error) {
	if signed("access-" + public) {
		return f.Locate(ctx, public)
	}
	return f.Locate(ctx, ended)
}

func (*fake) Tokens(_ context.Context, ref tracker.Ref) (traffic.Tokens, error) {
	return traffic.Tokens{Access: "access-" + ref.ID, Traffic: "traffic-" + ref.ID}, nil
}

func (*fake) CheckAccessToken(_ context.Context, ref tracker.Ref, token string) error {
	if token != "access-"+ref.ID {
		return fault.New(fault.Unauthenticated, "wrong token")
	}
	return nil
}

func (*fake) CheckTrafficToken(_ context.Context, ref tracker.Ref, token string) error {
	if ref.Ingress.Private && token != "traffic-"+ref.ID {
		return fault.New(fault.Forbidden, "wrong token")
	}
	return nil
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func (f *fake) Transport(ref tracker.Ref, port int) http.RoundTripper {
	return roundTripper(func(r *http.Request) (*http.Response, error) {
		f.reached, r.URL.Host = r, fmt.Sprintf("%s:%d", ref.ID, port)
		reply := httptest.NewRecorder()
		if f.guest != nil {
			f.guest(reply, r)
		}
		return reply.Result(), nil
	})
}

// do sends "METHOD URL" with headers given as names and values in turn.
func (f *fake) do(line, body string, headers ...string) *httptest.ResponseRecorder {
	method, url, _ := strings.Cut(line, " ")
	request, reply := httptest.NewRequest(method, url, strings.NewReader(body)), httptest.NewRecorder()
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	next := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTeapot) })
	e2b.New(e2b.Services{Gate: f, Sandboxes: f, Traffic: f}, e2b.Config{}, next).ServeHTTP(reply, request)
	return reply
}

func signature(text string) string {
	digest := sha256.Sum256([]byte(text))
	return "signature=v1_" + strings.ReplaceAll(base64.RawStdEncoding.EncodeToString(digest[:]), "+", "%2B")
}

func TestRoutingAndTokens(t *testing.T) {
	const id, port, token, traffic = "E2b-Sandbox-Id", "E2b-Sandbox-Port", "X-Access-Token", "E2B-Traffic-Access-Token"
	const agent, access = public + ":49983", "access-" + public
	read := signature("a:read::" + access)
	for _, test := range []struct {
		line    string
		headers []string
		status  int
		reaches string
	}{
		{"GET /v1/sandboxes", nil, http.StatusTeapot, ""},
		{"GET /v2/sandboxes", nil, 401, ""},
		{"POST /sandboxes", []string{"X-API-Key", key, id, public, port, "49983"}, 201, ""},
		{"OPTIONS /files", nil, 204, ""},

		{"GET /health", []string{token, access}, 200, agent},
		{"GET /health", []string{token, access, id, public, port, "49983"}, 200, agent},
		{"GET http://49983-" + public + ".example/envs", []string{token, access}, 200, agent},
		{"GET /health", []string{token, access, id, ended}, 502, ""},
		{"GET /health", []string{id, public}, 401, ""},
		{"GET /envs", []string{id, public, "X-API-Key", key}, 401, ""},
		{"GET /envs", []string{token, access, id, private}, 401, ""},
		{"GET /envs", []string{traffic, "traffic-" + private, id, private}, 401, ""},
		{"GET http://049983-" + public + ".example/envs", nil, 401, ""},
		{"GET /envs", []string{id, public, port, "115519"}, 400, ""}, // 49983 in sixteen bits
		{"GET /envs", []string{id, public, port, "+49983"}, 400, ""},
		{"GET http://49982-" + public + ".example/", []string{token, access}, 403, ""},

		{"GET /files?path=a&" + read, nil, 200, agent},
		{"GET /files?path=b&" + read, nil, 401, ""},
		{"GET /files?path=a&username=root&" + read, nil, 401, ""},
		{"POST /files?path=a&" + read, nil, 401, ""},
		{"GET /archive?path=a&" + read, []string{id, public}, 401, ""},
		{"GET http://49983-" + private + ".example/files?path=a&" + read, nil, 401, ""},
		{"GET /files?path=a&signature_expiration=9999999999&" + signature("a:read::"+access+":9999999999"), nil, 200, agent},
		{"GET /files?path=a&" + signature("a:read::"+access+":1"), nil, 401, ""},
		{"GET /files?path=a&signature_expiration=1&" + signature("a:read::"+access+":1"), nil, 401, ""},

		{"GET http://80-" + public + ".localhost:4600/sandboxes", []string{"X-API-Key", key, token, access}, 200, public + ":80"},
		{"GET /v1/models", []string{id, public, port, "80", "Authorization", "Bearer " + key}, 200, public + ":80"},
		{"GET /", []string{id, private, port, "80", token, "access-" + private}, 403, ""},
		{"GET /", []string{id, private, port, "80", traffic, "traffic-" + private}, 200, private + ":80"},
	} {
		f := &fake{}
		reply, reached, seen := f.do(test.line, "", test.headers...), "", ""
		if f.reached != nil {
			reached, seen = f.reached.URL.Host, fmt.Sprint(f.reached.Header, f.reached.URL.RawQuery)
		}
		if reply.Code != test.status || reached != test.reaches {
			t.Errorf("%s %v: status %d, reached %q; want %d, %q", test.line, test.headers, reply.Code, reached, test.status, test.reaches)
		}
		for _, secret := range []string{"access-", "traffic-", key, "v1_"} {
			if strings.Contains(seen, secret) {
				t.Errorf("%s: the guest saw %s", test.line, seen)
			}
		}
	}
}

func TestHostileGuestCannotSteerTheClient(t *testing.T) {
	status := http.StatusOK
	f := &fake{guest: func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Location", "http://elsewhere.example/")
		w.Header().Set("Set-Cookie", "a=b; dOmain =example; Path=/")
		w.WriteHeader(status)
		_, _ = io.WriteString(w, "body")
	}}
	reply := f.do("GET /files", "", "X-Access-Token", "access-"+public)
	if reply.Body.String() != "body" || reply.Header().Get("Set-Cookie")+reply.Header().Get("Location") != "" {
		t.Errorf("the agent's reply: %v %q", reply.Header(), reply.Body)
	}
	if cookie := f.do("GET http://80-"+public+".example/", "").Header().Get("Set-Cookie"); cookie != "a=b; Path=/" {
		t.Errorf("a port's cookie: %q", cookie)
	}
	status = http.StatusTemporaryRedirect
	if reply := f.do("GET /files", "", "X-Access-Token", "access-"+public); reply.Code != http.StatusBadGateway {
		t.Errorf("the agent's redirect gave status %d", reply.Code)
	}
}

func TestCreateIgnoresNothing(t *testing.T) {
	for _, body := range []string{
		`{"pausedRetentionSeconds": 60}`,
		`{"iam": {"tokens": {"a": {}}}}`, `{"volumeMounts": [{}]}`, `{"envVars": {"A": "${e2b.secrets.a}"}}`,
		`{"network": {"egressProxy": {}}}`, `{"network": {"dnsServers": ["192.0.2.1"]}}`,
		`{"network": {"exposeLocalhostPorts": false}}`, `{"network": {"somethingNew": true}}`,
		`{"network": {"rules": {"a.example": [{"match": {}}]}}}`,
	} {
		f := &fake{}
		reply := f.do("POST /v2/sandboxes", body, "X-API-Key", key)
		if reply.Code != http.StatusBadRequest || !strings.Contains(reply.Body.String(), `"not supported by yurt: `) || f.created != nil {
			t.Errorf("%s: %d %s", body, reply.Code, reply.Body)
		}
	}
}

func TestHeaderValuesAreNeitherNotedNorShown(t *testing.T) {
	f := &fake{}
	reply := f.do("POST /v2/sandboxes", `{"network": {"rules": {"A.example": [{"transform": {"headers": {"X-Key": "hush"}}}]}}}`, "X-API-Key", key)
	if f.created.Egress.HeaderSets["a.example"]["X-Key"] != "hush" {
		t.Errorf("header sets: %v", f.created.Egress.HeaderSets)
	}
	if shown := reply.Body.String(); strings.Contains(shown+f.created.Egress.Note, "hush") || !strings.Contains(shown, "X-Key") {
		t.Errorf("reply %s, note %s", shown, f.created.Egress.Note)
	}
}

func TestOnlyAPortsRepliesMayBeCached(t *testing.T) {
	f := &fake{guest: func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Cache-Control", "max-age=60") }}
	for line, want := range map[string]string{
		"GET /files?path=a": "no-store", "POST /sandboxes": "no-store", "GET http://80-" + public + ".example/": "max-age=60",
	} {
		reply := f.do(line, "", "X-Access-Token", "access-"+public, "X-API-Key", key)
		if got := strings.Join(reply.Header().Values("Cache-Control"), ", "); got != want {
			t.Errorf("%s: Cache-Control is %q, want %q", line, got, want)
		}
	}
}
