package v1

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/control/events"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
)

type eventAPI struct{ ledgers *events.Ledgers }

// readWithin is how long a caller may leave its events unread. It can then go on from its cursor.
const readWithin = time.Minute

func (a eventAPI) watch(c call, params model.WatchEventsParams) error {
	ctx := c.Context()
	// A browser that reconnects repeats the query, and adds the header.
	events, err := a.ledgers.Open(ctx, c.caller, events.Request{After: cmp.Or(params.LastEventID, params.After), Sandbox: params.Sandbox})
	if err != nil {
		return err
	}
	c.w.Header().Set("Content-Type", "text/event-stream")
	c.w.Header().Set("Cache-Control", "no-store")
	c.w.Header().Set("X-Accel-Buffering", "no")
	out := &serverSent{w: c.w}
	defer http.NewResponseController(c.w).SetWriteDeadline(time.Time{}) //nolint:errcheck // Only a kept connection needs it.
	var batch []lifecycle.Event
	for err == nil {
		for _, e := range batch {
			out.add("id: "+strconv.FormatUint(e.Seq, 10), eventOf(e))
		}
		// An id alone is the first cursor, a keepalive, and a step past the events that were left out.
		fmt.Fprintf(out, "id: %d\n\n", events.Cursor())
		if !out.flush() {
			return nil
		}
		if batch, err = events.Next(ctx); len(batch) > 0 || err != nil {
			continue
		}
		if params.Follow != nil && !*params.Follow {
			out.add(fmt.Sprintf("id: %d\nevent: end", events.Cursor()), struct{}{})
			out.flush()
			return nil
		}
		if err = events.Wait(ctx, keepaliveInterval); err == nil {
			batch, err = events.Next(ctx)
		}
	}
	if ctx.Err() == nil {
		out.add("event: error", c.errorOf(err))
		out.flush()
	}
	return nil
}

type serverSent struct {
	bytes.Buffer
	w http.ResponseWriter
}

func (s *serverSent) add(fields string, data any) {
	s.WriteString(fields + "\ndata: ")
	_ = json.NewEncoder(s).Encode(data) // one line, whatever the texts hold
	s.WriteString("\n")
}

// flush reports whether the caller is still there.
func (s *serverSent) flush() bool {
	_ = http.NewResponseController(s.w).SetWriteDeadline(time.Now().Add(readWithin))
	_, err := s.WriteTo(flushing{s.w})
	return err == nil
}

func eventOf(e lifecycle.Event) model.SandboxEvent {
	event := model.SandboxEvent{
		ID: strconv.FormatUint(e.Seq, 10), Type: string(e.Type), Time: e.Time.UTC(),
		Sandbox: e.Sandbox, KeyID: e.KeyID, Pool: e.Pool, Template: e.Template, NodeID: e.NodeID,
		Snapshot: e.Snapshot, Reason: e.Reason, ReasonCode: string(e.Code), RanSeconds: e.Ran.Seconds(), LostSeconds: e.Lost.Seconds(), Missed: e.Missed,
	}
	if e.Type.Starts() {
		event.Start = startOf(e.ColdReason)
	}
	return event
}
