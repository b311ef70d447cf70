package credential

import (
	"net/http"
	"strings"

	"github.com/yurt-sandbox/yurt/vault"
)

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
