// Package rest has what the routes of /v1 and of E2B share.
package rest

import (
	"encoding/json"
	"net/http"
	"net/url"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
)

// Viewer returns an action that any key may take. The audit log has it under name.
func Viewer(name string) auth.Action { return auth.Action{Name: name, Role: auth.Viewer} }

// User returns an action that a viewer's key may not take.
func User(name string) auth.Action { return auth.Action{Name: name, Role: auth.User} }

// Admin returns an action that only an admin's key may take.
func Admin(name string) auth.Action { return auth.Action{Name: name, Role: auth.Admin} }

// WriteJSON ignores a failed write: the caller has gone, and nobody is left to tell.
func WriteJSON(w http.ResponseWriter, status int, value any) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value)
}

// Link returns a URL of this API, at the host and with the scheme by which r reached it.
func Link(r *http.Request, path string, query url.Values) string {
	link := url.URL{Scheme: "http", Host: r.Host, Path: path, RawQuery: query.Encode()}
	if r.TLS != nil || r.Header.Get("X-Forwarded-Proto") == "https" {
		link.Scheme = "https"
	}
	return link.String()
}

// Map converts a list. An empty one stays [] in JSON, since E2B's Python SDK, for one, fails on null.
func Map[From, To any](list []From, one func(From) To) []To {
	converted := make([]To, len(list))
	for i, item := range list {
		converted[i] = one(item)
	}
	return converted
}
