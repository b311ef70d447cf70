package gatewayd

import (
	"log/slog"
	"sync"
	"time"

	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
)

const (
	maxReportLines, maxReportTimes = 16, 1024
	// maxReportCount keeps one false report from making a counter useless.
	maxReportCount = 1 << 24
)

var (
	decisionCount = telemetry.Node.Counter("yurt_node_egress_decisions_total", "What the gateways did with queries, connections and requests: allow, deny or error.", "verdict")
	failureCount  = telemetry.Node.Counter("yurt_node_gateway_failures_total", "Times that a tenant's gateway process died, or was killed for not answering.")
)

// report is what a process has now, and what has happened in it since its last report.
type report struct {
	// Busy has each sandbox's VM, and whether it has traffic under way.
	Busy       map[string]bool       `json:"busy,omitempty"`
	Decisions  map[audit.Verdict]int `json:"decisions,omitempty"`
	VaultCalls map[string]int        `json:"vault_calls,omitempty"`
	VaultTimes []time.Duration       `json:"vault_times,omitempty"`
	Log        []string              `json:"log,omitempty"`
}

// publish adds a report to the plugin's metrics and log. No label comes from the report.
func (r report) publish(log *slog.Logger) {
	for _, verdict := range []audit.Verdict{audit.Allow, audit.Deny, audit.Failed} {
		if count := r.Decisions[verdict]; count > 0 {
			decisionCount.WithLabelValues(string(verdict)).Add(float64(min(count, maxReportCount)))
		}
	}
	for _, outcome := range []string{"ok", "denied", "error", "canceled"} {
		if count := r.VaultCalls[outcome]; count > 0 {
			telemetry.CountCalls("vault", outcome, min(count, maxReportCount))
		}
	}
	for _, took := range r.VaultTimes[:min(len(r.VaultTimes), maxReportTimes)] {
		telemetry.TimeCall("vault", min(max(took, 0), time.Minute))
	}
	for _, line := range r.Log[:min(len(r.Log), maxReportLines)] {
		log.Warn("the gateway reports", "text", audit.Printable(line, maxMessageBytes))
	}
}

// recorder gathers the next report. It stays small however long no plugin asks.
type recorder struct {
	mu   sync.Mutex
	next report
}

func (r *recorder) decided(verdict audit.Verdict) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.next.Decisions == nil {
		r.next.Decisions = map[audit.Verdict]int{}
	}
	r.next.Decisions[verdict]++
}

func (r *recorder) calledVault(outcome string, took time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.next.VaultCalls == nil {
		r.next.VaultCalls = map[string]int{}
	}
	r.next.VaultCalls[outcome]++
	if len(r.next.VaultTimes) < maxReportTimes {
		r.next.VaultTimes = append(r.next.VaultTimes, took)
	}
}

// Write takes one line of the log.
func (r *recorder) Write(line []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.next.Log) < maxReportLines {
		r.next.Log = append(r.next.Log, string(line[:min(len(line)-1, maxMessageBytes)]))
	}
	return len(line), nil
}

func (r *recorder) take() (taken report) {
	r.mu.Lock()
	defer r.mu.Unlock()
	taken, r.next = r.next, report{}
	return taken
}
