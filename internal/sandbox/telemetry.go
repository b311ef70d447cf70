package sandbox

import (
	"context"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
)

var (
	hostedLevels = telemetry.Node.Levels("yurt_node_sandboxes", "Slots and sandboxes on the node, by state.", "tenant", "state")
	memoryLevels = telemetry.Node.Levels("yurt_node_reserved_memory_bytes", "The memory that the node's slots and sandboxes may use.", "tenant")
	startCount   = telemetry.Node.Counter("yurt_node_starts_total",
		"VMs that the node started or took back, by outcome: ok, canceled, or a fault's code.", "outcome")
	crashCount    = telemetry.Node.Counter("yurt_node_crashes_total", "VMs that ended by themselves, by cause: out_of_memory or other.", "cause")
	snapshotCount = telemetry.Node.Counter("yurt_node_snapshots_total",
		"Snapshots that the node tried to take, by outcome: ok, canceled, or a fault's code.", "kind", "outcome")
	snapshotSeconds = telemetry.Node.Seconds("yurt_node_snapshot_seconds", "Time until a snapshot was in the store.", "kind")
)

// Measure makes this host the one that the node's metrics describe.
func (h *Host) Measure() {
	each := func(visit func(record)) {
		for _, s := range h.all() {
			if !s.Ended() {
				visit(s.current())
			}
		}
	}
	h.space.measure()
	hostedLevels.Follow(func(add telemetry.Add) { each(func(r record) { add(1, r.Spec.Tenant, string(r.State)) }) })
	memoryLevels.Follow(func(add telemetry.Add) { each(func(r record) { add(float64(r.Spec.MemoryMB)*(1<<20), r.Spec.Tenant) }) })
}

// traced returns the sandbox's life within the trace of the request that asked for this work, or else within a new trace.
func (s *Sandbox) traced(name string) (ctx context.Context, end telemetry.End) {
	if asker := s.asker.Swap(nil); asker != nil {
		ctx, end = telemetry.Span(telemetry.Carry(s.life, *asker), name)
	} else {
		ctx, end = telemetry.Trace(s.life, name)
	}
	s.tag(ctx)
	return ctx, end
}

func (s *Sandbox) tag(ctx context.Context) {
	telemetry.Tag(ctx, "sandbox", s.id)
	telemetry.Tag(ctx, "tenant", s.spec.Tenant)
	telemetry.Tag(ctx, "allocation", s.spec.AllocID)
}

var phaseName = strings.NewReplacer(" the ", "_", " ", "_", "'", "", "/", "")

// phase turns "restore the VM" into "restore_vm".
func (st step) phase() string { return strings.ToLower(phaseName.Replace(st.name)) }

// outcomeOf does not count as a failure what an end that was asked for cut short.
func (s *Sandbox) outcomeOf(ctx context.Context, err error) string {
	if err != nil && (s.Ended() || ctx.Err() != nil) && !s.current().Outcome.Failed {
		return "canceled"
	}
	return telemetry.Outcome(err)
}

// watchStart returns the context of a start's steps, and what to call with their outcome.
func (s *Sandbox) watchStart() (context.Context, telemetry.End) {
	ctx, end := s.traced("start sandbox")
	return ctx, func(err *error) {
		startCount.WithLabelValues(s.outcomeOf(ctx, *err)).Inc()
		end(err)
	}
}

// watchSave returns what to call with the outcome of a snapshot.
func (s *Sandbox) watchSave(ctx context.Context, kind snapshot.Kind) telemetry.End {
	began := time.Now()
	return func(err *error) {
		snapshotCount.WithLabelValues(string(kind), s.outcomeOf(ctx, *err)).Inc()
		if *err == nil {
			snapshotSeconds.WithLabelValues(string(kind)).Observe(time.Since(began).Seconds())
		}
	}
}

func (s *Sandbox) countCrash() {
	if s.machine.OOMKilled() {
		crashCount.WithLabelValues("out_of_memory").Inc()
	} else {
		crashCount.WithLabelValues("other").Inc()
	}
}
