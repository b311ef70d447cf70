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

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/pause"
	"github.com/yurt-sandbox/yurt/internal/control/quota"
	"github.com/yurt-sandbox/yurt/internal/control/sandboxes"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/guest/envd"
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
