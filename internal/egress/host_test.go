package egress

import (
	"io"
	"net/http"
	"slices"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/egress/audit"
)

func serveRedirects(r *rig) {
	r.serveWeb(func(w http.ResponseWriter, request *http.Request) {
		if to := request.URL.Query().Get("to"); to != "" {
			http.Redirect(w, request, to, http.StatusFound)
			return
		}
		_, _ = io.WriteString(w, "from "+request.Host)
		if request.URL.Path == "/slow" {
			w.(http.Flusher).Flush()
			<-request.Context().Done()
			panic(http.ErrAbortHandler) // to return would end the body properly
		}
	})
}

func TestTheNodesOwnRequestsAreGuarded(t *testing.T) {
	r := newRig(t, allowing("*"))
	serveRedirects(r)
	for _, transport := range []http.RoundTripper{r.node.Transport(), r.Transport()} {
		for url, want := range map[string]string{
			"https://a.test/?to=https://b.test/":         "200 from b.test",
			"https://" + serverAddr:                      "200 from " + serverAddr,
			"https://private.a.test/":                    "yurt:private",
			"https://a.test/?to=https://private.a.test/": "yurt:private",
			"https://a.test/?to=https://" + privateAddr:  "yurt:private",
			"https://node.a.test/":                       "yurt:node",
			"https://a.test/?to=http://a.test/":          "only HTTPS",
			"https://c.test/":                            "certificate is not trusted",
		} {
			r.want(fetch(&http.Client{Transport: transport}, "GET", url), want)
		}
	}
}

func TestRequestsForASandboxKeepToItsPolicy(t *testing.T) {
	r := newRig(t, allowing("a.test"))
	serveRedirects(r)
	client := &http.Client{Transport: r.Transport()}
	r.want(fetch(client, "GET", "https://a.test/v2/?to=https://b.test/blob"), "yurt blocked the request to b.test")
	got := r.decisions()
	if len(got) != 2 || got[0].Verdict != audit.Allow || got[0].Path != "/v2/" || got[1].Verdict != audit.Deny || got[1].Host != "b.test" {
		t.Errorf("the audit log has %+v", got)
	}
	r.mu.Lock()
	if slices.Contains(r.lookups, "b.test.") {
		t.Error("a name that the policy does not allow was looked up")
	}
	r.mu.Unlock()

	response := must(client.Get("https://a.test/slow"))
	defer response.Body.Close()
	check(r.SetPolicy(allowing("b.test")))
	if _, err := io.ReadAll(response.Body); err == nil {
		t.Error("the download outlived the policy that allowed it")
	}
	r.wantRule(ruleChanged)
}
