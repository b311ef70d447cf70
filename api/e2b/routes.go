package e2b

import (
	"cmp"
	"log/slog"
	"maps"
	"net/http"
	"slices"

	"github.com/yurt-sandbox/yurt/api/internal/rest"
	"github.com/yurt-sandbox/yurt/internal/auditlog"
	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
)

// route is a call of the control plane that needs an API key.
type route struct {
	action auth.Action // its name in the audit log, and the least role that may call it
	serve  func(call) error
}

func routes(s Services, domain string) map[string]route {
	var (
		snapshots = snapshotAPI{s.Snapshots}
		sandboxes = sandboxAPI{s.Sandboxes, s.Traffic, snapshots, domain}
		secrets   = secretAPI{s.Secrets}
		builds    = buildAPI{s.Builds}
		templates = templateAPI{s.Builds, snapshots}
	)
	return map[string]route{
		"POST /sandboxes":                 {rest.User("sandbox.create"), withBody(sandboxes.createV1)},
		"POST /v2/sandboxes":              {rest.User("sandbox.create"), withBody(sandboxes.createV2)},
		"GET /sandboxes":                  {rest.Viewer("sandbox.list"), sandboxes.listAll},
		"GET /v2/sandboxes":               {rest.Viewer("sandbox.list"), sandboxes.listPage},
		"GET /sandboxes/{id}":             {rest.Viewer("sandbox.get"), sandboxes.get},
		"DELETE /sandboxes/{id}":          {rest.User("sandbox.kill"), sandboxes.kill},
		"POST /sandboxes/{id}/connect":    {rest.User("sandbox.connect"), withBody(sandboxes.connect)},
		"POST /v2/sandboxes/{id}/connect": {rest.User("sandbox.connect"), withBody(sandboxes.connect)},
		"POST /sandboxes/{id}/resume":     {rest.User("sandbox.resume"), withBody(sandboxes.resume)},
		"POST /sandboxes/{id}/timeout":    {rest.User("sandbox.timeout"), withBody(sandboxes.setTimeout)},
		"POST /sandboxes/{id}/refreshes":  {rest.User("sandbox.timeout"), withBody(sandboxes.refresh)},
		"PUT /sandboxes/{id}/network":     {rest.User("egress.set"), withBody(sandboxes.updateNetwork)},
		"GET /sandboxes/metrics":          {rest.Viewer("sandbox.metrics"), sandboxes.latestMetrics},
		"GET /sandboxes/{id}/metrics":     {rest.Viewer("sandbox.metrics"), sandboxes.metrics},
		"GET /sandboxes/{id}/logs":        {rest.Viewer("sandbox.logs"), sandboxes.logsV1},
		"GET /v2/sandboxes/{id}/logs":     {rest.Viewer("sandbox.logs"), sandboxes.logsV2},
		"POST /secrets":                   {rest.User("key_secret.create"), withBody(secrets.create)},
		"GET /secrets":                    {rest.Viewer("key_secret.list"), secrets.list},
		"GET /secrets/{id}":               {rest.Viewer("key_secret.get"), secrets.get},
		"POST /secrets/{id}":              {rest.User("key_secret.update"), withBody(secrets.update)},
		"DELETE /secrets/{id}":            {rest.User("key_secret.delete"), secrets.delete},

		"POST /sandboxes/{id}/pause":           {rest.User("sandbox.pause"), withBody(sandboxes.pause)},
		"PUT /sandboxes/{id}/paused-retention": {rest.User("sandbox.retention"), withBody(sandboxes.setPausedRetention)},
		"POST /sandboxes/{id}/fork":            {rest.User("sandbox.fork"), sandboxes.fork},
		"POST /sandboxes/{id}/snapshots":       {rest.User("snapshot.create"), withBody(snapshots.create)},
		"GET /snapshots":                       {rest.Viewer("snapshot.list"), snapshots.list},

		"POST /v3/templates":                        {rest.Admin("build.request"), withBody(builds.request)},
		"GET /templates/{id}/files/{hash}":          {rest.Admin("upload.check"), builds.uploadLink},
		"POST /v2/templates/{id}/builds/{build}":    {rest.Admin("build.start"), builds.start},
		"GET /templates/{id}/builds/{build}/status": {rest.Admin("build.get"), builds.status},
		"GET /templates":                            {rest.Viewer("template.list"), templates.listAll},
		"GET /v2/templates":                         {rest.Viewer("template.list"), templates.listPage},
		"GET /v2/templates/{id}":                    {rest.Viewer("template.get"), templates.get},
		"GET /templates/{id}/{part}":                {rest.Viewer("template.get"), templates.part},
		"POST /templates/tags":                      {rest.Admin("template.tag"), withBody(templates.assignTags)},
		"DELETE /templates/tags":                    {rest.Admin("template.remove"), withBody(templates.removeTags)},
		"DELETE /templates/{id}":                    {rest.User("snapshot.delete"), templates.deleteEither}, // a template takes an admin
	}
}

// Routes returns the patterns of all calls that need an API key.
func Routes() []string { return slices.Sorted(maps.Keys(routes(Services{}, ""))) }

func controlMux(s Services, domain string, log *slog.Logger) *http.ServeMux {
	mux := http.NewServeMux()
	// label is the route's name in metrics.
	handle := func(pattern, label string, serve func(call) error) {
		mux.HandleFunc(pattern, telemetry.Route(label, func(w http.ResponseWriter, r *http.Request) {
			c := call{Request: r, w: w, log: log}
			if err := serve(c); err != nil {
				c.fail(err)
			}
		}))
	}
	for pattern, to := range routes(s, domain) {
		handle(pattern, pattern, func(c call) error { return to.serveWithKey(c, s.Gate) })
	}
	handle("PUT "+uploadRoute, "PUT "+uploadRoute, buildAPI{s.Builds}.putUpload)
	// A 404 would pass for "no such sandbox" or "no such template", so what is missing says so.
	for feature, patterns := range map[string][]string{
		"publishing a template; the operator builds shared ones": {"PATCH /templates/{id}", "PATCH /v2/templates/{id}"},
		"volumes":                     {"/volumes", "/volumes/", "/volumecontent/"},
		"teams; an API key is enough": {"/teams", "/teams/"},
		"":                            {"/sandboxes", "/sandboxes/", "/secrets", "/secrets/", "/snapshots", "/templates", "/templates/", "/default-templates", "/v2/", "/v3/", "/unstable/", "/events/"},
	} {
		for _, pattern := range patterns {
			handle(pattern, "other", func(c call) error { return unsupported(cmp.Or(feature, c.Method+" "+c.URL.EscapedPath())) })
		}
	}
	return mux
}

func (to route) serveWithKey(c call, gate Gate) (err error) {
	if err := auditlog.Begin(c.Context(), to.action.Name, auditlog.TargetOf(c.Request)); err != nil {
		return err
	}
	if c.caller, err = gate.Authenticate(c.Context(), c.Header.Get(apiKeyHeader)); err != nil {
		return err
	}
	if err := c.caller.May(to.action); err != nil {
		return err
	}
	return to.serve(c)
}
