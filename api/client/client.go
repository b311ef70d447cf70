// Package client is the Go client of yurt's HTTP API.
//
//	c, err := client.New(os.Getenv("YURT_ADDR"), os.Getenv("YURT_TOKEN"))
//	sandbox, err := c.Create(ctx, model.CreateRequest{}, "")
//	defer c.Destroy(ctx, sandbox.ID)
//	exit, err := c.Run(ctx, sandbox.ID, model.CommandRequest{Command: []string{"uname", "-a"}}, os.Stdout, os.Stderr)
//
// What the API refuses comes back as a *model.Error; see Code. No call has a time limit but its context's.
package client

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/api/model"
)

// ErrUnreachable is matched by the error of a call that got no reply.
var ErrUnreachable = errors.New("no reply from yurt's API")

// Client makes calls with one API key. It is safe for concurrent use.
type Client struct{ api *transport }

// New returns a client of the API at addr, such as https://yurt.example.com.
func New(addr, key string) (*Client, error) {
	u, err := url.Parse(addr)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.RawQuery != "" {
		return nil, fmt.Errorf("the address %q is not a URL such as https://yurt.example.com", addr)
	}
	// Tunnels need HTTP/1.1, and streams lose nothing by having a connection each.
	protocols := new(http.Protocols)
	protocols.SetHTTP1(true)
	return &Client{&transport{addr: strings.TrimRight(addr, "/"), key: key, http: &http.Client{
		Transport: &http.Transport{
			Proxy:               http.ProxyFromEnvironment,
			DialContext:         (&net.Dialer{Timeout: 15 * time.Second}).DialContext,
			TLSHandshakeTimeout: 15 * time.Second,
			IdleConnTimeout:     30 * time.Second,
			MaxIdleConnsPerHost: 8,
			Protocols:           protocols,
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}}, nil
}

// Code returns the code with which the API refused a call, or "" for any other error.
func Code(err error) string {
	if refusal, ok := errors.AsType[*model.Error](err); ok {
		return refusal.Code
	}
	return ""
}

// Whoami says whose key the client has.
func (c *Client) Whoami(ctx context.Context) (model.Caller, error) {
	return fetch[model.Caller](ctx, c.api, request{method: http.MethodGet, path: "/v1/whoami"})
}

// Pools lists the pools that the key may use.
func (c *Client) Pools(ctx context.Context) ([]model.Pool, error) {
	list, err := fetch[model.PoolList](ctx, c.api, request{method: http.MethodGet, path: "/v1/pools"})
	return list.Pools, err
}

// Pool returns one pool, with its recent starts.
func (c *Client) Pool(ctx context.Context, name string) (model.Pool, error) {
	return fetch[model.Pool](ctx, c.api, request{method: http.MethodGet, path: "/v1/pools/" + segment(name)})
}

// Admin has an operator's calls, which take an admin key.
type Admin struct{ api *transport }

// Admin returns an operator's calls.
func (c *Client) Admin() Admin { return Admin{c.api} }

// Checks has the replica that answers try Nomad, Vault, the nodes and the store.
func (a Admin) Checks(ctx context.Context) ([]model.Check, error) {
	return fetch[[]model.Check](ctx, a.api, request{method: http.MethodPost, path: "/v1/checks"})
}

// Rewrap wraps the tenant's data keys under the newest version of its key.
func (a Admin) Rewrap(ctx context.Context) (model.Rewrapped, error) {
	return fetch[model.Rewrapped](ctx, a.api, request{method: http.MethodPost, path: "/v1/rewrap"})
}
