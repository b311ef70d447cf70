package catalog

import (
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/golden"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/node"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

func sampleEvent() Event {
	return Event{
		Type: EventRecovered, Time: golden.Time(20), Sandbox: "i1", KeyID: "key", Template: "app", Pool: "pool", NodeID: "node",
		Snapshot: "snapshot", Code: lifecycle.NodeDown, Reason: "its node died", ColdReason: "no warm slot", Lost: time.Second,
		tally: tally{Events: 4, Ran: time.Hour}, Missed: 5,
	}
}

func TestFormatOfARecord(t *testing.T) {
	pause := golden.From[snapshot.Paused](t, "../snapshot", "paused.json")
	r := Record{
		ID: "i1", Tenant: "acme", KeyID: "key", ResumedBy: "other-key", State: Paused, Generation: 3, Issued: 4, Pause: pause,
		Start:        Start{Holder: "holder", Beat: 5, NodeID: "next-node", To: golden.Time(1)},
		Move:         Move{From: "drained-node", Cause: Drained, Deadline: golden.Time(2), Stuck: true, Lost: time.Second},
		Moved:        Moved{From: "dead-node", Cause: Died, At: golden.Time(3), Lost: 2 * time.Second},
		Doubt:        Doubt{Since: golden.Time(4), Lost: true},
		RecoverAfter: 3 * time.Minute, Deadline: golden.Time(5), ResumedAt: "resumed-at", DataKey: "data-key",
		Pool: "pool", JobID: "job", AllocID: "alloc", NodeID: "node", Building: "building",
		Template: "app", Build: "build", StartedAt: golden.Time(6), VCPUs: 2, MemoryMiB: 512, DiskMiB: 4096, VMM: "firecracker",
		Timeout: time.Hour, Lifecycle: golden.From[node.Lifecycle](t, "../node", "lifecycle.json"), Retention: new(24 * time.Hour),
		Reboots: []time.Time{golden.Time(7)}, Origin: "origin", Rewinds: []Rewind{{At: golden.Time(8), To: golden.Time(9)}},
		Metadata: map[string]string{"user": "ada"}, Ingress: Ingress{Private: true, Host: "localhost:${PORT}", TLSPorts: []int{8443}},
		Egress: EgressRecord{
			Digest: "digest", Note: "note", Policy: new(golden.From[policy.Policy](t, "../egress/policy", "policy.json")),
			HeaderSets: []string{"headers-1-a"}, KeyID: "headers-key",
		},
		Request: "request", ColdReason: "no warm slot",
		Ending:  Ending{At: golden.Time(10), Code: lifecycle.Killed, Reason: "it was killed", KeptUntil: golden.Time(11)},
		Account: Account{tally: tally{Events: 6, Ran: 2 * time.Hour}, Since: golden.Time(12), Outbox: []Event{sampleEvent()}, Published: tally{Events: 7, Ran: time.Minute}},
	}
	golden.Complete(t, golden.Files{"record.json": r})

	// What a state leaves out matters too: nodes read these files in the tests of package fence.
	in := func(change func(*Record)) Record {
		r := Record{ID: "i1", Tenant: "acme", KeyID: "key", Generation: 3, Issued: 3, Pool: "pool", JobID: "job", AllocID: "alloc", NodeID: "node", Template: "app", StartedAt: golden.Time(6)}
		change(&r)
		return r
	}
	golden.Written(t, golden.Files{
		"record-running.json":  in(func(r *Record) { r.State = Running }),
		"record-in-doubt.json": in(func(r *Record) { r.Doubt.Since = golden.Time(4) }),
		"record-lost.json":     in(func(r *Record) { r.Doubt = Doubt{Since: golden.Time(4), Lost: true} }),
		"record-paused.json":   in(func(r *Record) { r.State, r.Pause = Paused, pause }),
		"record-moving.json":   in(func(r *Record) { r.State, r.Pause, r.Move = Paused, pause, Move{From: "node", Cause: Drained} }),
		"record-resuming.json": in(func(r *Record) {
			r.State, r.Pause, r.Issued, r.Start = Paused, pause, 4, Start{Holder: "holder", NodeID: "next-node"}
		}),
		"record-ended.json": in(func(r *Record) { r.State, r.Ending = Ended, Ending{At: golden.Time(10), Code: lifecycle.Killed} }),
	})

	r.Retention, r.Reboots, r.Ending.Code, r.Ending.KeptUntil, r.Account.Outbox[0].Code = nil, nil, "", time.Time{}, ""
	golden.Opens(t, golden.Files{"28a3192/record.json": r})
}

func TestFormatsOfOtherVariables(t *testing.T) {
	events := []Event{sampleEvent()}
	head := ledger{
		Sealed: 2, Events: events, Taken: map[string]tally{"i1": {Events: 3, Ran: time.Minute}},
		Settled: months{"2025-12": {VCPUSeconds: 1.5, GiBSeconds: 2.5}}, Open: months{"2026-01": {VCPUSeconds: 3.5, GiBSeconds: 4.5}},
		Running: 6, AsOf: golden.Time(1), Stored: Stored{Bytes: 1 << 40, At: golden.Time(2)},
	}
	sealed := segment{Number: 1, Events: events}
	golden.Complete(t, golden.Files{
		"ledger.json":  head,
		"segment.json": sealed,
		"journal.json": journal{journalPlace: journalPlace{Epoch: "epoch", Count: 2}, Changes: []recordChange{{ID: "i1", Index: 3}}},
		"request.json": request{Fingerprint: "fingerprint", SandboxID: "i1", Beat: "beat"},
		"limits.json":  Limits{Sandboxes: new(int64(1)), MemoryMiB: new(int64(2)), StoredBytes: new(int64(3)), RequestsPerSecond: new(int64(0))},
		"chore.json":   chore{Nonce: "nonce"},
		"drain.json":   Holdup{Sandboxes: 2, Code: fault.Unavailable, Problem: "the store is down"},
		"fence.json":   raisedFence{},
		"key.json": Key{
			ID: "key", Name: "ci", CreatedAt: golden.Time(1), ExpiresAt: golden.Time(2),
			Rights: Rights{Role: User, Pools: []string{"pool"}, Secrets: []string{"token"}, Own: true},
		},
		"roles.json":  []Role{Viewer, User, Admin},
		"causes.json": []Cause{Drained, Stopped, Died, Rebooted},
		"event-types.json": []EventType{
			EventCreated, EventPaused, EventResumed, EventRewound, EventMoved, EventRecovered, EventRebooted, EventLost, EventFound, EventEnded,
		},
	})
	golden.Written(t, golden.Files{
		// A key without a list may use all, and one with an empty list none.
		"keys-bare.json":   []Key{{ID: "all"}, {ID: "none", Rights: Rights{Pools: []string{}, Secrets: []string{}}}},
		"limits-none.json": Limits{},
	})

	events[0].Code = ""
	golden.Opens(t, golden.Files{"28a3192/ledger.json": head, "28a3192/segment.json": sealed})
}

// catalogOver returns a catalog whose Nomad is answer.
func catalogOver(t *testing.T, answer http.HandlerFunc) *Catalog {
	mock := httptest.NewServer(answer)
	t.Cleanup(mock.Close)
	return New(must(nomad.NewClient(&nomad.Config{Address: mock.URL}))(t), nil, nil, slog.New(slog.DiscardHandler))
}

func TestFormatOfPathsAndItems(t *testing.T) {
	paths := map[string]string{
		"key": keysPrefix + namesOf("e2b_key")[0], "restricted key": keysPrefix + namesOf("e2b_key")[1],
		"segment 513": segmentAt("acme", 513).path, "drain": drainsPrefix + "node", "build's start": startsPrefix + "build",
	}
	written := map[string]nomad.VariableItems{}
	c := catalogOver(t, func(w http.ResponseWriter, r *http.Request) {
		v := nomad.Variable{Items: nomad.VariableItems{"version": "1", "value": string(golden.Read(t, "installation.json"))}}
		if r.Method == http.MethodGet {
			paths["installation"] = strings.TrimPrefix(r.URL.Path, "/v1/var/")
		} else if v.Items = nil; json.NewDecoder(r.Body).Decode(&v) == nil {
			written[v.Path] = v.Items
		}
		v.ModifyIndex = 1
		_ = json.NewEncoder(w).Encode(v)
	})
	for name, at := range map[string]place{
		"record": c.records.place("acme", "i1"), "journal": c.records.journals.place("acme", journalName),
		"limits": c.limits.place("acme", "acme"), "request": c.requests.place("acme", "digest"),
		"ledger": c.ledgers.place("acme", ledgerName), "fence": c.fences.place("acme", "node"),
	} {
		paths[name] = at.path
	}
	id, err := (&Installation{Nomad: c.nomad, Namespace: "yurt"}).ID(t.Context())
	golden.Equal(t, id, err, "0123456789abcdef")
	must(c.chores.save(t.Context(), row[chore]{tenant: "acme", name: collectChore, value: &chore{Nonce: "nonce"}}))(t)
	check(t, (&keeperLock{nomad: c.nomad, namespace: "yurt"}).acquire(t.Context()))
	golden.Complete(t, golden.Files{"paths.json": paths, "items.json": written})
}

// If the same job got another revision, replicas of two releases would replace each other's slots.
func TestFormatOfASlotsMeta(t *testing.T) {
	var dispatched nomad.JobDispatchRequest
	c := catalogOver(t, func(w http.ResponseWriter, r *http.Request) {
		_ = json.NewDecoder(r.Body).Decode(&dispatched)
		_, _ = w.Write([]byte("{}"))
	})
	p := readPool(golden.From[*nomad.Job](t, ".", "pool-job.json"))
	if p.problem != "" || p.warm != 2 || p.retention == nil || *p.retention != 48*time.Hour || p.shape != (Shape{Template: "app", VCPUs: 2, MemoryMiB: 512, DiskMiB: 2048}) {
		t.Errorf("the pool is %+v", p)
	}
	p.build = "build"
	_, _, err := c.makeSlot(t.Context(), p, coldPrefix)
	check(t, err)
	golden.Complete(t, golden.Files{
		"slot-meta.json":     dispatched.Meta,
		"slot-prefixes.json": []string{coldPrefix, customPrefix, slotPrefix, primerPrefix, reservedPrefix},
	})
}
