package client

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

// OldestEvent is the cursor before the oldest event that is kept.
const OldestEvent = "oldest"

const (
	// silenceLimit is three of the API's keepalives.
	silenceLimit = 45 * time.Second
	firstRetry   = 100 * time.Millisecond
	maxRetry     = 5 * time.Second
)

// EventsRequest selects the events of sandboxes.
type EventsRequest struct {
	// After is an event's ID, OldestEvent, or empty for the events from now on.
	After   string
	Sandbox string // all by default
	// Follow waits for more events once those so far are handled.
	Follow bool
	// Interrupted, if set, hears why the stream broke before it is opened again.
	Interrupted func(error)
}

// Events calls handle for each event in order, until that fails or ctx ends. Once the stream has opened, it goes on
// from where it was after any break, so no event is missed or repeated. If it cannot, the code is model.CodeEventsExpired.
func (c *Client) Events(ctx context.Context, r EventsRequest, handle func(model.SandboxEvent) error) error {
	w := &eventWatch{api: c.api, EventsRequest: r, handle: handle, retry: wait.Backoff(firstRetry, maxRetry)}
	for {
		err := w.connect(ctx)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if code := Code(err); err == nil || w.failed || !w.opened || (code != "" && code != model.CodeUnavailable && code != "limit_exceeded") {
			return err
		}
		pause := w.retry.NextBackOff()
		if r.Interrupted != nil && pause == firstRetry {
			r.Interrupted(err)
		}
		if wait.For(ctx, pause) != nil {
			return context.Cause(ctx)
		}
	}
}

type eventWatch struct {
	EventsRequest
	api    *transport
	handle func(model.SandboxEvent) error
	retry  backoff.BackOff
	opened bool // at least once
	failed bool // in a way that another try would not mend
}

func (w *eventWatch) connect(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(silenceLimit, func() { cancel(fmt.Errorf("%w for %s", ErrUnreachable, silenceLimit)) })
	defer silence.Stop()
	response, err := w.api.open(ctx, request{
		method: http.MethodGet, path: "/v1/events",
		query: queryOf("after", w.After, "sandbox", w.Sandbox, "follow", strconv.FormatBool(w.Follow)),
	})
	if err != nil {
		return err
	}
	defer response.Body.Close()
	fields := map[string]string{}
	for lines := bufio.NewReader(response.Body); ; silence.Reset(silenceLimit) {
		line, err := lines.ReadString('\n')
		if errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		}
		if err != nil {
			return fmt.Errorf("lost the connection to yurt's API: %w", cmp.Or(context.Cause(ctx), err))
		}
		if name, value, _ := strings.Cut(strings.TrimRight(line, "\r\n"), ": "); name != "" {
			fields[name] = value
			continue
		}
		silence.Stop()
		if err := w.dispatch(fields); err != nil || fields["event"] == "end" {
			return err
		}
		clear(fields)
	}
}

func (w *eventWatch) dispatch(fields map[string]string) error {
	switch data := []byte(fields["data"]); {
	case fields["event"] == "error":
		refusal := new(model.Error)
		return cmp.Or[error](json.Unmarshal(data, refusal), refusal)
	case fields["event"] == "" && len(data) > 0:
		var event model.SandboxEvent
		err := json.Unmarshal(data, &event)
		if err == nil {
			err = w.handle(event)
		}
		if w.failed = err != nil; w.failed {
			return err
		}
	}
	if id := fields["id"]; id != "" {
		// A stream that opens and breaks at the same place must not be tried at full speed.
		if id != w.After {
			w.retry.Reset()
		}
		w.After, w.opened = id, true
	}
	return nil
}
