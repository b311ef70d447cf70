package httpmatch

import (
	"slices"
	"strings"
)

// Override is a header or a query parameter by which some servers let a request stand for another.
type Override struct {
	// Where is fit for a message, as in "the header X-Original-Url".
	Where string
	Value string
}

// All in lower case.
var (
	methodHeaders = []string{"x-http-method-override", "x-http-method", "x-method-override"}
	methodParams  = append([]string{"_method", "$httpmethod"}, methodHeaders...)
	// The last two name a second object for S3 and WebDAV to act on.
	pathHeaders = []string{"x-original-url", "x-rewrite-url", "x-amz-copy-source", "destination"}
	hostHeaders = []string{"forwarded", "x-forwarded-host", "x-forwarded-server", "x-host", "x-http-host-override", "x-original-host"}
)

// MethodOverrides returns the methods that a server might take in place of the request's own.
func MethodOverrides(header map[string][]string, rawQuery string) []Override {
	found := headersAmong(methodHeaders, header)
	// url.ParseQuery would skip a pair with ";" or a broken escape, and the whole of a long query.
	for pair := range strings.FieldsFuncSeq(rawQuery, func(r rune) bool { return r == '&' || r == ';' }) {
		name, value, _ := strings.Cut(pair, "=")
		if name = paramName(name); slices.Contains(methodParams, name) {
			found = append(found, Override{"the parameter " + name, unescapeAll(value)})
		}
	}
	return found
}

// paramName reads a name as loosely as any framework does. PHP drops leading spaces, stops at a NUL and
// takes "." for "_". Several take "[name]" for "name", and "name[]" for a list of it.
func paramName(escaped string) string {
	name := strings.TrimLeft(unescapeAll(strings.ReplaceAll(escaped, "+", " ")), " [")
	if end := strings.IndexAny(name, "[]\x00"); end >= 0 {
		name = name[:end]
	}
	return strings.ReplaceAll(strings.ToLower(name), ".", "_")
}

// PathOverrides returns the headers that could make a server act on a path other than the request's.
func PathOverrides(header map[string][]string) []Override { return headersAmong(pathHeaders, header) }

// OverridesHost reports whether a header could steer a request to another site at the same address.
func OverridesHost(header string) bool { return isAmong(hostHeaders, header) }

func headersAmong(names []string, header map[string][]string) (found []Override) {
	for name, values := range header {
		if isAmong(names, name) {
			for _, value := range values {
				found = append(found, Override{"the header " + name, value})
			}
		}
	}
	return found
}

// isAmong compares a header's name as CGI and its heirs do, to which "_" is "-".
func isAmong(names []string, header string) bool {
	return slices.Contains(names, strings.ReplaceAll(strings.ToLower(header), "_", "-"))
}
