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
// the request: see signV4 and swapPlaceholder.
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

// Placeholder is the text that stands for a secret in a guest's environment. It is no secret
// itself: it depends on the name alone.
func Placeholder(secret string) string {
	return "yurt-placeholder-" + hashOf([]byte(secret))[:24]
}

// keyPlaces are where APIs take their keys. A placeholder anywhere else stays as it is: in a body,
// a path or any other header or parameter, the guest could have the server store or transform the
// value and hand it back.
var keyPlaces = []place{
	authorization,
	{header: "X-Api-Key"},
	{header: "Api-Key"},
	{header: "Apikey"},
	{header: "X-Goog-Api-Key"},
	{header: "X-Auth-Token"},
	{header: "Private-Token"},
}

// swapPlaceholder puts the value where the guest's tool put the placeholder. It returns those
// places, and the forms that the value took.
func swapPlaceholder(req *http.Request, placeholder string, c vault.Credential) (swapped []place, forms []string) {
	places := keyPlaces
	switch {
	case c.Scheme == vault.SchemeSigV4:
		return nil, nil // the key itself is never sent
	case c.Header != "" || c.Param != "":
		places = []place{placeOf(c)} // the owner has said where
	case c.Scheme == vault.SchemeBasic:
		places = []place{authorization}
	}
	for _, p := range places {
		text, ok := swap(req, p, placeholder, string(c.Value))
		if !ok {
			continue
		}
		if c.Scheme == vault.SchemeBasic || c.Scheme == vault.SchemeHeader {
			text = injectors[c.Scheme](c) // and how
		}
		swapped, forms = append(swapped, p), append(forms, p.set(req, text)...)
	}
	return swapped, forms
}

// swap returns the new text for a place that holds the placeholder alone, after one word such as
// "Bearer", or as a whole half of Basic authentication.
func swap(req *http.Request, p place, placeholder, value string) (string, bool) {
	text := p.get(req)
	if text == placeholder {
		return value, true
	}
	if word, rest, _ := strings.Cut(text, " "); rest == placeholder && p.header != "" {
		return word + " " + value, true
	}
	if username, password, ok := req.BasicAuth(); ok && p == authorization {
		switch placeholder {
		case password:
			return basic(username, value), true
		case username:
			return basic(value, password), true
		}
	}
	return "", false
}
