package egress

import (
	"net/http"

	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/httpmatch"
)

// hasStrayBody reports whether the request has a body that some servers leave unread, and then take for the next request.
func hasStrayBody(r *http.Request) bool {
	return (r.Method == http.MethodGet || r.Method == http.MethodHead) && r.ContentLength != 0
}

// checkUnambiguous refuses a request that a server might take for other than its method and path say.
func checkUnambiguous(m *policy.Matcher, site policy.Target, r *http.Request) *refusal {
	overrides := httpmatch.MethodOverrides(r.Header, r.URL.RawQuery)
	if paths := httpmatch.PathOverrides(r.Header); len(paths) > 0 && m.LimitsPaths(site) {
		overrides = append(overrides, paths...)
	}
	if len(overrides) > 0 {
		return uncheckable("the host has method or path rules, and " + overrides[0].Where + " could get round them")
	}
	if hasStrayBody(r) {
		return uncheckable("the host has method or path rules, and a server could take the body of a " + r.Method + " for a second request")
	}
	return nil
}

// keepToSite takes from an outgoing request what could steer it to another site at the same address.
func keepToSite(out *http.Request) {
	for name := range out.Header {
		if httpmatch.OverridesHost(name) {
			delete(out.Header, name)
		}
	}
	// Elasticsearch's clients send such bodies, so they pass. In chunks they start with a size, which is no request line.
	if hasStrayBody(out) {
		out.ContentLength, out.TransferEncoding = -1, []string{"chunked"}
	}
}
