package lifecycle

import (
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/golden"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

func TestFormats(t *testing.T) {
	golden.Complete(t, golden.Files{"reasons.json": []Reason{
		Requested, Idle, Rewind, KeyRevoked, DiskFull, Drained, Preempted, Stopped, Crashed, PoweredOff, Rebooted,
		OutOfMemory, NodeRestarted, NodeDown, Lost, Killed, Timeout, JobStopped, Expired, Exited,
	}})
}

func sampleEvent() Event {
	return Event{
		Type: EventRecovered, Time: golden.Time(20), Sandbox: "i1", KeyID: "key", Template: "app", Pool: "pool", NodeID: "node",
		Snapshot: "snapshot", Code: NodeDown, Reason: "its node died", ColdReason: "no warm slot", Lost: time.Second,
		Tally: Tally{Events: 4, Ran: time.Hour}, Missed: 5,
	}
}

func TestFormatOfARecord(t *testing.T) {
	pause := golden.From[Pause](t, "../snapshot", "paused.json")
	r := Record{
		ID: "i1", Tenant: "acme", KeyID: "key", ResumedBy: "other-key", state: Paused, Generation: 3, Issued: 4, Pause: pause,
		Start:        Start{Holder: "holder", Beat: 5, NodeID: "next-node", To: golden.Time(1)},
		Move:         Move{From: "drained-node", Cause: CauseDrain, Deadline: golden.Time(2), Stuck: true, Lost: time.Second},
		Moved:        Moved{From: "dead-node", Cause: CauseNodeDown, At: golden.Time(3), Lost: 2 * time.Second},
		Suspicion:    Suspicion{Since: golden.Time(4), Lost: true},
		RecoverAfter: 3 * time.Minute, Deadline: golden.Time(5), ResumedAt: "resumed-at", DataKey: "data-key",
		Pool: "pool", JobID: "job", AllocID: "alloc", NodeID: "node", Building: "building",
		Template: "app", Build: "build", StartedAt: golden.Time(6), VCPUs: 2, MemoryMiB: 512, DiskMiB: 4096, VMM: "firecracker",
		Timeout: time.Hour, Lifecycle: golden.From[spec.Lifecycle](t, "../nodeapi", "lifecycle.json"), Retention: new(24 * time.Hour),
		Reboots: []time.Time{golden.Time(7)}, Origin: "origin", Rewinds: []Jump{{At: golden.Time(8), To: golden.Time(9)}},
		Metadata: map[string]string{"user": "ada"}, Ingress: spec.Ingress{Private: true, Host: "localhost:${PORT}", TLSPorts: []int{8443}},
		Egress: EgressRecord{
			Digest: "digest", Note: "note", Policy: new(golden.From[policy.Policy](t, "../egress/policy", "policy.json")),
			HeaderSets: []string{"headers-1-a"}, KeyID: "headers-key",
		},
		Request: "request", ColdReason: "no warm slot",
		Ending:  Ending{At: golden.Time(10), Code: Killed, Reason: "it was killed", KeptUntil: golden.Time(11)},
		Account: Account{Tally: Tally{Events: 6, Ran: 2 * time.Hour}, Since: golden.Time(12), Outbox: []Event{sampleEvent()}, Published: Tally{Events: 7, Ran: time.Minute}},
	}
	golden.Complete(t, golden.Files{"record.json": r})

	pause.DiskOnly = false
	// What a state leaves out matters too: nodes read these files in the tests of package fence.
	in := func(change func(*Record)) Record {
		r := Record{ID: "i1", Tenant: "acme", KeyID: "key", Generation: 3, Issued: 3, Pool: "pool", JobID: "job", AllocID: "alloc", NodeID: "node", Template: "app", StartedAt: golden.Time(6)}
		change(&r)
		return r
	}
	golden.Written(t, golden.Files{
		"record-running.json":  in(func(r *Record) { r.state = Running }),
		"record-in-doubt.json": in(func(r *Record) { r.Suspicion.Since = golden.Time(4) }),
		"record-lost.json":     in(func(r *Record) { r.Suspicion = Suspicion{Since: golden.Time(4), Lost: true} }),
		"record-paused.json":   in(func(r *Record) { r.state, r.Pause = Paused, pause }),
		"record-moving.json":   in(func(r *Record) { r.state, r.Pause, r.Move = Paused, pause, Move{From: "node", Cause: CauseDrain} }),
		"record-resuming.json": in(func(r *Record) {
			r.state, r.Pause, r.Issued, r.Start = Paused, pause, 4, Start{Holder: "holder", NodeID: "next-node"}
		}),
		"record-ended.json": in(func(r *Record) { r.state, r.Ending = Ended, Ending{At: golden.Time(10), Code: Killed} }),
	})

	r.Retention, r.Reboots, r.Ending.Code, r.Ending.KeptUntil, r.Account.Outbox[0].Code = nil, nil, "", time.Time{}, ""
	r.Pause, r.Lifecycle.PauseDiskOnly = pause, false
	golden.Opens(t, golden.Files{"28a3192/record.json": r})
}

func TestFormatOfItsWords(t *testing.T) {
	golden.Complete(t, golden.Files{
		"causes.json": []Cause{CauseDrain, CauseStop, CauseNodeDown, CauseReboot},
		"event-types.json": []EventType{
			EventCreated, EventPaused, EventResumed, EventRewound, EventMoved, EventRecovered, EventRebooted, EventLost, EventFound, EventEnded,
		},
	})
}
