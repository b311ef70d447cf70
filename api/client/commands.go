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

func (c *Client) openEvents(ctx context.Context, r request) (events, error) {
	response, err := c.open(ctx, r)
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
	return c.follow(ctx, request{method: http.MethodPost, path: sandboxPath(id, "/commands"), json: command})
}

// StartBackground runs a command and leaves it running.
func (c *Client) StartBackground(ctx context.Context, id string, command model.CommandRequest) (model.Command, error) {
	command.Background = true
	return fetch[model.Command](ctx, c, request{method: http.MethodPost, path: sandboxPath(id, "/commands"), json: command})
}

// Run runs a command to its end. A status other than zero is no error.
func (c *Client) Run(ctx context.Context, id string, command model.CommandRequest, stdout, stderr io.Writer) (model.Exit, error) {
	process, err := c.Start(ctx, id, command)
	if err != nil {
		return model.Exit{}, err
	}
	return process.Wait(stdout, stderr)
}

// Attach follows a command from now on.
func (c *Client) Attach(ctx context.Context, id string, pid int) (*Process, error) {
	return c.follow(ctx, request{method: http.MethodGet, path: commandPath(id, pid, "/events")})
}

func (c *Client) follow(ctx context.Context, r request) (*Process, error) {
	stream, err := c.openEvents(ctx, r)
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

func commandPath(id string, pid int, rest string) string {
	return sandboxPath(id, "/commands/"+strconv.Itoa(pid)+rest)
}

// Commands lists the commands that are running.
func (c *Client) Commands(ctx context.Context, id string) ([]model.Command, error) {
	list, err := fetch[model.CommandList](ctx, c, request{method: http.MethodGet, path: sandboxPath(id, "/commands")})
	return list.Commands, err
}

// SendInput writes to a command's standard input or terminal, and waits while that is full.
func (c *Client) SendInput(ctx context.Context, id string, pid int, data []byte) error {
	// net/http may read a body after the call has returned, when the caller may be using data again.
	body := bytes.NewReader(bytes.Clone(data))
	return c.do(ctx, request{method: http.MethodPost, path: commandPath(id, pid, "/stdin"), body: body})
}

// CloseInput ends a command's input.
func (c *Client) CloseInput(ctx context.Context, id string, pid int) error {
	return c.do(ctx, request{method: http.MethodDelete, path: commandPath(id, pid, "/stdin")})
}

// Signal sends a signal, given as a name such as "TERM" or as a Linux number.
func (c *Client) Signal(ctx context.Context, id string, pid int, signal string) error {
	return c.do(ctx, request{method: http.MethodPost, path: commandPath(id, pid, "/signal"), json: model.SignalRequest{Signal: signal}})
}

// Resize changes the size of a command's terminal.
func (c *Client) Resize(ctx context.Context, id string, pid int, size model.Terminal) error {
	return c.do(ctx, request{method: http.MethodPut, path: commandPath(id, pid, "/terminal"), json: size})
}
