package v1

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/control/sandboxes"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/control/traffic"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/guest/envd"
	"github.com/yurt-sandbox/yurt/internal/splice"
)

const portRoute = "/v1/sandboxes/{id}/ports/{port}"

type portAPI struct{ guests guests }

func (a portAPI) find(c call, port int) (ref tracker.Ref, err error) {
	if err := inRange("port", port, 1, math.MaxUint16); err != nil {
		return ref, err
	}
	if guest.IsAgentPort(port) {
		return ref, fault.New(fault.Forbidden, "port %d belongs to the sandbox's agent", port)
	}
	return a.guests.traffic.Find(c.Context(), c.caller, c.id())
}

func (a portAPI) proxy(c call) error {
	port, err := strconv.Atoi(c.PathValue("port"))
	if err != nil {
		return fault.New(fault.Invalid, "%.50q is not a port", c.PathValue("port"))
	}
	ref, err := a.find(c, port)
	if err != nil {
		return err
	}
	prefix := fmt.Sprintf("/v1/sandboxes/%s/ports/%d", c.id(), port)
	target := &url.URL{Scheme: "http", Host: fmt.Sprintf("localhost:%d", port), Path: "/" + c.PathValue("path"), RawQuery: c.URL.RawQuery}
	if segments := strings.SplitN(c.URL.EscapedPath(), "/", strings.Count(portRoute, "/")+2); c.PathValue("path") != "" {
		target.RawPath = "/" + segments[len(segments)-1]
	}
	// A server may answer before it has read the request. HTTP/2 allows that anyway, and gives an error here.
	_ = http.NewResponseController(c.w).EnableFullDuplex()
	proxy := httputil.ReverseProxy{
		Transport:     a.guests.traffic.Transport(ref, port),
		FlushInterval: -1,
		ErrorLog:      slog.NewLogLogger(slog.Default().Handler(), slog.LevelDebug), // the guest decides how much there is
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL, p.Out.Host = target, target.Host
			p.Out.Header.Del("Authorization")
			p.Out.Header.Del("X-Api-Key")
			p.Out.Header.Set("X-Forwarded-Prefix", prefix)
		},
		ModifyResponse: func(response *http.Response) error {
			confineRedirect(response.Header, target, prefix)
			// The guest's pages come from the API's origin, so the browser must not let them act as that origin.
			response.Header.Add("Content-Security-Policy", "sandbox allow-scripts allow-forms")
			return nil
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) {
			if fault.CodeOf(err) == fault.Internal {
				err = fault.Wrap(err, fault.PortClosed, "the server on port %d gave no HTTP reply", port)
			}
			c.fail(a.guests.diagnose(c, err))
		},
	}
	proxy.ServeHTTP(c.w, c.Request)
	return nil
}

// confineRedirect keeps a redirect under the port's route. Clients repeat their key when they follow one,
// so a guest that chose freely could aim the caller's request, key and all, at any route of the API.
func confineRedirect(header http.Header, requested *url.URL, prefix string) {
	location := header.Get("Location")
	if location == "" {
		return
	}
	header.Del("Location")
	to, err := requested.Parse(location)
	sameServer := err == nil && to.Port() == requested.Port() && slices.Contains([]string{"localhost", "127.0.0.1", "::1"}, to.Hostname())
	// Parse resolved the plain dot segments. Any that remain were escaped, and some clients resolve those too.
	if !sameServer || slices.Contains(strings.Split(to.Path, "/"), "..") {
		header.Set("Yurt-Location", location)
		return
	}
	header.Set("Location", prefix+to.RequestURI())
}

func (a portAPI) token(c call) error {
	ref, err := a.guests.traffic.Find(c.Context(), c.caller, c.id())
	if err != nil {
		return err
	}
	tokens, err := a.guests.traffic.Tokens(c.Context(), ref)
	c.w.Header().Set("Cache-Control", "no-store")
	return c.reply(model.TrafficToken{Token: tokens.Traffic}, err)
}

func (a portAPI) tunnel(c call) error {
	port, err := c.pathNumber("port")
	if err != nil {
		return err
	}
	ref, err := a.find(c, port)
	if err != nil {
		return err
	}
	if !strings.EqualFold(c.Header.Get("Upgrade"), model.TunnelProtocol) {
		return fault.New(fault.Invalid, `a tunnel needs HTTP/1.1 and the headers "Connection: Upgrade" and "Upgrade: %s"`, model.TunnelProtocol)
	}
	inside, err := a.guests.traffic.Dial(c.Context(), ref, port)
	if err != nil {
		return err
	}
	defer inside.Close()
	outside, buffered, err := http.NewResponseController(c.w).Hijack()
	if err != nil {
		return err
	}
	defer outside.Close()
	defer context.AfterFunc(c.Context(), func() { _ = outside.Close(); _ = inside.Close() })()
	// From here a failure can only close the connection, and shows in the copy.
	fmt.Fprintf(outside, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n", model.TunnelProtocol)
	if early, _ := buffered.Peek(buffered.Reader.Buffered()); len(early) > 0 {
		_, _ = inside.Write(early)
	}
	splice.Join(outside, inside)
	return nil
}

// guests reaches the caller's sandboxes, for the calls on their commands, files and ports.
type guests struct {
	traffic   *traffic.Router
	sandboxes *sandboxes.Service
}

func (g guests) reach(c call, use func(tracker.Ref) error) error {
	ref, err := g.traffic.Find(c.Context(), c.caller, c.id())
	if err != nil {
		return err
	}
	return g.diagnose(c, use(ref))
}

// inGuest is withParams for a route that calls the agent of the sandbox that its path names.
func inGuest[Params any](g guests, serve func(call, *envd.Client, Params) error) handler {
	return withParams(func(c call, params Params) error {
		return g.reach(c, func(ref tracker.Ref) error { return serve(c, g.traffic.Envd(ref), params) })
	})
}

// diagnose tells a sandbox that has ended or paused from one that does not answer.
func (g guests) diagnose(c call, err error) error {
	if fault.CodeOf(err) != fault.Unavailable || errors.Is(err, envd.ErrOverdue) {
		return err
	}
	switch sandbox, gone := g.sandboxes.Get(c.Context(), c.caller, c.id()); {
	case fault.CodeOf(gone) == fault.SandboxNotFound:
		return fault.New(fault.SandboxNotFound, "sandbox %s has ended: it was destroyed, reached its timeout or crashed", c.id())
	case sandbox.State == sandboxes.Paused:
		return fault.Wrap(err, fault.SandboxPaused, "sandbox %s is paused, which ends its connections but not its commands; resume it with `yurt resume %[1]s`", c.id())
	}
	return err
}
