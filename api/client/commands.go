package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"

	"github.com/yurt-sandbox/yurt/api/model"
)

// events reads a stream of JSON events.
type events struct {
	body    io.ReadCloser
	decoder *json.Decoder
}

func (t *transport) openEvents(ctx context.Context, r request) (events, error) {
	response, err := t.open(ctx, r)
	if err != nil {
		return events{}, err
	}
	return events{response.Body, json.NewDecoder(response.Body)}, nil
}

func (e events) read(event any) error {
	err := e.decoder.Decode(event)
	if errors.Is(err, io.EOF) { // no stream ends without an event that says so
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		return fmt.Errorf("lost the connection to yurt's API: %w", err)
	}
	return nil
}

// Process follows a command. While it is open, the command's output waits to be read.
type Process struct {
	PID int
	// Checkpoint is the snapshot that was taken before the command, if its request asked for one.
	Checkpoint string
	events     events
}

// Start runs a command and follows it. Ending ctx, like Close, leaves the command running.
func (c *Client) Start(ctx context.Context, id string, command model.CommandRequest) (*Process, error) {
	if command.Background {
		return nil, errors.New("a background command cannot be followed from its start; use StartBackground")
	}
	return c.api.follow(ctx, request{method: http.MethodPost, path: sandboxPath(id, "/commands"), json: command})
}

// StartBackground runs a command and leaves it running.
func (c *Client) StartBackground(ctx context.Context, id string, command model.CommandRequest) (model.Command, error) {
	command.Background = true
	return fetch[model.Command](ctx, c.api, request{method: http.MethodPost, path: sandboxPath(id, "/commands"), json: command})
}

// Run runs a command to its end. A status other than zero is no error.
func (c *Client) Run(ctx context.Context, id string, command model.CommandRequest, stdout, stderr io.Writer) (model.Exit, error) {
	process, err := c.Start(ctx, id, command)
	if err != nil {
		return model.Exit{}, err
	}
	return process.Wait(stdout, stderr)
}

func (t *transport) follow(ctx context.Context, r request) (*Process, error) {
	stream, err := t.openEvents(ctx, r)
	if err != nil {
		return nil, err
	}
	var start model.CommandEvent
	if err := stream.read(&start); err != nil {
		stream.body.Close()
		return nil, err
	}
	return &Process{PID: start.PID, Checkpoint: start.Checkpoint, events: stream}, nil
}

// Wait copies the command's output until it ends, and closes p.
func (p *Process) Wait(stdout, stderr io.Writer) (model.Exit, error) {
	defer p.Close()
	for {
		var event model.CommandEvent
		err := p.events.read(&event)
		switch {
		case err != nil:
		case event.Exit != nil:
			return *event.Exit, nil
		case event.Error != nil:
			err = event.Error
		case event.Type == model.EventStdout:
			_, err = stdout.Write(event.Data)
		case event.Type == model.EventStderr:
			_, err = stderr.Write(event.Data)
		}
		if err != nil {
			return model.Exit{}, err
		}
	}
}

// Close stops following the command, which runs on.
func (p *Process) Close() error { return p.events.body.Close() }

// Commands controls the commands that run in a sandbox, each by its PID.
type Commands struct {
	api *transport
	id  string
}

// Commands returns the calls on a sandbox's running commands.
func (c *Client) Commands(id string) Commands { return Commands{c.api, id} }

func (c Commands) path(pid int, rest string) string {
	return sandboxPath(c.id, "/commands/"+strconv.Itoa(pid)+rest)
}

// List returns the commands that are running.
func (c Commands) List(ctx context.Context) ([]model.Command, error) {
	list, err := fetch[model.CommandList](ctx, c.api, request{method: http.MethodGet, path: sandboxPath(c.id, "/commands")})
	return list.Commands, err
}

// SendInput writes to a command's standard input or terminal, and waits while that is full.
func (c Commands) SendInput(ctx context.Context, pid int, data []byte) error {
	// net/http may read a body after the call has returned, when the caller may be using data again.
	body := bytes.NewReader(bytes.Clone(data))
	return c.api.do(ctx, request{method: http.MethodPost, path: c.path(pid, "/stdin"), body: body})
}

// CloseInput ends a command's input.
func (c Commands) CloseInput(ctx context.Context, pid int) error {
	return c.api.do(ctx, request{method: http.MethodDelete, path: c.path(pid, "/stdin")})
}

// Signal sends a signal, given as a name such as "TERM" or as a Linux number.
func (c Commands) Signal(ctx context.Context, pid int, signal string) error {
	return c.api.do(ctx, request{method: http.MethodPost, path: c.path(pid, "/signal"), json: model.SignalRequest{Signal: signal}})
}

// Resize changes the size of a command's terminal.
func (c Commands) Resize(ctx context.Context, pid int, size model.Terminal) error {
	return c.api.do(ctx, request{method: http.MethodPut, path: c.path(pid, "/terminal"), json: size})
}

// Attach follows a command from now on.
func (c Commands) Attach(ctx context.Context, pid int) (*Process, error) {
	return c.api.follow(ctx, request{method: http.MethodGet, path: c.path(pid, "/events")})
}
