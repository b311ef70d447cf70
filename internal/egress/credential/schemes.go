package credential

import (
	"encoding/base64"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/yurt-sandbox/yurt/vault"
)

// injectors give the text that each scheme puts in its place. SigV4 and placeholders depend on
// the request, and have files of their own.
var injectors = map[vault.Scheme]func(vault.Credential) string{
	vault.SchemeBearer: func(c vault.Credential) string { return "Bearer " + string(c.Value) },
	vault.SchemeBasic:  func(c vault.Credential) string { return basic(c.Username, string(c.Value)) },
	vault.SchemeHeader: func(c vault.Credential) string { return string(c.Value) },
	vault.SchemeQuery:  func(c vault.Credential) string { return string(c.Value) },
}

func basic(username, password string) string {
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(username+":"+password))
}

// place is where in a request a secret goes: one header, or one query parameter.
type place struct{ header, param string }

var authorization = place{header: "Authorization"}

func placeOf(c vault.Credential) place {
	switch {
	case c.Header != "":
		return place{header: http.CanonicalHeaderKey(c.Header)}
	case c.Param != "":
		return place{param: c.Param}
	}
	return authorization
}

func (p place) get(req *http.Request) string {
	if p.header != "" {
		return req.Header.Get(p.header)
	}
	return req.URL.Query().Get(p.param)
}

// set replaces whatever the guest put in this place. It returns the secret part as it is written
// there, which a server may encode once more.
func (p place) set(req *http.Request, text string) []string {
	if p.header != "" {
		req.Header.Set(p.header, text)
		if encoded, ok := strings.CutPrefix(text, "Basic "); ok {
			return []string{encoded}
		}
		return nil
	}
	pairs := queryWithout(req.URL.RawQuery, p.param)
	req.URL.RawQuery = strings.Join(append(pairs, url.QueryEscape(p.param)+"="+url.QueryEscape(text)), "&")
	return []string{url.QueryEscape(text)}
}

// queryWithout returns the other pairs of a query, in the order and spelling that they had.
func queryWithout(query string, params ...string) (pairs []string) {
	for pair := range strings.SplitSeq(query, "&") {
		key, _, _ := strings.Cut(pair, "=")
		if key, _ := url.QueryUnescape(key); pair != "" && !slices.Contains(params, key) {
			pairs = append(pairs, pair)
		}
	}
	return pairs
}
