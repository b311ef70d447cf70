package events

import (
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/golden"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
)

func TestFormats(t *testing.T) {
	events := golden.From[lifecycle.Record](t, "../../lifecycle", "record.json").Account.Outbox
	head := Ledger{
		Sealed: 2, Events: events, Taken: map[string]lifecycle.Tally{"i1": {Events: 3, Ran: time.Minute}},
		Settled: months{"2025-12": {VCPUSeconds: 1.5, GiBSeconds: 2.5}}, Open: months{"2026-01": {VCPUSeconds: 3.5, GiBSeconds: 4.5}},
		Running: 6, AsOf: golden.Time(1), Stored: Stored{Bytes: 1 << 40, At: golden.Time(2)},
	}
	sealed := Segment{Number: 1, Events: events}
	golden.Complete(t, golden.Files{"ledger.json": head, "segment.json": sealed})

	events[0].Code = ""
	golden.Opens(t, golden.Files{"28a3192/ledger.json": head, "28a3192/segment.json": sealed})
}
