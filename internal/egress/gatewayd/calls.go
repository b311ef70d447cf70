package gatewayd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"

	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/vault"
)

// Warm is credential.Sandbox's Warm, in the process.
func (g *Gateway) Warm(ctx context.Context) error {
	_, err := g.ask(ctx, request{Op: opWarm})
	return err
}

// Check is credential.Sandbox's Check, in the process.
func (g *Gateway) Check(ctx context.Context, p policy.Policy) error {
	_, err := g.ask(ctx, request{Op: opCheck, Policy: p})
	return err
}

// Login is credential.Sandbox's Login, in the process.
func (g *Gateway) Login(ctx context.Context, secret, url string) (user, password string, err error) {
	out, err := g.ask(ctx, request{Op: opLogin, Secret: secret, URL: url})
	return out.User, out.Password, err
}

// Explain is egress.Gateway's Explain, in the process.
func (g *Gateway) Explain(ctx context.Context, method, url string) (audit.Decision, error) {
	out, err := g.ask(ctx, request{Op: opExplain, Method: method, URL: url})
	return out.Decision.Bounded(), err
}

// Sent returns all that the sandbox has sent. If no process has counted that, it reads the log.
func (g *Gateway) Sent(start audit.Start) audit.Outbound {
	g.mu.Lock()
	d := g.told
	g.mu.Unlock()
	if d == nil {
		return audit.Sum(g.sandbox.AuditPath, start)
	}
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	out, err := d.call(ctx, request{Op: opSent, VM: g.sandbox.VM})
	if err != nil || out.Failure != nil {
		return audit.Sum(g.sandbox.AuditPath, start)
	}
	sent := out.Sent.Outbound
	for _, d := range out.Sent.Latest {
		if d != nil {
			sent.Latest = append(sent.Latest, *d)
		}
	}
	return sent.Bounded()
}

// Release ends the sandbox's Vault token and leases, also those that an earlier process took, and
// lets the tenant's process go if this was its last sandbox. Call it while Dir and IdentityFile still exist.
func (g *Gateway) Release(ctx context.Context) error {
	g.mu.Lock()
	t := g.tenant
	g.tenant, g.told, g.released = nil, nil, true
	g.mu.Unlock()
	if t != nil {
		if d := t.current(); d != nil {
			_, _ = d.call(ctx, request{Op: opRelease, VM: g.sandbox.VM})
		}
		t.leave(g)
	}
	if !g.hasBroker() {
		return nil
	}
	// This calls Vault only if a token is still on file, as when the process has died.
	config := vault.SessionConfig{Tenant: g.sandbox.Tenant, JWTFile: g.sandbox.IdentityFile, StateDir: g.sandbox.Dir, Logger: g.supervisor.log}
	return g.supervisor.vault.Session(config).Revoke(ctx)
}

// Transport is egress.Gateway's Transport, in the process. A request's body must be small.
func (g *Gateway) Transport() http.RoundTripper { return transport{g} }

type transport struct{ gateway *Gateway }

func (t transport) RoundTrip(r *http.Request) (*http.Response, error) {
	var body []byte
	if r.Body != nil {
		var err error
		body, err = io.ReadAll(io.LimitReader(r.Body, maxFetchBody+1))
		if err = errors.Join(err, r.Body.Close()); err != nil {
			return nil, err
		}
	}
	if len(body) > maxFetchBody || r.Host != "" && r.Host != r.URL.Host {
		return nil, fmt.Errorf("a request through the gateway must be for the host of its URL, with a body of at most %d bytes", maxFetchBody)
	}
	out, rest, err := t.gateway.stream(r.Context(), request{Op: opFetch, Method: r.Method, URL: r.URL.String(), Header: r.Header, Body: body})
	if err != nil {
		return nil, errors.Join(r.Context().Err(), err)
	}
	if out.Header == nil {
		out.Header = http.Header{}
	}
	return &http.Response{
		Status: fmt.Sprint(out.Status, " ", http.StatusText(out.Status)), StatusCode: out.Status, Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Header: out.Header, ContentLength: max(out.Length, -1), Body: readCloser{httputil.NewChunkedReader(rest), rest.Close}, Request: r,
	}, nil
}
