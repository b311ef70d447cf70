// Package e2b serves E2B's HTTP interface over yurt's control plane, so that programs written for E2B's SDKs run unchanged. It
// has two halves: the control routes, which translate E2B's shapes, and a proxy to guests, which checks tokens and translates
// nothing.
package e2b

import (
	"cmp"
	"log/slog"
	"net/http"
	"regexp"
	"strconv"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
)

const (
	apiKeyHeader       = "X-API-Key"
	accessTokenHeader  = "X-Access-Token"
	trafficTokenHeader = "E2B-Traffic-Access-Token"
	sandboxIDHeader    = "E2b-Sandbox-Id"
	sandboxPortHeader  = "E2b-Sandbox-Port"
)

// Config sets up the adapter. The zero Config works.
type Config struct {
	// Domain is the wildcard domain under which sandboxes are served, with a port unless that is 443.
	// Clients that call api.Domain are told it. Others keep the domain that they were given.
	Domain string
	Logger *slog.Logger
}

// router sends each request to a control route, to a guest, or on to next.
type router struct {
	control *http.ServeMux
	guests  guestProxy
	next    http.Handler
	log     *slog.Logger
}

// New returns a handler that serves E2B's requests and hands all others to next.
func New(services Services, config Config, next http.Handler) http.Handler {
	log := cmp.Or(config.Logger, slog.Default())
	return &router{control: controlMux(services, config.Domain, log), guests: guestProxy{services.Traffic}, next: next, log: log}
}

var agentPort = strconv.Itoa(guest.EnvdPort)

// portHost matches PORT-ID.DOMAIN.
var portHost = regexp.MustCompile(`^([0-9]+)-(i[a-z0-9]{20})(?:[.:]|$)`)

// ServeHTTP tells apart the ways in which generations of SDKs address a sandbox on a single port.
func (ro *router) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if match := portHost.FindStringSubmatch(strings.ToLower(r.Host)); match != nil {
		ro.serveGuest(w, r, match[2], match[1])
		return
	}
	id, port := r.Header.Get(sandboxIDHeader), cmp.Or(r.Header.Get(sandboxPortHeader), agentPort)
	_, controlRoute := ro.control.Handler(r)
	// Some SDKs put the agent's routing headers on calls to the control plane too.
	strayHeaders := port == agentPort && controlRoute != ""
	switch {
	case id != "" && !strayHeaders:
		ro.serveGuest(w, r, id, port)
	case controlRoute != "":
		if !answerPreflight(w, r) {
			ro.control.ServeHTTP(w, r)
		}
	case isAgentPath(r.URL.Path):
		ro.serveGuest(w, r, "", agentPort)
	default:
		ro.next.ServeHTTP(w, r)
	}
}

func isAgentPath(path string) bool {
	return path == "/files" || path == "/health" || path == "/envs" ||
		strings.HasPrefix(path, "/process.Process/") || strings.HasPrefix(path, "/filesystem.Filesystem/")
}

func (ro *router) serveGuest(w http.ResponseWriter, r *http.Request, id, port string) {
	target := "port"
	if port == agentPort {
		target = "agent"
	}
	telemetry.Proxied(target, func(w http.ResponseWriter, r *http.Request) {
		c := call{Request: r, w: w, log: ro.log}
		if err := ro.guests.serve(c, id, port); err != nil {
			c.failProxy(err)
		}
	})(w, r)
}

// answerPreflight lets the SDK run in a browser. Any origin may call, since every call carries its
// own key or token and none is authorised by a cookie. It reports whether r has been answered.
func answerPreflight(w http.ResponseWriter, r *http.Request) bool {
	header := w.Header()
	// On one port, all sandboxes and tenants share URLs, and a cache knows neither their key nor their token.
	header.Set("Cache-Control", "no-store")
	header.Set("Access-Control-Allow-Origin", "*")
	header.Set("Access-Control-Expose-Headers", "*")
	if r.Method != http.MethodOptions {
		return false
	}
	header.Set("Access-Control-Allow-Methods", "GET, POST, PUT, PATCH, DELETE")
	header.Set("Access-Control-Allow-Headers", "*, Authorization")
	header.Set("Access-Control-Max-Age", "7200")
	w.WriteHeader(http.StatusNoContent)
	return true
}
