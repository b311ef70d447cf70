package sandbox

import (
	"context"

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
