package e2b

import (
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httputil"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/yurt-sandbox/yurt/internal/auditlog"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/control/traffic"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/guest/envd"
)

const proxyBufferBytes = 64 << 10

// serveAgent proxies a call for commands or files.
func (a *adapter) serveAgent(w http.ResponseWriter, r *http.Request, id string) {
	if answerPreflight(w, r) {
		return
	}
	if err := auditlog.Begin(r.Context(), agentAction(r), id); err != nil {
		a.fail(w, r, err)
		return
	}
	ref, err := a.openAgent(r, id)
	if err != nil {
		a.failProxy(w, r, err)
		return
	}
	traffic.NoteToken(r.Context(), ref)
	if !portHost.MatchString(strings.ToLower(r.Host)) {
		// A browser that opens a signed URL must not run the guest's page in the API's origin.
		w.Header().Set("Content-Security-Policy", "sandbox")
	}
	a.proxy(w, r, ref, guest.EnvdPort, vetAgentReply, func(p *httputil.ProxyRequest) {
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
	return nil
}

// servePort proxies to a server of the user's.
func (a *adapter) servePort(w http.ResponseWriter, r *http.Request, id string, port int) {
	ref, err := a.Traffic.Locate(r.Context(), id)
	if err == nil {
		err = a.Traffic.CheckTrafficToken(r.Context(), ref, r.Header.Get(trafficTokenHeader))
	}
	if err != nil {
		a.failProxy(w, r, err)
		return
	}
	a.proxy(w, r, ref, port, vetPortReply, func(p *httputil.ProxyRequest) {
		p.SetXForwarded()
		p.Out.URL.RawQuery = p.In.URL.RawQuery // as it was sent, even if Go would not parse it
		if mask := ref.Ingress.Host; mask != "" {
			p.Out.Host = strings.ReplaceAll(mask, "${PORT}", strconv.Itoa(port))
		}
		// The user's server may have a token of its own under the same name.
		if token := p.In.Header.Get(accessTokenHeader); token != "" &&
			fault.CodeOf(a.Traffic.CheckAccessToken(r.Context(), ref, token)) != fault.Unauthenticated {
			p.Out.Header.Del(accessTokenHeader)
		}
	})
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
func (a *adapter) proxy(w http.ResponseWriter, r *http.Request, ref tracker.Ref, port int, vet func(*http.Response) error, adjust func(*httputil.ProxyRequest)) {
	// Otherwise the first byte of a reply closes the request's body, while it may still be being sent on.
	// HTTP/2 is always full duplex.
	_ = http.NewResponseController(w).EnableFullDuplex()
	defer r.Body.Close()
	proxy := httputil.ReverseProxy{
		Transport:      a.Traffic.Transport(ref, port),
		FlushInterval:  -1,
		BufferPool:     proxyBuffers{},
		ModifyResponse: vet,
		// Its complaints are about guests and clients that went away, and a guest must not fill the log.
		ErrorLog: slog.NewLogLogger(a.log.Handler(), slog.LevelDebug),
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
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			if fault.CodeOf(err) == fault.Internal {
				err = fault.Wrap(err, fault.Unavailable, "the server on port %d closed the connection, or did not answer in HTTP", port)
			}
			a.failProxy(w, r, err)
		},
	}
	proxy.ServeHTTP(w, r)
}

func isAPIKey(value string) bool {
	return strings.HasPrefix(strings.TrimPrefix(value, "Bearer "), "e2b_")
}

// failProxy answers as E2B's proxy does. The SDKs choose an exception by the words of a 502.
func (a *adapter) failProxy(w http.ResponseWriter, r *http.Request, err error) {
	auditlog.Fail(r.Context(), err)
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
		a.log.Debug("sandbox did not answer", "host", r.Host, "error", err)
		public.Message = "The sandbox did not answer: " + public.Message
	default:
		a.fail(w, r, err)
		return
	}
	writeJSON(w, http.StatusBadGateway, errorBody{Code: http.StatusBadGateway, Message: public.Message, ErrorCode: public.Code})
}

type proxyBuffers struct{}

var bufferPool = sync.Pool{New: func() any { return new([proxyBufferBytes]byte) }}

func (proxyBuffers) Get() []byte       { return bufferPool.Get().(*[proxyBufferBytes]byte)[:] }
func (proxyBuffers) Put(buffer []byte) { bufferPool.Put((*[proxyBufferBytes]byte)(buffer)) }
