package v1

import (
	"context"
	"net/http"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/auditlog"
	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/fault"
)

func viewer(name string) auth.Action { return auth.Action{Name: name, Role: auth.Viewer} }
func user(name string) auth.Action   { return auth.Action{Name: name, Role: auth.User} }
func admin(name string) auth.Action  { return auth.Action{Name: name, Role: auth.Admin} }

// actions gives each route its name in the audit log, and the least role that may call it.
var actions = map[string]auth.Action{
	"GET /v1/whoami": viewer("key.whoami"),
	"GET /v1/events": viewer("event.watch"),

	"GET /v1/pools":        viewer("pool.list"),
	"GET /v1/pools/{pool}": viewer("pool.get"),
	"POST /v1/checks":      admin("installation.check"),

	"GET /v1/sandboxes":                     viewer("sandbox.list"),
	"POST /v1/sandboxes":                    user("sandbox.create"),
	"GET /v1/sandboxes/{id}":                viewer("sandbox.get"),
	"DELETE /v1/sandboxes/{id}":             user("sandbox.kill"),
	"PUT /v1/sandboxes/{id}/timeout":        user("sandbox.timeout"),
	"GET /v1/sandboxes/{id}/metrics":        viewer("sandbox.metrics"),
	"GET /v1/sandboxes/{id}/logs":           viewer("sandbox.logs"),
	"POST /v1/sandboxes/{id}/pause":         user("sandbox.pause"),
	"POST /v1/sandboxes/{id}/resume":        user("sandbox.resume"),
	"POST /v1/sandboxes/{id}/rewind":        user("sandbox.rewind"),
	"GET /v1/sandboxes/{id}/history":        viewer("sandbox.history"),
	"POST /v1/fork":                         user("sandbox.fork"),
	"GET /v1/sandboxes/{id}/egress":         viewer("egress.get"),
	"PUT /v1/sandboxes/{id}/egress":         user("egress.set"),
	"GET /v1/sandboxes/{id}/egress/log":     viewer("egress.log"),
	"GET /v1/sandboxes/{id}/egress/learn":   viewer("egress.learn"),
	"GET /v1/sandboxes/{id}/egress/explain": viewer("egress.explain"),

	"GET /v1/sandboxes/{id}/commands":                user("command.list"),
	"POST /v1/sandboxes/{id}/commands":               user("command.start"),
	"GET /v1/sandboxes/{id}/commands/{pid}/events":   user("command.attach"),
	"POST /v1/sandboxes/{id}/commands/{pid}/stdin":   user("command.input"),
	"DELETE /v1/sandboxes/{id}/commands/{pid}/stdin": user("command.close"),
	"POST /v1/sandboxes/{id}/commands/{pid}/signal":  user("command.signal"),
	"PUT /v1/sandboxes/{id}/commands/{pid}/terminal": user("command.resize"),

	"GET /v1/sandboxes/{id}/files":         user("file.read"),
	"PUT /v1/sandboxes/{id}/files":         user("file.write"),
	"DELETE /v1/sandboxes/{id}/files":      user("file.remove"),
	"GET /v1/sandboxes/{id}/files/stat":    user("file.stat"),
	"GET /v1/sandboxes/{id}/files/list":    user("file.list"),
	"POST /v1/sandboxes/{id}/files/mkdir":  user("file.mkdir"),
	"POST /v1/sandboxes/{id}/files/move":   user("file.move"),
	"GET /v1/sandboxes/{id}/files/watch":   user("file.watch"),
	"GET /v1/sandboxes/{id}/files/archive": user("file.read"),
	"PUT /v1/sandboxes/{id}/files/archive": user("file.write"),
	"POST /v1/sandboxes/{id}/files/sign":   user("file.sign"),
	"GET /v1/signed/{id}":                  user("file.read"),
	"PUT /v1/signed/{id}":                  user("file.write"),

	"GET /v1/sandboxes/{id}/traffic-token":  user("port.token"),
	"GET /v1/sandboxes/{id}/tunnels/{port}": user("port.tunnel"),
	portRoute:                               user("port.request"),
	portRoute + "/{path...}":                user("port.request"),

	"POST /v1/sandboxes/{id}/snapshots": user("snapshot.create"),
	"GET /v1/snapshots":                 viewer("snapshot.list"),
	"GET /v1/snapshots/{snapshot}":      viewer("snapshot.get"),
	"DELETE /v1/snapshots/{snapshot}":   user("snapshot.delete"),
	"POST /v1/diff":                     user("snapshot.diff"),
	"POST /v1/rewrap":                   admin("snapshot.rewrap"),

	"GET /v1/uploads/{upload}":           admin("upload.check"),
	"PUT /v1/uploads/{upload}":           admin("upload.put"),
	"POST /v1/builds":                    admin("build.start"),
	"GET /v1/builds/{build}":             admin("build.get"),
	"GET /v1/builds/{build}/log":         admin("build.log"),
	"POST /v1/builds/{build}/cancel":     admin("build.cancel"),
	"GET /v1/templates":                  viewer("template.list"),
	"GET /v1/templates/{template}":       viewer("template.get"),
	"DELETE /v1/templates/{template}":    admin("template.remove"),
	"POST /v1/templates/{template}/tags": admin("template.tag"),

	"GET /v1/secrets":           viewer("secret.list"),
	"GET /v1/secrets/{name}":    viewer("secret.get"),
	"PUT /v1/secrets/{name}":    admin("secret.put"),
	"DELETE /v1/secrets/{name}": admin("secret.delete"),
}

func actionOf(r *http.Request) auth.Action {
	if action, listed := actions[r.Pattern]; listed {
		return action
	}
	return admin(r.Pattern)
}

func audited(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if err := auditlog.Begin(r.Context(), actionOf(r).Name, auditlog.TargetOf(r)); err != nil {
			fail(w, r, err)
			return
		}
		next(w, r)
	}
}

type callerKey struct{}

func (s *server) withKey(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		scheme, key, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		if key = strings.TrimSpace(key); !strings.EqualFold(scheme, "Bearer") || key == "" {
			fail(w, r, fault.New(fault.Unauthenticated, `no API key: send the header "Authorization: Bearer KEY"`))
			return
		}
		c, err := s.plane.Gate.Authenticate(r.Context(), key)
		if err == nil {
			err = c.May(actionOf(r))
		}
		if err != nil {
			fail(w, r, err)
			return
		}
		ctx, stop := s.plane.Gate.WhileValid(r.Context(), key)
		defer stop()
		next(w, r.WithContext(context.WithValue(ctx, callerKey{}, c)))
	}
}

// caller panics on a route that withKey does not guard.
func caller(r *http.Request) auth.Caller {
	return r.Context().Value(callerKey{}).(auth.Caller)
}
