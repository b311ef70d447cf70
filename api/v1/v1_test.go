package v1

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/control"
	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest/envd"
)

func eachOperation(t *testing.T, visit func(method, path string, operation *openapi3.Operation, query []string)) {
	t.Helper()
	spec, err := openapi3.NewLoader().LoadFromFile("../openapi.yaml")
	if err == nil {
		err = spec.Validate(t.Context())
	}
	if err != nil {
		t.Fatal(err)
	}
	for path, item := range spec.Paths.Map() {
		for method, operation := range item.Operations() {
			var query []string
			for _, parameter := range slices.Concat(item.Parameters, operation.Parameters) {
				if parameter.Value.In == openapi3.ParameterInQuery {
					query = append(query, parameter.Value.Name)
				}
			}
			visit(method, path, operation, slices.Sorted(slices.Values(query)))
		}
	}
}

// serve needs no service, since these requests must be refused before one is asked.
func serve(t *testing.T, method, target string) (*httptest.ResponseRecorder, model.Error) {
	t.Helper()
	w := httptest.NewRecorder()
	New(new(control.Plane)).ServeHTTP(w, httptest.NewRequest(method, target, nil))
	var refusal model.Error
	if err := json.Unmarshal(w.Body.Bytes(), &refusal); err != nil {
		t.Fatalf("%s %s: %d %q is no JSON error", method, target, w.Code, w.Body)
	}
	return w, refusal
}

func TestEachRouteDemandsAKeyUnlessTheSpecificationSaysNot(t *testing.T) {
	eachOperation(t, func(method, path string, operation *openapi3.Operation, _ []string) {
		w, refusal := serve(t, method, regexp.MustCompile(`\{\w+\}`).ReplaceAllString(path, "1"))
		if demanded := w.Code == http.StatusUnauthorized; demanded != (operation.Security == nil) {
			t.Errorf("%s %s without a key: %d %v", method, path, w.Code, refusal)
		}
	})
}

func TestRefusalsAreJSONAndNameTheCause(t *testing.T) {
	const signed = "/v1/signed/i1?signature=x&"
	for _, test := range []struct {
		method, target string
		status         int
		code, message  string
	}{
		{"GET", "/v2/nothing", 404, "not_found", "/v2/nothing"},
		{"PATCH", "/v1/sandboxes", 405, "method_not_allowed", "GET, POST"},
		{"GET", signed + "expires=1", 400, "invalid_request", `"path" is required`},
		{"GET", signed + "expires=1&path=", 400, "invalid_request", `"path" is empty`},
		{"GET", signed + "expires=soon&path=a", 400, "invalid_request", "expires"},
		{"GET", signed + "expires=1&path=a&pth=b", 400, "invalid_request", `unknown parameter "pth"`},
		{"GET", signed + "expires=1&path=a&path=b", 400, "invalid_request", "path"},
		{"GET", signed + "expires=1&path=%zz", 400, "invalid_request", "malformed"},
		{"GET", signed + "expires=1&path=a", 401, "unauthenticated", "expired"},
	} {
		w, got := serve(t, test.method, test.target)
		if w.Code != test.status || got.Code != test.code || !strings.Contains(got.Message, test.message) {
			t.Errorf("%s %s: %d %s %q, want %d %s %q", test.method, test.target, w.Code, got.Code, got.Message, test.status, test.code, test.message)
		}
	}
}

func TestBadBodiesAreRefusedByName(t *testing.T) {
	for body, want := range map[string]string{
		`{"egress": {"alow": ["a.test"]}}`: `unknown field \"alow\"`,
		`{"egress": {"headers": []}}`:      `unknown field \"headers\"`,
		`{"timeout_seconds": "5m"}`:        `\"timeout_seconds\" takes a whole number`,
		`{"egress": {"allow": "a.test"}}`:  `\"egress.allow\" takes an array`,
		`[]`:                               "must be a JSON object",
		`{} {}`:                            "something follows",
		`{"template": `:                    "bad JSON",
		`{"pool": "` + strings.Repeat("x", 1<<20) + `"}`: "too_large",
	} {
		w := httptest.NewRecorder()
		c := call{Request: httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body)), w: w}
		if err := c.decode(new(model.CreateRequest)); err != nil {
			c.fail(err)
		}
		if !strings.Contains(w.Body.String(), want) {
			t.Errorf("%.40s: %s, want %s", body, w.Body, want)
		}
	}
}

func TestAnEmptyAllowListStaysApartFromNone(t *testing.T) {
	for body, inherits := range map[string]bool{`{}`: true, `{"allow":[]}`: false} {
		var egress model.Egress
		if err := decodeJSON([]byte(body), &egress); err != nil {
			t.Fatal(err)
		}
		again, _ := json.Marshal(egress)
		if (egressRequest(egress).Allow == nil) != inherits || string(again) != body {
			t.Errorf("%s became %#v, and then %s", body, egressRequest(egress).Allow, again)
		}
	}
}

func TestRedirectsStayUnderThePortsRoute(t *testing.T) {
	requested, _ := url.Parse("http://localhost:8000/a/b")
	for location, want := range map[string]string{
		"c?x=1":                       "/P/a/c?x=1",
		"/v1/secrets":                 "/P/v1/secrets",
		"../../../../secrets":         "/P/secrets",
		"http://127.0.0.1:8000":       "/P/",
		"/%2e%2e/%2e%2e/files":        "",
		`/..\..\files`:                "/P/..%5C..%5Cfiles",
		"//api.example.com/v1/whoami": "",
		"http://localhost:4600/v1":    "",
		"http://[bad":                 "",
	} {
		header := http.Header{"Location": {location}}
		confineRedirect(header, requested, "/P")
		if got := header.Get("Location"); got != want || (want == "") != (header.Get("Yurt-Location") == location) {
			t.Errorf("%s: %v, want Location %q", location, header, want)
		}
	}
}

func TestSignalsHaveLinuxNumbers(t *testing.T) {
	for text, want := range map[string]int{"HUP": 1, "kill": 9, "SIGUSR1": 10, "TERM": 15, "STOP": 19, "SYS": 31, "40": 40, "0": 0, "65": 0, "": 0, "NOPE": 0} {
		if got, err := signalNumber(text); got != want || (err != nil) != (want == 0) {
			t.Errorf("signalNumber(%q) = %d, %v; want %d", text, got, err, want)
		}
	}
}

func TestADownloadThatFailsMidwayDoesNotLookWhole(t *testing.T) {
	for name, size := range map[string]int64{"a stream": -1, "a file": 8} {
		t.Run(name, func(t *testing.T) {
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				content := io.MultiReader(strings.NewReader("half"), iotest.ErrReader(fault.New(fault.Unavailable, "gone")))
				download(w, "application/octet-stream", io.NopCloser(content), size)
			}))
			defer server.Close()
			response, err := server.Client().Get(server.URL)
			if err != nil {
				t.Fatal(err)
			}
			defer response.Body.Close()
			if got, err := io.ReadAll(response.Body); string(got) != "half" || err == nil {
				t.Errorf("read %q and %v, want the half and an error", got, err)
			}
		})
	}
}

func TestAnUploadKeepsItsLengthUnlessItIsUnpacked(t *testing.T) {
	const content = "twelve bytes"
	var zipped bytes.Buffer
	zipper := gzip.NewWriter(&zipped)
	_, _ = io.WriteString(zipper, content)
	_ = zipper.Close()

	for encoding, c := range map[string]struct {
		body   string
		length int64
	}{"identity": {content, 12}, "gzip": {zipped.String(), -1}} {
		guest := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			if got, _ := io.ReadAll(r.Body); string(got) != content || r.ContentLength != c.length {
				t.Errorf("%s: the guest got %q with a length of %d", encoding, got, r.ContentLength)
			}
		}))
		r := httptest.NewRequest(http.MethodPut, "/", strings.NewReader(c.body))
		r.Header.Set("Content-Encoding", encoding)
		if err := receive(r, envd.NewClient(guest.Client(), guest.URL).Write, "", "file"); err != nil {
			t.Errorf("%s: %v", encoding, err)
		}
		guest.Close()
	}
}

func TestAQuietStreamSendsKeepalives(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := httptest.NewRecorder()
		events := startEvents(w, model.FileEvent{Type: model.EventStart})
		time.Sleep(keepaliveInterval + time.Second)
		events.close()
		if want := "{\"type\":\"start\"}\n{\"type\":\"keepalive\"}\n"; w.Body.String() != want || !w.Flushed {
			t.Errorf("the stream is %q, want %q flushed", w.Body, want)
		}
	})
}

func TestAFileFromTheFarFutureStillEncodes(t *testing.T) {
	if _, err := json.Marshal(fileOf(envd.Entry{Modified: time.Unix(1<<40, 0)})); err != nil {
		t.Error(err)
	}
}

func TestAPolicyLearnedFromAFullLogSaysSo(t *testing.T) {
	log := []audit.Decision{{Verdict: audit.Allow, Host: "a.test", Port: 443}, {Verdict: audit.Failed, Rule: audit.RuleFull}}
	if before, after := learnedEgress(log[:1]), learnedEgress(log); before.Incomplete || !after.Incomplete {
		t.Errorf("learned %+v before the log filled up, and %+v after", before, after)
	}
}
