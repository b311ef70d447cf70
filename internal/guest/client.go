package guest

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"
	"unicode"
)

const (
	maxReply     = 4 << 10
	maxErrorText = 512
)

var ErrNoTask = errors.New("the guest has no task")

// Client calls one guest's agent. It is safe for concurrent use. No call has a
// time limit of its own: a frozen or hostile guest blocks it until its context ends.
type Client struct {
	dial      func(ctx context.Context, port int) (net.Conn, error)
	transport *http.Transport
}

// NewClient returns a client that reaches the guest's ports through dial.
// It keeps its connections, so that a claim pays for no handshake.
func NewClient(dial func(ctx context.Context, port int) (net.Conn, error)) *Client {
	return &Client{dial: dial, transport: &http.Transport{
		DialContext:            func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx, ControlPort) },
		DisableCompression:     true,
		MaxResponseHeaderBytes: maxReply,
	}}
}

// Close drops the kept connections. A later call opens a new one.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

// Ping checks that the agent is up and speaks this client's protocol.
func (c *Client) Ping(ctx context.Context) error {
	var hello Hello
	if err := c.call(ctx, RoutePing, struct{}{}, &hello); err != nil {
		return err
	}
	if hello.Version != Version {
		return fmt.Errorf("the guest's agent speaks protocol %d, and this node speaks %d", hello.Version, Version)
	}
	return nil
}

// Prepare turns a clone into a machine of its own: it sets the clock, reseeds the kernel, and sets
// hostname, machine id and trusted CA. Only then do the processes of the template's
// start command go on. Last it adds env to the sandbox's environment. It may be called again.
func (c *Client) Prepare(ctx context.Context, identity Identity, env map[string]string) error {
	if err := c.call(ctx, RoutePrepare, PrepareRequest{Identity: identity, Now: time.Now()}, nil); err != nil {
		return err
	}
	// The first call after a restore is slow to arrive, and the clock is behind by as much.
	return c.Claim(ctx, env)
}

// Claim sets the clock, which stood still while the guest was frozen, and adds env to the sandbox's environment.
func (c *Client) Claim(ctx context.Context, env map[string]string) error {
	return c.call(ctx, RouteClaim, EnvRequest{Env: env, Now: time.Now()}, nil)
}

// AddEnv adds to the environment of the commands that start from now on.
func (c *Client) AddEnv(ctx context.Context, env map[string]string) error {
	return c.call(ctx, RouteAddEnv, EnvRequest{Env: env}, nil)
}

// Quiesce freezes all processes but the agent. In a snapshot taken now, none runs until Wake.
func (c *Client) Quiesce(ctx context.Context) error {
	return c.call(ctx, RouteQuiesce, WakeRequest{Now: time.Now()}, nil)
}

// Wake sets the clock, applies rebirth unless it is nil, and lets the processes go on. It may be called again.
func (c *Client) Wake(ctx context.Context, rebirth *Rebirth) error {
	if rebirth != nil {
		// The first call after a restore is slow to arrive, and would leave the clock behind by as much.
		if err := c.Ping(ctx); err != nil {
			return err
		}
	}
	return c.call(ctx, RouteWake, WakeRequest{Now: time.Now(), Rebirth: rebirth}, nil)
}

func (c *Client) Metrics(ctx context.Context) (Metrics, error) {
	var metrics Metrics
	err := c.call(ctx, RouteMetrics, struct{}{}, &metrics)
	return metrics, err
}

// StartTask starts the guest's one task; a second call changes nothing. A command that cannot
// start is no error: the task ends with a message on its stderr and, as in a shell, 127 or 126.
func (c *Client) StartTask(ctx context.Context, task Task) error {
	return c.call(ctx, RouteStartTask, task, nil)
}

// SignalTask sends the task a signal, by its Linux number. A task that has ended ignores it.
func (c *Client) SignalTask(ctx context.Context, signal int) error {
	return c.call(ctx, RouteSignalTask, SignalRequest{Signal: signal}, nil)
}

// ReadTask waits until the task has written past either offset, or has ended.
//
// The offsets acknowledge all that precedes them. The agent keeps the rest, and makes the
// task wait when it holds too much. A reader that lost its place may go back by MaxTaskChunk
// from the offsets that it last sent; an offset older than that is an error.
func (c *Client) ReadTask(ctx context.Context, stdoutOffset, stderrOffset int64) (TaskOutput, error) {
	response, err := c.send(ctx, RouteReadTask, ReadRequest{StdoutOffset: stdoutOffset, StderrOffset: stderrOffset})
	if err != nil {
		return TaskOutput{}, err
	}
	defer response.Body.Close()
	output, err := decodeOutput(response.Body)
	if err != nil {
		return TaskOutput{}, fmt.Errorf("guest %s: %w", RouteReadTask, err)
	}
	return output, nil
}

func decodeOutput(body io.Reader) (TaskOutput, error) {
	reader := bufio.NewReaderSize(body, maxReply)
	line, err := reader.ReadSlice('\n')
	if err != nil {
		return TaskOutput{}, err
	}
	var header ReadHeader
	if err := json.Unmarshal(line, &header); err != nil {
		return TaskOutput{}, err
	}
	if min(header.StdoutLen, header.StderrLen) < 0 || max(header.StdoutLen, header.StderrLen) > MaxTaskChunk {
		return TaskOutput{}, fmt.Errorf("the reply announces %d and %d bytes, outside 0 to %d", header.StdoutLen, header.StderrLen, MaxTaskChunk)
	}
	data := make([]byte, header.StdoutLen+header.StderrLen)
	if _, err := io.ReadFull(reader, data); err != nil {
		return TaskOutput{}, err
	}
	split := header.StdoutLen
	return TaskOutput{Stdout: data[:split:split], Stderr: data[split:], Exit: header.Exit}, nil
}

// call posts request and decodes the answer into reply, unless that is nil.
func (c *Client) call(ctx context.Context, route string, request, reply any) error {
	response, err := c.send(ctx, route, request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(io.LimitReader(response.Body, maxReply))
	if err == nil && reply != nil {
		err = json.Unmarshal(data, reply)
	}
	if err != nil {
		return fmt.Errorf("guest %s: %w", route, err)
	}
	return nil
}

func (c *Client) send(ctx context.Context, route string, message any) (*http.Response, error) {
	request, err := newRequest(ctx, route, message)
	if err != nil {
		return nil, err
	}
	// A bare transport follows no redirect.
	response, err := c.transport.RoundTrip(request)
	if err != nil {
		return nil, fmt.Errorf("guest %s: %w", route, err)
	}
	if response.StatusCode != http.StatusOK {
		defer func() { _ = response.Body.Close() }()
		return nil, refusal(route, response)
	}
	return response, nil
}

func newRequest(ctx context.Context, route string, message any) (*http.Request, error) {
	body, err := json.Marshal(message)
	if err != nil {
		return nil, err
	}
	return http.NewRequestWithContext(ctx, http.MethodPost, "http://guest"+route, bytes.NewReader(body))
}

// refusal turns a failed call's reply into an error that is safe to log.
func refusal(route string, response *http.Response) error {
	switch response.StatusCode {
	case http.StatusBadGateway:
		return ErrPortClosed
	case http.StatusConflict:
		return ErrNoTask
	}
	text, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorText))
	return fmt.Errorf("guest %s: status %d: %s", route, response.StatusCode, printable(string(text)))
}

// printable makes a guest's text fit for one line of a log or a terminal.
func printable(text string) string {
	return strings.TrimSpace(strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text[:min(len(text), maxErrorText)]))
}

// Flush writes the guest's changed files from its memory to its writable disk.
func (c *Client) Flush(ctx context.Context) error { return c.call(ctx, RouteFlush, struct{}{}, nil) }

// ErrPortClosed means that nothing in the guest listens on the port.
var ErrPortClosed = errors.New("the port is not open in the guest")

// Dial connects to a port on the guest's localhost, which reaches servers that are bound to it alone.
// The connection has a CloseWrite method. The agent refuses its own ports. ctx bounds only the dialling.
func (c *Client) Dial(ctx context.Context, port int) (net.Conn, error) {
	request, err := newRequest(ctx, RouteDial, DialRequest{Port: port})
	if err != nil {
		return nil, err
	}
	conn, err := c.dial(ctx, ControlPort)
	if err != nil {
		return nil, fmt.Errorf("guest %s: %w", RouteDial, err)
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	early, err := upgrade(conn, request)
	if !stop() {
		err = fmt.Errorf("guest %s: %w", RouteDial, ctx.Err())
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return &tunnel{Conn: conn, reader: io.MultiReader(bytes.NewReader(early), conn)}, nil
}

// upgrade sends the request and returns the bytes that arrived behind the agent's consent.
func upgrade(conn net.Conn, request *http.Request) ([]byte, error) {
	if err := request.Write(conn); err != nil {
		return nil, fmt.Errorf("guest %s: %w", RouteDial, err)
	}
	reader := bufio.NewReader(io.LimitReader(conn, maxReply))
	response, err := http.ReadResponse(reader, request)
	if err != nil {
		return nil, fmt.Errorf("guest %s: %w", RouteDial, err)
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusSwitchingProtocols {
		return nil, refusal(RouteDial, response)
	}
	return reader.Peek(reader.Buffered())
}

// tunnel is a connection whose first bytes were already read.
type tunnel struct {
	net.Conn
	reader io.Reader // those bytes, and then Conn
}

func (t *tunnel) Read(p []byte) (int, error) { return t.reader.Read(p) }

// CloseWrite tells the guest's server that no more bytes will come.
func (t *tunnel) CloseWrite() error {
	if conn, ok := t.Conn.(interface{ CloseWrite() error }); ok {
		return conn.CloseWrite()
	}
	return errors.ErrUnsupported
}
