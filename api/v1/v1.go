// Package v1 serves yurt's own HTTP API, which api/openapi.yaml defines. It only translates: what a request does is decided in
// the packages under internal/control, and in the guest.
package v1

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/yurt-sandbox/yurt/api/internal/rest"
	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/auditlog"
	"github.com/yurt-sandbox/yurt/internal/control"
	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/checks"
	"github.com/yurt-sandbox/yurt/internal/control/poolstatus"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
)

// call is one request, with the caller whose API key it has.
type call struct {
	*http.Request
	w      http.ResponseWriter
	caller auth.Caller // has no rights on a route that takes no key
}

// id returns the sandbox that the path names.
func (c call) id() string { return c.PathValue("id") }

// New returns the handler of /v1. It answers any other path with a JSON error.
func New(plane *control.Plane) http.Handler {
	mux := http.NewServeMux()
	for pattern, to := range routes(plane) {
		serve := func(w http.ResponseWriter, r *http.Request) { to.serveHTTP(call{Request: r, w: w}, plane.Gate) }
		if strings.HasPrefix(pattern, portRoute) {
			mux.HandleFunc(pattern, telemetry.Proxied("port", serve))
		} else {
			mux.HandleFunc(pattern, telemetry.Route(pattern, serve))
		}
	}
	mux.HandleFunc("/", telemetry.Route("other", func(w http.ResponseWriter, r *http.Request) {
		c := call{Request: r, w: w}
		c.fail(noRoute(c, mux))
	}))
	return mux
}

// serveHTTP takes the steps that all routes share: the audit log, the API key, and the reply to an error.
func (to route) serveHTTP(c call, gate *auth.Gate) {
	err := auditlog.Begin(c.Context(), to.action.Name, auditlog.TargetOf(c.Request))
	if err == nil && !to.handler.keyless {
		var key string
		if key, c.caller, err = authorize(c.Request, gate, to.action); err == nil {
			ctx, stop := gate.WhileValid(c.Context(), key)
			defer stop()
			c.Request = c.WithContext(ctx)
		}
	}
	if err == nil {
		err = to.handler.serve(c)
	}
	if err != nil {
		c.fail(err)
	}
}

func authorize(r *http.Request, gate *auth.Gate, action auth.Action) (key string, caller auth.Caller, err error) {
	scheme, key, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if key = strings.TrimSpace(key); !strings.EqualFold(scheme, "Bearer") || key == "" {
		return "", caller, fault.New(fault.Unauthenticated, `no API key: send the header "Authorization: Bearer KEY"`)
	}
	if caller, err = gate.Authenticate(r.Context(), key); err == nil {
		err = caller.May(action)
	}
	return key, caller, err
}

func noRoute(c call, mux *http.ServeMux) error {
	var allowed []string
	for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodDelete} {
		probe := &http.Request{Method: method, URL: c.URL, Host: c.Host}
		if _, pattern := mux.Handler(probe); pattern != "/" {
			allowed = append(allowed, method)
		}
	}
	if allowed == nil {
		return fault.New(fault.NotFound, "there is no route %.200q; yurt's API is under /v1", c.URL.Path)
	}
	methods := strings.Join(allowed, ", ")
	c.w.Header().Set("Allow", methods)
	return fault.New(codeMethodNotAllowed, "%.200q takes %s, not %s", c.URL.Path, methods, c.Method)
}

func whoami(c call) error {
	key := c.caller
	return c.reply(model.Caller{
		Tenant: key.Tenant, KeyID: key.KeyID, KeyName: key.KeyName, Role: string(cmp.Or(key.Role, auth.Admin)),
		ExpiresAt: key.ExpiresAt, Pools: key.Pools, Secrets: key.Secrets, Own: key.Own,
	}, nil)
}

// statusAPI reports on the installation: its pools, and whether its parts answer.
type statusAPI struct {
	monitor *poolstatus.Monitor
	checker *checks.Checker
}

func (a statusAPI) listPools(c call) error {
	pools, err := a.monitor.List(c.Context(), c.caller)
	return c.reply(model.PoolList{Pools: rest.Map(pools, poolOf)}, err)
}

func (a statusAPI) getPool(c call) error {
	p, err := a.monitor.Get(c.Context(), c.caller, c.PathValue("pool"))
	pool := poolOf(p)
	pool.RecentStarts = rest.Map(p.Starts, eventOf)
	return c.reply(pool, err)
}

func poolOf(p poolstatus.Status) model.Pool {
	pool := model.Pool{
		Name: p.Name, Template: p.Shape.Template, VCPUs: p.Shape.VCPUs, MemoryMB: p.Shape.MemoryMiB, DiskMB: p.Shape.DiskMiB, Problem: p.Problem,
		Wanted: p.Wanted, Warm: p.Warm, Starting: p.Starting, Unplaced: p.Unplaced, Unreachable: p.Unreachable, Claimed: p.Claimed,
		Starts: len(p.Starts),
	}
	for _, start := range p.Starts {
		if start.ColdReason == "" {
			pool.WarmStarts++
		}
	}
	return pool
}

func (a statusAPI) check(c call) error {
	checks := rest.Map(a.checker.Run(c.Context(), c.caller), func(check checks.Check) model.Check {
		return model.Check{Name: check.Name, Detail: check.Detail, Code: string(check.Code)}
	})
	return c.reply(checks, nil)
}
