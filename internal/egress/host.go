package egress

import (
	"cmp"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
)

// hostSilence is how long a server may send nothing in answer to the node's own request.
const hostSilence = time.Minute

// Transport makes the node's own HTTPS requests to hosts that a user has named. Like a guest's, they reach only
// addresses that the operator's rules leave open. A redirect is a request of its own, and so is checked too.
func (n *Node) Transport() http.RoundTripper {
	return hostTransport(func(r *http.Request, target policy.Target) (*http.Response, *refusal) {
		addrs, why := n.route(r.Context(), &target, func(policy.Target) *refusal { return nil })
		if why != nil {
			return nil, why
		}
		return n.send(r, target, addrs)
	})
}

// Transport is the node's Transport for requests on the sandbox's behalf: its policy applies as well,
// and they are in its audit log. No credential is injected.
func (g *Gateway) Transport() http.RoundTripper { return hostTransport(g.sendForHost) }

func (g *Gateway) sendForHost(r *http.Request, target policy.Target) (*http.Response, *refusal) {
	addrs, why := g.route(r.Context(), &target)
	if why == nil {
		target.Addr = addrs[0]
	}
	record := decisionFor(target, audit.HTTPS)
	record.Method, record.Path = r.Method, cmp.Or(r.URL.EscapedPath(), "/")
	if why != nil {
		g.refuse(record, why)
		return nil, why
	}

	ctx, cut := context.WithCancel(r.Context())
	var verdict atomic.Pointer[policy.Verdict]
	release, why := g.track(&flow{decision: record, cut: cut, check: func(m *policy.Matcher) *refusal {
		for _, addr := range addrs { // any of them may be the one that answers
			at := target
			at.Addr = addr
			v, why := checkRequest(m, at, r, record.Path)
			verdict.CompareAndSwap(nil, &v)
			if why != nil {
				return why
			}
		}
		return nil
	}})
	if why != nil {
		cut()
		g.refuse(record, why)
		return nil, why
	}
	context.AfterFunc(ctx, release)
	_ = g.allow(record, *verdict.Load())
	response, why := g.node.send(r.WithContext(ctx), target, addrs)
	if why != nil {
		cut()
		g.refuse(record, why)
		return nil, why
	}
	response.Body = closingBody{response.Body, cut}
	return response, nil
}

// hostTransport turns a request into a target, and a refusal into a fault.
type hostTransport func(*http.Request, policy.Target) (*http.Response, *refusal)

func (send hostTransport) RoundTrip(r *http.Request) (response *http.Response, err error) {
	defer func() {
		if err != nil && r.Body != nil {
			_ = r.Body.Close()
		}
	}()
	if r.URL.Scheme != "https" || r.Host != "" && r.Host != r.URL.Host {
		return nil, fault.New(fault.Forbidden, "the node makes only HTTPS requests, and only for the host that it dials")
	}
	target, _, err := parseTarget("https://" + r.URL.Host)
	if err != nil {
		return nil, err
	}
	response, why := send(r, target)
	switch {
	case why == nil:
		return response, nil
	case r.Context().Err() != nil:
		return nil, r.Context().Err()
	case why.verdict == audit.Deny:
		return nil, fault.New(fault.Forbidden, "yurt blocked the request to %s: %s (rule %q)", r.URL.Host, why.reason, why.rule)
	}
	return nil, fault.New(fault.Unavailable, "the request to %s failed: %s", r.URL.Host, why.reason)
}

// send makes one request on a connection of its own, to the first of the checked addresses that answers.
func (n *Node) send(r *http.Request, target policy.Target, addrs []netip.Addr) (*http.Response, *refusal) {
	transport := &http.Transport{
		DialContext: func(context.Context, string, string) (conn net.Conn, err error) {
			for _, addr := range addrs {
				if conn, err = n.dial(r.Context(), netip.AddrPortFrom(addr, target.Port)); err == nil {
					return impatient{conn}, nil
				}
			}
			return nil, err
		},
		TLSClientConfig:        &tls.Config{RootCAs: n.roots, ServerName: siteOf(target)},
		TLSHandshakeTimeout:    handshakeTimeout,
		ResponseHeaderTimeout:  hostSilence,
		MaxResponseHeaderBytes: maxResponseHeader,
		DisableKeepAlives:      true,
		DisableCompression:     true,
	}
	response, err := transport.RoundTrip(r)
	if err != nil {
		return nil, upstreamFailed(err)
	}
	return response, nil
}

// impatient gives up on a server that has fallen silent.
type impatient struct{ net.Conn }

func (c impatient) Read(p []byte) (int, error) {
	_ = c.SetReadDeadline(time.Now().Add(hostSilence))
	return c.Conn.Read(p)
}

type closingBody struct {
	io.ReadCloser
	closed func()
}

func (b closingBody) Close() error {
	defer b.closed()
	return b.ReadCloser.Close()
}
