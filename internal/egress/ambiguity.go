package egress

import (
	"net/http"
	"slices"
	"strings"
)

// Headers by which common frameworks and proxies let a request stand for another.
var (
	methodAndPathOverrides = []string{"x-http-method-override", "x-http-method", "x-method-override", "x-original-url", "x-rewrite-url"}
	hostOverrides          = []string{"forwarded", "x-forwarded-host", "x-forwarded-server", "x-host", "x-http-host-override", "x-original-host"}
)

// isAmong compares a header's name as CGI and its heirs do, to which "_" is "-".
func isAmong(names []string, header string) bool {
	return slices.Contains(names, strings.ReplaceAll(strings.ToLower(header), "_", "-"))
}

// hasStrayBody reports whether the request has a body that some servers leave unread, and then take for the next request.
func hasStrayBody(r *http.Request) bool {
	return (r.Method == http.MethodGet || r.Method == http.MethodHead) && r.ContentLength != 0
}

// checkUnambiguous refuses a request that a server might take for other than its method and path say.
func checkUnambiguous(r *http.Request) *refusal {
	for name := range r.Header {
		if isAmong(methodAndPathOverrides, name) {
			return uncheckable("the host has method or path rules, and the header " + name + " could get round them")
		}
	}
	if r.URL.Query().Has("_method") {
		return uncheckable("the host has method or path rules, and the parameter _method could get round them")
	}
	if hasStrayBody(r) {
		return uncheckable("the host has method or path rules, and a server could take the body of a " + r.Method + " for a second request")
	}
	return nil
}

// keepToSite takes from an outgoing request what could steer it to another site at the same address.
func keepToSite(out *http.Request) {
	for name := range out.Header {
		if isAmong(hostOverrides, name) {
			delete(out.Header, name)
		}
	}
	// Elasticsearch's clients send such bodies, so they pass. In chunks they start with a size, which is no request line.
	if hasStrayBody(out) {
		out.ContentLength, out.TransferEncoding = -1, []string{"chunked"}
	}
}
