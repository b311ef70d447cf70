// Package traffic carries requests to the ports of guests. It checks the tokens that open them, and wakes a paused sandbox whose lifecycle says so.
package traffic

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/yurt-sandbox/yurt/internal/auditlog"
	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/pause"
	"github.com/yurt-sandbox/yurt/internal/control/quota"
	"github.com/yurt-sandbox/yurt/internal/control/sandboxes"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/guest/envd"
	"github.com/yurt-sandbox/yurt/internal/interpreter"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

// Router connects to guests through their nodes, and keeps connections for reuse. It is safe for concurrent use.
type Router struct {
	Tracker   *tracker.Tracker
	Pauser    *pause.Controller
	Sandboxes *sandboxes.Service
	Keys      *auth.Keys
	TokenKeys *auth.TokenKeys
	Quotas    *quota.Quotas
	Log       *slog.Logger

	guests   *http.Transport
	sleepers *http.Transport // keeps no connection
}

// New completes a Router whose exported fields are set.
func New(ro *Router) *Router {
	ro.guests, ro.sleepers = newGuestTransport(ro.Dial), newGuestTransport(ro.Dial)
	ro.sleepers.DisableKeepAlives = true
	return ro
}

// Close drops the kept connections to guests.
func (ro *Router) Close() { ro.guests.CloseIdleConnections() }

const (
	connectWithin = time.Minute
	// maxDials bounds how often one connection chases a sandbox that is paused again and again.
	maxDials = 3
)

// Dial opens a raw connection to a port of the guest. It wakes a paused sandbox if its lifecycle says so,
// and otherwise gives fault.SandboxPaused. So the caller must have checked a key or a token.
func (ro *Router) Dial(ctx context.Context, ref tracker.Ref, port int) (net.Conn, error) {
	if err := spec.CheckPort(port); err != nil {
		return nil, err
	}
	way, _ := ctx.Value(routeKey{}).(route)
	return reach(ctx, ro, ref, !way.probing, func(n nodeapi.Node) (net.Conn, error) {
		within := connectWithin
		if way.timeLimit > 0 {
			within = min(within, way.timeLimit+envd.Grace)
		}
		ctx, cancel := context.WithTimeout(ctx, within)
		defer cancel()
		conn, err := n.Dial(ctx, ref.ID, port)
		if err != nil && within < connectWithin && errors.Is(ctx.Err(), context.DeadlineExceeded) {
			return nil, envd.ErrOverdue
		}
		return conn, err
	})
}

// reach makes a call to the node of a sandbox. It waits for one that somebody is resuming or rewinding.
func reach[T any](ctx context.Context, ro *Router, ref tracker.Ref, mayWake bool, call func(nodeapi.Node) (T, error)) (answer T, _ error) {
	r, err := ro.Tracker.Lookup(ctx, auth.System(ref.Tenant), ref.ID)
	if err == nil {
		err = ro.Tracker.LimitPaused(ctx, r)
	}
	for tries := 1; err == nil; tries++ {
		r, answer, err = tracker.Call(ctx, ro.Tracker, r, call)
		switch {
		case fault.CodeOf(err) != fault.SandboxPaused || tries == maxDials:
			return answer, err
		case mayWake:
			r, err = ro.wake(ctx, ref, r)
		default:
			r, err = ro.Pauser.Settled(ctx, r.Tenant, r.ID)
		}
	}
	return answer, err
}

// wake returns the record of a paused sandbox once that runs. One that may not be woken is
// still waited for if somebody is resuming or rewinding it.
func (ro *Router) wake(ctx context.Context, ref tracker.Ref, r lifecycle.Record) (lifecycle.Record, error) {
	if !r.Lifecycle.WakeOnRequest || !r.Pause.Wakeable() {
		return ro.Pauser.Settled(ctx, r.Tenant, r.ID)
	}
	entry := auditlog.Entry{Tenant: r.Tenant, KeyID: cmp.Or(r.ResumedBy, r.KeyID), Via: auditlog.ViaToken, Action: "sandbox.wake", Target: r.ID}
	if ref.FoundBy != "" {
		entry.KeyID, entry.Via = ref.FoundBy, auditlog.ViaKey
	}
	err := auditlog.Aside(ctx, entry, func() (err error) {
		r, err = ro.wakeAs(ctx, entry.KeyID, r)
		return err
	})
	return r, err
}

// wakeAs resumes a sandbox with the present rights and limits of the API key keyID. A sandbox's tokens outlive that key, and
// must not start VMs in the name of one that is revoked.
func (ro *Router) wakeAs(ctx context.Context, keyID string, r lifecycle.Record) (lifecycle.Record, error) {
	key, valid, err := ro.Keys.ValidKey(ctx, r.Tenant, keyID)
	if err != nil {
		return r, err
	} else if !valid {
		if r, err = ro.Pauser.Settled(ctx, r.Tenant, r.ID); err != nil || r.State() == lifecycle.Running {
			return r, err
		}
		return r, fault.New(fault.Forbidden, "sandbox %s is paused, and the API key that started it has been revoked or has expired; resume it with another key", r.ID)
	}
	c := auth.CallerOf(r.Tenant, key)
	if err := c.Reaches(r); err != nil {
		return r, err
	}
	grant := ro.Quotas.NewGrant(c)
	defer grant.Release()
	resumed, err := ro.Pauser.Wake(ctx, grant, r, max(r.Timeout, spec.DefaultTimeout))
	if resumed.Started {
		ro.Log.Info("woke a sandbox", "sandbox", r.ID, "tenant", r.Tenant, "key", keyID, "job", resumed.JobID, "cold", resumed.ColdReason)
	}
	return resumed.Record, err
}

// Envd returns a client for the sandbox's commands and files.
func (ro *Router) Envd(ref tracker.Ref) *envd.Client { return ro.EnvdWithin(ref, 0) }

// EnvdWithin is Envd for a command with a time limit, which then also holds if the guest accepts no connection.
func (ro *Router) EnvdWithin(ref tracker.Ref, timeLimit time.Duration) *envd.Client {
	way := route{router: ro, ref: ref, port: guest.EnvdPort, timeLimit: timeLimit}
	return envd.NewClient(&http.Client{Transport: way}, "http://"+ref.ID)
}

// Transport sends requests to a port of the guest, whatever their URL's host and scheme, on kept connections.
// It speaks TLS to the ports in Ingress.TLSPorts. Failures to connect are fault errors.
func (ro *Router) Transport(ref tracker.Ref, port int) http.RoundTripper {
	return route{router: ro, ref: ref, port: port}
}

// route is the way to one port of one guest.
type route struct {
	router *Router
	ref    tracker.Ref
	port   int

	timeLimit time.Duration // of the command that is being started; zero for none
	probing   bool          // the request is a health probe
}

type routeKey struct{}

// newGuestTransport returns the one transport beneath all routes. It has no limit on a reply's
// time, since a guest's server may stream, and it leaves bodies as they are.
func newGuestTransport(dial func(context.Context, tracker.Ref, int) (net.Conn, error)) *http.Transport {
	return &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			r := ctx.Value(routeKey{}).(route)
			return dial(ctx, r.ref, r.port)
		},
		// The tunnel says who is at the other end. The guest's certificate could add nothing.
		TLSClientConfig:        &tls.Config{InsecureSkipVerify: true, ServerName: "localhost"},
		TLSHandshakeTimeout:    connectWithin,
		DisableCompression:     true,
		MaxResponseHeaderBytes: 256 << 10,
		MaxIdleConns:           4096,
		MaxIdleConnsPerHost:    8,
		IdleConnTimeout:        time.Minute,
		ReadBufferSize:         32 << 10,
		WriteBufferSize:        32 << 10,
	}
}

func (r route) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx := request.Context()
	r.probing = isHealthProbe(request, r.port)
	if r.probing && r.port == guest.EnvdPort && r.ref.Lifecycle.PauseAfterIdle > 0 {
		return r.router.probeAgent(ctx, r.ref, request)
	}
	// Connections are kept by the URL's host, so that must name the sandbox, its generation and the port.
	target := *request.URL
	target.Scheme, target.Host = "http", fmt.Sprintf("%s.%d:%d", r.ref.ID, r.ref.Generation, r.port)
	if slices.Contains(r.ref.Ingress.TLSPorts, r.port) {
		target.Scheme = "https"
	}
	out := request.WithContext(context.WithValue(ctx, routeKey{}, r))
	if out.URL = &target; out.Host == "" {
		out.Host = request.URL.Host
	}
	transport := r.router.guests
	if life := r.ref.Lifecycle; life.PauseAfterIdle > 0 || life.WakeOnRequest {
		// A kept connection would count as a client, and would carry a request into a guest that is being paused.
		transport = r.router.sleepers
	}
	reply, err := transport.RoundTrip(out)
	if _, explained := errors.AsType[*fault.Error](err); err == nil || explained || ctx.Err() != nil {
		return reply, err
	}

	return nil, cmp.Or(r.router.whyBroken(ctx, r.ref), err)
}

// isHealthProbe reports whether a request only asks if one of yurt's own servers is up. E2B's SDKs ask
// that by themselves whenever a stream breaks, as it does at each pause, so it must wake nothing.
func isHealthProbe(request *http.Request, port int) bool {
	return (port == guest.EnvdPort || port == interpreter.Port) && request.URL.Path == "/health" &&
		(request.Method == http.MethodGet || request.Method == http.MethodHead)
}

// probeAgent answers a health probe without connecting to the guest, which would keep an idle sandbox from pausing. It asks the
// node for metrics instead: those come from the same agent, and do not count as use.
func (ro *Router) probeAgent(ctx context.Context, ref tracker.Ref, request *http.Request) (*http.Response, error) {
	_, err := reach(ctx, ro, ref, false, func(n nodeapi.Node) ([]nodeapi.Sample, error) { return n.Metrics(ctx, ref.ID) })
	if err != nil {
		return nil, err
	}
	return &http.Response{StatusCode: http.StatusNoContent, Header: http.Header{}, Body: http.NoBody, Request: request}, nil
}

// whyBroken explains a broken connection by what became of the sandbox. It returns nil if the sandbox still runs.
func (ro *Router) whyBroken(ctx context.Context, ref tracker.Ref) error {
	sandbox, err := ro.Sandboxes.Get(ctx, auth.System(ref.Tenant), ref.ID)
	switch {
	case fault.CodeOf(err) == fault.SandboxNotFound, fault.CodeOf(err) == fault.SandboxLost:
		return err
	case sandbox.State == sandboxes.Paused:
		return lifecycle.ErrPaused(ref.ID)
	}
	return nil
}
