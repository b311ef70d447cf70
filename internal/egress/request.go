package egress

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httputil"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/egress/credential"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/httpmatch"
)

type httpProxy struct {
	session      *session
	protocol     audit.Protocol
	http1, http2 *http.Transport
	// unserved says that a request has begun and not reached ServeHTTP. net/http refuses a broken one without a word.
	unserved atomic.Bool
}

func (p *httpProxy) noteState(_ net.Conn, state http.ConnState) {
	if state == http.StateActive || state == http.StateIdle {
		p.unserved.Store(state == http.StateActive)
	}
}

// exchange is one request and its response.
type exchange struct {
	proxy  *httpProxy
	g      *Gateway
	in     *http.Request
	site   policy.Target
	record audit.Decision
	// These are fixed by the policy that admitted the request.
	matcher *policy.Matcher
	verdict policy.Verdict
	secrets []credential.Rule
}

func (p *httpProxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	p.unserved.Store(false)
	x := &exchange{proxy: p, g: p.session.g, in: r, record: p.session.decision(p.protocol)}
	x.record.Method, x.record.Path = r.Method, cmp.Or(r.URL.EscapedPath(), "/")
	if !x.g.requests.TryAcquire(1) {
		x.fail(w, tooMany("requests under way", x.g.node.limits.Connections))
		return
	}
	defer x.g.requests.Release(1)
	if why := x.checkHost(); why != nil {
		x.fail(w, why)
		return
	}
	release, why := x.g.track(&flow{decision: x.record, check: x.check, cut: p.session.cut})
	if why != nil {
		x.fail(w, why)
		return
	}
	defer release()

	// A server may answer while the guest is still sending, and then neither must be cut short.
	_ = http.NewResponseController(w).EnableFullDuplex()
	w.Header()["Content-Type"] = nil // or net/http would guess one
	proxy := httputil.ReverseProxy{
		Rewrite: x.rewrite, Transport: x, FlushInterval: -1, BufferPool: &copyBuffers, ErrorLog: quiet,
		ModifyResponse: func(response *http.Response) error {
			if len(response.Trailer) > 0 { // HTTP/2 can have both, and HTTP/1 cannot
				response.Header.Del("Content-Length")
			}
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			if errors.Is(r.Context().Err(), context.Canceled) {
				panic(http.ErrAbortHandler) // the guest has gone, and returning would send it an empty 200
			}
			x.fail(w, upstreamFailed(err))
		},
	}
	proxy.ServeHTTP(w, r)
}

func (x *exchange) fail(w http.ResponseWriter, why *refusal) {
	x.g.refuse(x.record, why)
	why.reply(w, x.record.Destination())
}

// checkHost makes sure that the request is for the site that the connection is to.
func (x *exchange) checkHost() (why *refusal) {
	if x.in.Method == http.MethodConnect {
		return deny(ruleConnect, "CONNECT would reach a host that the gateway cannot check")
	}
	if x.in.URL.Opaque != "" {
		return uncheckable("the request's target is not a path")
	}
	dialled := x.proxy.session.target
	host := cmp.Or(x.in.Host, siteOf(dialled)) // HTTP/1.0 needs none
	if name, port, err := net.SplitHostPort(host); err == nil {
		if port != strconv.Itoa(int(dialled.Port)) {
			return deny(ruleMismatch, "the Host header is %.255q, but the connection is to port %d", host, dialled.Port)
		}
		host = name
	}
	if x.site, why = claim(dialled, host, "the Host header"); why == nil && x.proxy.protocol == audit.HTTPS && x.site != dialled {
		return deny(ruleMismatch, "the Host header is %.255q, but the TLS hello named no server", host)
	}
	return why
}

// check judges the request: first to admit it, and then by each new policy while it lasts.
func (x *exchange) check(m *policy.Matcher) *refusal {
	verdict, why := checkRequest(m, x.site, x.in, x.record.Path)
	if why != nil {
		return why
	}
	var secrets []credential.Rule
	if x.proxy.protocol == audit.HTTPS {
		secrets = secretRules(m, x.site)
	}
	if x.matcher == nil {
		x.matcher, x.verdict, x.secrets = m, verdict, secrets
	} else if slices.ContainsFunc(x.secrets, func(used credential.Rule) bool { return !slices.Contains(secrets, used) }) {
		return deny(ruleCredential, "the request carries a secret that the policy no longer has")
	}
	return nil
}

func (x *exchange) rewrite(r *httputil.ProxyRequest) {
	out := r.Out
	out.URL.Scheme, out.URL.User, out.URL.RawQuery = string(x.proxy.protocol), nil, r.In.URL.RawQuery
	out.URL.Host = siteOf(x.site)
	if x.verdict.Path != "" {
		out.URL.RawPath = x.verdict.Path // both spellings have the same URL.Path
	}
	if strconv.Itoa(int(x.site.Port)) != schemePorts[out.URL.Scheme] {
		out.URL.Host = net.JoinHostPort(out.URL.Host, strconv.Itoa(int(x.site.Port)))
	}
	if len(x.secrets) > 0 || !x.matcher.AnyName(x.site) {
		keepToSite(out)
	}
	// After any other upgrade, such as to h2c, requests would pass unread.
	if !strings.EqualFold(out.Header.Get("Upgrade"), "websocket") {
		out.Header.Del("Upgrade")
		out.Header.Del("Connection")
	}
}

// RoundTrip records the request and sends it. One that carries a secret goes only once its line is written.
func (x *exchange) RoundTrip(out *http.Request) (*http.Response, error) {
	transport := x.proxy.http1
	if x.proxy.protocol == audit.HTTP && x.in.ProtoMajor == 2 {
		transport = x.proxy.http2
	}
	if len(x.secrets) == 0 {
		_ = x.g.allow(x.record, x.verdict)
		return transport.RoundTrip(out)
	}
	injection, err := x.g.broker.Inject(out.Context(), out, x.secrets)
	if err != nil {
		if code := fault.CodeOf(err); code == fault.Internal || code == fault.Unavailable {
			x.g.warn("cannot inject a credential", err)
		}
		return nil, credentialFailed(err)
	}
	if record := x.recordWith(injection.Secrets()); x.g.allow(record, x.verdict) != nil && len(record.Secrets) > 0 {
		return nil, failed(http.StatusServiceUnavailable, audit.RuleFull,
			"the sandbox's audit log is full or cannot be written, and no secret is used unrecorded; the request was not sent")
	}
	return injection.Send(transport)
}

func (x *exchange) recordWith(secrets []string) audit.Decision {
	record := x.record
	record.Secrets, record.Env = secrets, map[string]string{}
	credentials, headers := x.matcher.Injections(x.site)
	for _, c := range credentials {
		if c.Env != "" && slices.Contains(secrets, c.Secret) {
			record.Env[c.Secret] = c.Env
		}
	}
	for _, h := range headers {
		record.HeaderSet = h.Secret
	}
	return record
}

const copyBuffer = 32 << 10

type bufferPool struct{ pool sync.Pool }

var copyBuffers = bufferPool{sync.Pool{New: func() any { return new([copyBuffer]byte) }}}

func (b *bufferPool) Get() []byte       { return b.pool.Get().(*[copyBuffer]byte)[:] }
func (b *bufferPool) Put(buffer []byte) { b.pool.Put((*[copyBuffer]byte)(buffer)) }

// hasStrayBody reports whether the request has a body that some servers leave unread, and then take for the next request.
func hasStrayBody(r *http.Request) bool {
	return (r.Method == http.MethodGet || r.Method == http.MethodHead) && r.ContentLength != 0
}

// checkRequest judges one HTTP request to site, whose escaped path is given.
func checkRequest(m *policy.Matcher, site policy.Target, r *http.Request, path string) (policy.Verdict, *refusal) {
	verdict := m.Request(site, r.Method, path)
	switch {
	case !verdict.Allowed:
		return verdict, denied(verdict)
	case verdict.Limited:
		return verdict, checkUnambiguous(m, site, r)
	}
	return verdict, nil
}

// checkUnambiguous refuses a request that a server might take for other than its method and path say.
func checkUnambiguous(m *policy.Matcher, site policy.Target, r *http.Request) *refusal {
	overrides := httpmatch.MethodOverrides(r.Header, r.URL.RawQuery)
	if paths := httpmatch.PathOverrides(r.Header); len(paths) > 0 && m.LimitsPaths(site) {
		overrides = append(overrides, paths...)
	}
	if len(overrides) > 0 {
		return uncheckable("the host has method or path rules, and " + overrides[0].Where + " could get round them")
	}
	if hasStrayBody(r) {
		return uncheckable("the host has method or path rules, and a server could take the body of a " + r.Method + " for a second request")
	}
	return nil
}

// keepToSite takes from an outgoing request what could steer it to another site at the same address.
func keepToSite(out *http.Request) {
	for name := range out.Header {
		if httpmatch.OverridesHost(name) {
			delete(out.Header, name)
		}
	}
	// Elasticsearch's clients send such bodies, so they pass. In chunks they start with a size, which is no request line.
	if hasStrayBody(out) {
		out.ContentLength, out.TransferEncoding = -1, []string{"chunked"}
	}
}
