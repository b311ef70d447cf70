package e2b

import (
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httputil"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/yurt-sandbox/yurt/api/internal/rest"
	"github.com/yurt-sandbox/yurt/internal/auditlog"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/control/traffic"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/guest/envd"
	"github.com/yurt-sandbox/yurt/internal/interpreter"
)

const proxyBufferBytes = 64 << 10

// guestProxy checks a sandbox's tokens, and passes requests on to its ports.
type guestProxy struct{ traffic Traffic }

// serve proxies to a port of sandbox id. If serve returns an error, it has not replied.
func (g guestProxy) serve(c call, id, portText string) error {
	switch port, err := strconv.ParseUint(portText, 10, 16); {
	case err != nil || port == 0:
		return fault.New(fault.Invalid, "%.20q is not a port; a port is 1 to 65535", portText)
	case port == guest.ControlPort:
		return fault.New(fault.Forbidden, "port %d belongs to yurt's agent; use another", port)
	case port == guest.EnvdPort:
		return g.serveAgent(c, id)
	case port == interpreter.Port:
		return g.serveInterpreter(c, id)
	default:
		return g.servePort(c, id, int(port))
	}
}

// serveAgent proxies a call for commands or files.
func (g guestProxy) serveAgent(c call, id string) error {
	if answerPreflight(c.w, c.Request) {
		return nil
	}
	if err := auditlog.Begin(c.Context(), agentAction(c.Request), id); err != nil {
		c.fail(err) // not a 502, which would blame the sandbox
		return nil
	}
	ref, err := g.openAgent(c.Request, id)
	if err != nil {
		return err
	}
	traffic.NoteToken(c.Context(), ref)
	if !portHost.MatchString(strings.ToLower(c.Host)) {
		// A browser that opens a signed URL must not run the guest's page in the API's origin.
		c.w.Header().Set("Content-Security-Policy", "sandbox")
	}
	g.proxy(c, ref, guest.EnvdPort, vetAgentReply, func(p *httputil.ProxyRequest) {
		for _, name := range []string{accessTokenHeader, "Cookie", "Upgrade", "Connection"} {
			p.Out.Header.Del(name)
		}
		if _, _, namesUser := p.In.BasicAuth(); !namesUser {
			p.Out.Header.Del("Authorization") // it is for something in front of yurt
		}
		if query := p.In.URL.Query(); query.Has("signature") {
			query.Del("signature")
			p.Out.URL.RawQuery = query.Encode()
		}
	})
	return nil
}

// agentHeaders are all that an honest agent sends and a client needs.
var agentHeaders = []string{
	"Accept-Ranges", "Content-Disposition", "Content-Length", "Content-Range", "Content-Type", "Last-Modified", envd.ReasonHeader,
}

// vetAgentReply keeps a guest that has replaced its agent from steering the SDK, which trusts this
// server: no redirect, cookie, change of protocol or compression bomb.
func vetAgentReply(reply *http.Response) error {
	if status := reply.StatusCode; status < 200 || (status/100 == 3 && status != http.StatusNotModified) {
		return fmt.Errorf("the agent answered with status %d", status)
	}
	maps.DeleteFunc(reply.Header, func(name string, _ []string) bool { return !slices.Contains(agentHeaders, name) })
	if strings.HasPrefix(reply.Header.Get("Content-Type"), streamType) {
		reply.Body = finishStream(reply.Body)
	}
	return nil
}

// servePort proxies to a server of the user's.
func (g guestProxy) servePort(c call, id string, port int) error {
	ref, err := g.traffic.Locate(c.Context(), id)
	if err == nil {
		err = g.traffic.CheckTrafficToken(c.Context(), ref, c.Header.Get(trafficTokenHeader))
	}
	if err != nil {
		return err
	}
	g.proxy(c, ref, port, vetPortReply, func(p *httputil.ProxyRequest) {
		p.SetXForwarded()
		p.Out.URL.RawQuery = p.In.URL.RawQuery // as it was sent, even if Go would not parse it
		if mask := ref.Ingress.Host; mask != "" {
			p.Out.Host = strings.ReplaceAll(mask, "${PORT}", strconv.Itoa(port))
		}
		// The user's server may have a token of its own under the same name.
		if token := p.In.Header.Get(accessTokenHeader); token != "" &&
			fault.CodeOf(g.traffic.CheckAccessToken(c.Context(), ref, token)) != fault.Unauthenticated {
			p.Out.Header.Del(accessTokenHeader)
		}
	})
	return nil
}

// vetPortReply keeps a cookie to the host that set it. With a Domain it would go to the API and to
// every other sandbox under the wildcard.
func vetPortReply(reply *http.Response) error {
	cookies := reply.Header["Set-Cookie"]
	for i, cookie := range cookies {
		parts := strings.Split(cookie, ";")
		attributes := slices.DeleteFunc(parts[1:], func(attribute string) bool {
			name, _, _ := strings.Cut(attribute, "=")
			return strings.EqualFold(strings.TrimSpace(name), "domain")
		})
		cookies[i] = strings.Join(parts[:1+len(attributes)], ";")
	}
	return nil
}

// proxy streams a request to a guest and its reply back, through buffers of a fixed size.
func (g guestProxy) proxy(c call, ref tracker.Ref, port int, vet func(*http.Response) error, adjust func(*httputil.ProxyRequest)) {
	// Otherwise the first byte of a reply closes the request's body, while it may still be being sent on.
	// HTTP/2 is always full duplex.
	_ = http.NewResponseController(c.w).EnableFullDuplex()
	defer c.Body.Close()
	proxy := httputil.ReverseProxy{
		Transport:      g.traffic.Transport(ref, port),
		FlushInterval:  -1,
		BufferPool:     proxyBuffers{},
		ModifyResponse: vet,
		// ReverseProxy logs only guests and clients that went away, and a guest must not fill the log.
		ErrorLog: slog.NewLogLogger(c.log.Handler(), slog.LevelDebug),
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Scheme, p.Out.URL.Host = "http", "sandbox"
			for _, name := range []string{trafficTokenHeader, sandboxIDHeader, sandboxPortHeader} {
				p.Out.Header.Del(name)
			}
			for _, name := range []string{apiKeyHeader, "Authorization"} {
				if slices.ContainsFunc(p.Out.Header.Values(name), isAPIKey) {
					p.Out.Header.Del(name)
				}
			}
			adjust(p)
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) {
			if fault.CodeOf(err) == fault.Internal {
				err = fault.Wrap(err, fault.Unavailable, "the server on port %d closed the connection, or did not answer in HTTP", port)
			}
			c.failProxy(err)
		},
	}
	proxy.ServeHTTP(c.w, c.Request)
}

func isAPIKey(value string) bool {
	return strings.HasPrefix(strings.TrimPrefix(value, "Bearer "), "e2b_")
}

// failProxy answers as E2B's proxy does. The SDKs choose an exception by the words of a 502.
func (c call) failProxy(err error) {
	auditlog.Fail(c.Context(), err)
	public := fault.Public(err)
	switch public.Code {
	case fault.SandboxNotFound:
		public.Message = "The sandbox was not found"
	case fault.SandboxLost:
		public.Message = "The sandbox was not found: " + public.Message
	case fault.SandboxPaused:
		public.Message = "The sandbox was not found running: it is paused, and connect resumes it"
	case fault.PortClosed:
		public.Message = "The sandbox is running but port is not open: " + public.Message
	case fault.Unavailable:
		c.log.Debug("sandbox did not answer", "host", c.Host, "error", err)
		public.Message = "The sandbox did not answer: " + public.Message
	default:
		c.fail(err)
		return
	}
	rest.WriteJSON(c.w, http.StatusBadGateway, errorBody{Code: http.StatusBadGateway, Message: public.Message, ErrorCode: public.Code})
}

type proxyBuffers struct{}

var bufferPool = sync.Pool{New: func() any { return new([proxyBufferBytes]byte) }}

func (proxyBuffers) Get() []byte       { return bufferPool.Get().(*[proxyBufferBytes]byte)[:] }
func (proxyBuffers) Put(buffer []byte) { bufferPool.Put((*[proxyBufferBytes]byte)(buffer)) }

// agentActions gives the agent's calls the names that /v1's have in the audit log.
var agentActions = map[string]string{
	"/process.Process/Start":          "command.start",
	"/process.Process/List":           "command.list",
	"/process.Process/Connect":        "command.attach",
	"/process.Process/SendInput":      "command.input",
	"/process.Process/StreamInput":    "command.input",
	"/process.Process/CloseStdin":     "command.close",
	"/process.Process/SendSignal":     "command.signal",
	"/process.Process/Update":         "command.resize",
	"/filesystem.Filesystem/Stat":     "file.stat",
	"/filesystem.Filesystem/ListDir":  "file.list",
	"/filesystem.Filesystem/MakeDir":  "file.mkdir",
	"/filesystem.Filesystem/Move":     "file.move",
	"/filesystem.Filesystem/Remove":   "file.remove",
	"/filesystem.Filesystem/WatchDir": "file.watch",
}

func agentAction(r *http.Request) string {
	switch name, known := agentActions[r.URL.Path]; {
	case known:
		return name
	case r.URL.Path != "/files":
		return "agent." + strings.ToLower(path.Base(r.URL.Path))
	case r.Method == http.MethodGet || r.Method == http.MethodHead:
		return "file.read"
	default:
		return "file.write"
	}
}
