// Package v1 serves yurt's own HTTP API, which api/openapi.yaml defines. It only translates: what a request does is decided in
// the packages under internal/control, and in the guest.
package v1

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/control"
	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
)

type server struct {
	plane *control.Plane
	mux   *http.ServeMux
}

// New returns the handler of /v1. It answers any other path with a JSON error.
func New(plane *control.Plane) http.Handler {
	s := &server{plane: plane, mux: http.NewServeMux()}
	HandlerWithOptions(s, StdHTTPServerOptions{BaseRouter: s, ErrorHandlerFunc: badParameter})
	// The query of these belongs to the guest, so it is not checked.
	proxy := telemetry.Proxied("port", audited(s.withKey(s.proxyPort)))
	s.mux.HandleFunc(portRoute, proxy)
	s.mux.HandleFunc(portRoute+"/{path...}", proxy)
	s.mux.HandleFunc("/", telemetry.Route("other", s.noRoute))
	return s
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mux.ServeHTTP(w, r)
}

// HandleFunc takes a route from the generated code, and puts before it the checks that all routes share.
func (s *server) HandleFunc(pattern string, handler func(http.ResponseWriter, *http.Request)) {
	checked := withKnownQuery(pattern, handler)
	if !strings.HasSuffix(pattern, " "+signedRoute+"{id}") {
		checked = s.withKey(checked)
	}
	s.mux.HandleFunc(pattern, telemetry.Route(pattern, audited(checked)))
}

func (s *server) noRoute(w http.ResponseWriter, r *http.Request) {
	var allowed []string
	for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodDelete} {
		probe := &http.Request{Method: method, URL: r.URL, Host: r.Host}
		if _, pattern := s.mux.Handler(probe); pattern != "/" {
			allowed = append(allowed, method)
		}
	}
	if allowed == nil {
		fail(w, r, fault.New(fault.NotFound, "there is no route %.200q; yurt's API is under /v1", r.URL.Path))
		return
	}
	methods := strings.Join(allowed, ", ")
	w.Header().Set("Allow", methods)
	fail(w, r, fault.New(codeMethodNotAllowed, "%.200q takes %s, not %s", r.URL.Path, methods, r.Method))
}

func (s *server) Whoami(w http.ResponseWriter, r *http.Request) {
	c := caller(r)
	writeJSON(w, http.StatusOK, model.Caller{
		Tenant: c.Tenant, KeyID: c.KeyID, KeyName: c.KeyName, Role: string(cmp.Or(c.Role, auth.Admin)),
		ExpiresAt: c.ExpiresAt, Pools: c.Pools, Secrets: c.Secrets, Own: c.Own,
	})
}
