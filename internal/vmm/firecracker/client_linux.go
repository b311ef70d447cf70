package firecracker

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"syscall"
	"time"

	"github.com/yurt-sandbox/yurt/internal/telemetry"
	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/process"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

const maxReply = 8 << 10

// client calls one Firecracker's API. It keeps no connection between calls, and
// follows no redirect.
type client struct {
	transport *http.Transport
}

func newClient(spec vmm.Spec) client { return clientOf(inJail(spec, jailSocket)) }

func clientOf(socket string) client {
	return client{&http.Transport{
		DialContext:            func(ctx context.Context, _, _ string) (net.Conn, error) { return process.Dial(ctx, "unix", socket) },
		DisableKeepAlives:      true,
		DisableCompression:     true,
		MaxResponseHeaderBytes: maxReply,
	}}
}

// await returns once a new Firecracker answers.
func (c client) await(ctx context.Context) error {
	for pause := time.Millisecond; ; pause = min(pause+pause/4, 20*time.Millisecond) {
		_, err := c.state(ctx)
		if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ECONNREFUSED) {
			return err
		}
		if err := wait.For(ctx, pause); err != nil {
			return fmt.Errorf("wait for Firecracker's API: %w", err)
		}
	}
}

// state is "Not started", "Running" or "Paused".
func (c client) state(ctx context.Context) (string, error) {
	reply, err := c.call(ctx, http.MethodGet, "/", nil)
	if err != nil {
		return "", err
	}
	var instance vmState
	if err := json.Unmarshal(reply, &instance); err != nil {
		return "", fmt.Errorf("read Firecracker's state: %w", err)
	}
	return instance.State, nil
}

func (c client) send(ctx context.Context, r request) error {
	body, err := json.Marshal(r)
	if err != nil {
		return err
	}
	method, path := r.route()
	_, err = c.call(ctx, method, path, body)
	return err
}

func (c client) call(ctx context.Context, method, path string, body []byte) (_ []byte, err error) {
	ctx, end := telemetry.Span(ctx, "firecracker "+method+" "+path)
	defer end(&err)
	req, err := http.NewRequestWithContext(ctx, method, "http://firecracker"+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	response, err := c.transport.RoundTrip(req)
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w", method, path, err)
	}
	defer func() { _ = response.Body.Close() }()

	reply, err := io.ReadAll(io.LimitReader(response.Body, maxReply))
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w", method, path, err)
	}
	if response.StatusCode/100 != 2 {
		var fault struct {
			Message string `json:"fault_message"`
		}
		_ = json.Unmarshal(reply, &fault) // the status alone must do, if this fails
		return nil, fmt.Errorf("%s %s: Firecracker answered %d: %q", method, path, response.StatusCode, fault.Message)
	}
	return reply, nil
}
