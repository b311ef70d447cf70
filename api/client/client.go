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
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/api/model"
)

// ErrUnreachable is matched by the error of a call that got no reply.
var ErrUnreachable = errors.New("no reply from yurt's API")

const maxErrorBytes = 64 << 10

// Client makes calls with one API key. It is safe for concurrent use.
type Client struct {
	addr, key string
	http      *http.Client
}

// New returns a client of the API at addr, such as https://yurt.example.com.
func New(addr, key string) (*Client, error) {
	u, err := url.Parse(addr)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.RawQuery != "" {
		return nil, fmt.Errorf("the address %q is not a URL such as https://yurt.example.com", addr)
	}
	// Tunnels need HTTP/1.1, and streams lose nothing by having a connection each.
	protocols := new(http.Protocols)
	protocols.SetHTTP1(true)
	return &Client{addr: strings.TrimRight(addr, "/"), key: key, http: &http.Client{
		Transport: &http.Transport{
			Proxy:               http.ProxyFromEnvironment,
			DialContext:         (&net.Dialer{Timeout: 15 * time.Second}).DialContext,
			TLSHandshakeTimeout: 15 * time.Second,
			IdleConnTimeout:     30 * time.Second,
			MaxIdleConnsPerHost: 8,
			Protocols:           protocols,
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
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
	return fetch[model.Caller](ctx, c, request{method: http.MethodGet, path: "/v1/whoami"})
}

type request struct {
	method, path string
	query        url.Values
	header       http.Header
	json         any
	body         io.Reader
}

// segment escapes a name so that it stays one part of a path, even if it is empty or all dots.
func segment(name string) string {
	if name == "" {
		return "%20"
	}
	return strings.ReplaceAll(url.PathEscape(name), ".", "%2E")
}

func sandboxPath(id, rest string) string { return "/v1/sandboxes/" + segment(id) + rest }

// open returns a successful response, whose body the caller closes.
func (c *Client) open(ctx context.Context, r request) (*http.Response, error) {
	contentType := "application/octet-stream"
	if r.json != nil {
		encoded, err := json.Marshal(r.json)
		if err != nil {
			return nil, err
		}
		r.body, contentType = bytes.NewReader(encoded), "application/json"
	}
	if _, inMemory := r.body.(*bytes.Reader); r.body != nil && !inMemory {
		r.body = sourceReader{r.body}
	}
	req, err := http.NewRequestWithContext(ctx, r.method, c.addr+r.path, r.body)
	if err != nil {
		return nil, err
	}
	req.URL.RawQuery = r.query.Encode()
	req.Header.Set("Authorization", "Bearer "+c.key)
	if r.body != nil {
		req.Header.Set("Content-Type", contentType)
	}
	for name, values := range r.header {
		req.Header[name] = values
	}
	response, err := c.http.Do(req)
	if err != nil {
		if failed, ok := errors.AsType[sourceError](err); ok {
			return nil, failed.error
		}
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		return nil, fmt.Errorf("%w at %s: %w", ErrUnreachable, c.addr, errors.Unwrap(err))
	}
	reportPhases(ctx, response.Header)
	if response.StatusCode >= http.StatusMultipleChoices {
		defer response.Body.Close()
		return nil, c.refusal(response)
	}
	return response, nil
}

// sourceReader keeps net/http from closing the caller's reader, and its failures from passing for the network's.
type sourceReader struct{ reader io.Reader }

type sourceError struct{ error }

func (s sourceReader) Read(p []byte) (int, error) {
	n, err := s.reader.Read(p)
	if err != nil && err != io.EOF {
		err = sourceError{err}
	}
	return n, err
}

func (c *Client) refusal(response *http.Response) error {
	var refusal model.Error
	if json.NewDecoder(io.LimitReader(response.Body, maxErrorBytes)).Decode(&refusal) != nil || refusal.Code == "" {
		return fmt.Errorf("%s answered %q, and not as yurt's API would; check the address", c.addr, response.Status)
	}
	return &refusal
}

// do makes a call whose reply has no content.
func (c *Client) do(ctx context.Context, r request) error {
	response, err := c.open(ctx, r)
	if err != nil {
		return err
	}
	return response.Body.Close()
}

// fetch makes a call whose reply is JSON.
func fetch[Reply any](ctx context.Context, c *Client, r request) (reply Reply, err error) {
	response, err := c.open(ctx, r)
	if err != nil {
		return reply, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil {
		err = json.Unmarshal(body, &reply)
	}
	if err != nil {
		return reply, fmt.Errorf("reading the reply of %s: %w", c.addr, err)
	}
	return reply, nil
}

// queryOf makes a query from names and values, and leaves out the empty values.
func queryOf(pairs ...string) url.Values {
	query := url.Values{}
	for i := 0; i < len(pairs); i += 2 {
		if pairs[i+1] != "" {
			query.Set(pairs[i], pairs[i+1])
		}
	}
	return query
}
