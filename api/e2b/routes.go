package e2b

import (
	"maps"
	"net/http"
	"slices"

	"github.com/yurt-sandbox/yurt/internal/auditlog"
	"github.com/yurt-sandbox/yurt/internal/control/auth"
)

// route is a call of the control plane that needs an API key.
type route struct {
	auth.Action
	serve func(call) error
}

func viewer(name string, serve func(call) error) route {
	return route{auth.Action{Name: name, Role: auth.Viewer}, serve}
}

func user(name string, serve func(call) error) route {
	return route{auth.Action{Name: name, Role: auth.User}, serve}
}

func admin(name string, serve func(call) error) route {
	return route{auth.Action{Name: name, Role: auth.Admin}, serve}
}

func (a *adapter) routes() map[string]route {
	return map[string]route{
		"POST /sandboxes":                 user("sandbox.create", a.createV1),
		"POST /v2/sandboxes":              user("sandbox.create", a.createV2),
		"GET /sandboxes":                  viewer("sandbox.list", a.listAll),
		"GET /v2/sandboxes":               viewer("sandbox.list", a.listPage),
		"GET /sandboxes/{id}":             viewer("sandbox.get", a.get),
		"DELETE /sandboxes/{id}":          user("sandbox.kill", a.kill),
		"POST /sandboxes/{id}/connect":    user("sandbox.connect", a.connect),
		"POST /v2/sandboxes/{id}/connect": user("sandbox.connect", a.connect),
		"POST /sandboxes/{id}/resume":     user("sandbox.resume", a.resume),
		"POST /sandboxes/{id}/timeout":    user("sandbox.timeout", a.setTimeout),
		"POST /sandboxes/{id}/refreshes":  user("sandbox.timeout", a.refresh),
		"PUT /sandboxes/{id}/network":     user("egress.set", a.updateNetwork),
		"GET /sandboxes/metrics":          viewer("sandbox.metrics", a.latestMetrics),
		"GET /sandboxes/{id}/metrics":     viewer("sandbox.metrics", a.metrics),
		"GET /sandboxes/{id}/logs":        viewer("sandbox.logs", a.logsV1),
		"GET /v2/sandboxes/{id}/logs":     viewer("sandbox.logs", a.logsV2),
		"POST /secrets":                   user("key_secret.create", a.createSecret),
		"GET /secrets":                    viewer("key_secret.list", a.listSecrets),
		"GET /secrets/{id}":               viewer("key_secret.get", a.getSecret),
		"POST /secrets/{id}":              user("key_secret.update", a.updateSecret),
		"DELETE /secrets/{id}":            user("key_secret.delete", a.deleteSecret),

		"POST /sandboxes/{id}/pause":           user("sandbox.pause", a.pause),
		"PUT /sandboxes/{id}/paused-retention": user("sandbox.retention", a.setPausedRetention),
		"POST /sandboxes/{id}/fork":            user("sandbox.fork", a.fork),
		"POST /sandboxes/{id}/snapshots":       user("snapshot.create", a.createSnapshot),
		"GET /snapshots":                       viewer("snapshot.list", a.listSnapshots),

		"POST /v3/templates":                        admin("build.request", a.requestBuild),
		"GET /templates/{id}/files/{hash}":          admin("upload.check", a.uploadLink),
		"POST /v2/templates/{id}/builds/{build}":    admin("build.start", a.startBuild),
		"GET /templates/{id}/builds/{build}/status": admin("build.get", a.buildStatus),
		"GET /templates":                            viewer("template.list", a.listAllTemplates),
		"GET /v2/templates":                         viewer("template.list", a.listTemplates),
		"GET /v2/templates/{id}":                    viewer("template.get", a.getTemplate),
		"GET /templates/{id}/{part}":                viewer("template.get", a.templatePart),
		"POST /templates/tags":                      admin("template.tag", a.assignTags),
		"DELETE /templates/tags":                    admin("template.remove", a.removeTags),
		"DELETE /templates/{id}":                    user("snapshot.delete", a.deleteEither), // a template takes an admin
	}
}

// Routes returns the patterns of all calls that need an API key.
func Routes() []string { return slices.Sorted(maps.Keys(new(adapter).routes())) }

func (a *adapter) authenticated(to route) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := a.serveRoute(call{Request: r, w: w}, to); err != nil {
			a.fail(w, r, err)
		}
	})
}

func (a *adapter) serveRoute(c call, to route) (err error) {
	if err := auditlog.Begin(c.Context(), to.Name, auditlog.TargetOf(c.Request)); err != nil {
		return err
	}
	if c.caller, err = a.Gate.Authenticate(c.Context(), c.Header.Get(apiKeyHeader)); err != nil {
		return err
	}
	if err := c.caller.May(to.Action); err != nil {
		return err
	}
	return to.serve(c)
}
