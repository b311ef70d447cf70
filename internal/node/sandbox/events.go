package sandbox

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
)

var (
	startCount = telemetry.Node.Counter("yurt_node_starts_total",
		"VMs that the node started or took back, by outcome: ok, canceled, or a fault's code.", "outcome")
	crashCount    = telemetry.Node.Counter("yurt_node_crashes_total", "VMs that ended by themselves, by cause: out_of_memory or other.", "cause")
	fenceCount    = telemetry.Node.Counter("yurt_node_fences_total", "Times that a VM was frozen because the node could not confirm its record.")
	snapshotCount = telemetry.Node.Counter("yurt_node_snapshots_total",
		"Snapshots that the node tried to take, by outcome: ok, canceled, or a fault's code.", "kind", "outcome")
	snapshotSeconds = telemetry.Node.Seconds("yurt_node_snapshot_seconds", "Time until a snapshot was in the store.", "kind")
	damageCount     = telemetry.Node.Counter("yurt_node_store_damage_total", "Times that the background check found a running sandbox's last snapshot damaged in the store.")
)

// traced returns the sandbox's life within the trace of the request that asked for this work, or else within a new trace.
func (st *state) traced(name string) (ctx context.Context, end telemetry.End) {
	if requester := st.requester.Swap(nil); requester != nil {
		ctx, end = telemetry.Span(telemetry.Carry(st.life, *requester), name)
	} else {
		ctx, end = telemetry.Trace(st.life, name)
	}
	st.tag(ctx)
	return ctx, end
}

func (st *state) tag(ctx context.Context) {
	telemetry.Tag(ctx, "sandbox", st.id)
	telemetry.Tag(ctx, "tenant", st.spec.Tenant)
	telemetry.Tag(ctx, "allocation", st.spec.AllocID)
}

// outcomeOf is a metric's label. Work that was cut short by an end which somebody asked for has not failed.
func (st *state) outcomeOf(ctx context.Context, err error) string {
	if err != nil && (st.ended() || ctx.Err() != nil) && !st.current().Outcome.Failed {
		return "canceled"
	}
	return telemetry.Outcome(err)
}

const maxQuotedBytes = 300

// Announcer takes a sandbox's events as they happen. It must not block.
type Announcer func(sandboxID, message string)

// event tells the sandbox's own log, and its task's. The record stores it with its next change.
func (st *state) event(format string, args ...any) { st.progress(fmt.Sprintf(format, args...)) }

func (st *state) progress(message string) {
	st.mu.Lock()
	defer st.mu.Unlock()
	st.tell("info", message)
}

// warn is event for a failure, whose cause only the node's log has in full.
func (st *state) warn(what string, cause error) {
	st.log.Warn(what, "error", cause)
	st.mu.Lock()
	defer st.mu.Unlock()
	st.tell("warn", what+": "+fault.Public(cause).Message)
}

// tell is event for a caller that holds mu.
func (st *state) tell(level, message string) {
	st.record.note(nodeapi.Event{Level: level, Message: message})
	st.log.Info(message)
	if st.announce != nil {
		st.announce(st.id, message)
	}
}

// quote adds to the sandbox's log those lines of the console that it lacks. They are the tenant's, so Nomad does not get them.
func (st *state) quote(level string, lines []string) {
	st.mu.Lock()
	defer st.mu.Unlock()
	for _, line := range lines {
		line = "console: " + strings.ToValidUTF8(line[:min(len(line), maxQuotedBytes)], "")
		if !slices.ContainsFunc(st.record.Events, func(e nodeapi.Event) bool { return e.Message == line }) {
			st.record.note(nodeapi.Event{Level: level, Message: line, FromGuest: true})
		}
	}
}
