package nodeapi

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/golden"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

// The API and a node's plugin may be of different releases.
func TestFormats(t *testing.T) {
	egress, request := golden.From[policy.Policy](t, "../egress/policy", "policy.json"), golden.From[policy.Request](t, "../egress/policy", "request.json")
	settings := golden.From[guest.Settings](t, "../guest", "settings.json")
	life := spec.Lifecycle{SnapshotEvery: time.Minute, PauseAtTimeout: true, PauseAfterIdle: 2 * time.Minute, WakeOnRequest: true, PauseDiskOnly: true}
	claimed := Claimed{
		Sandbox: Sandbox{
			ID: "i1", Tenant: "acme", State: Running, Pool: "pool", Revision: "revision", JobID: "job", AllocID: "alloc", Task: "vm",
			Template: "app", Build: "build", VMM: "firecracker", VCPUs: 2, MemoryMB: 512, DiskMB: 4096,
			StartedAt: golden.Time(1), Deadline: golden.Time(2), Egress: egress, Generation: 3, Lifecycle: life,
			RecoverAfter: 3 * time.Minute, Head: "head", Stopped: golden.Time(3), Still: true, Booting: true, Unsavable: true, DataKey: "data-key",
		},
		Waited: true, Outbound: golden.From[Outbound](t, "../egress/audit", "outbound.json"),
	}
	claim := Claim{
		Tenant: "acme", Pool: "pool", Revision: "revision", Options: spec.Options{Timeout: time.Hour, Env: map[string]string{"NAME": "value"}, Lifecycle: spec.LifecycleRequest{SnapshotEvery: new(time.Minute), PauseAtTimeout: new(true), PauseAfterIdle: new(time.Duration(0)), WakeOnRequest: new(false), PauseDiskOnly: new(true)}},
		Egress: request, Secrets: []string{"token"}, WarmOnly: true, Patience: time.Second,
		From: &Origin{Snapshot: "snapshot", Sandbox: "i1", Generation: 3, Left: "left", Egress: &egress, Afresh: true, Still: true, Disk: true},
	}
	change := EgressChange{ID: "i1", Egress: request, Amend: true, Secrets: []string{"token"}}
	event := Event{Time: golden.Time(1), Level: "info", Message: "started", FromGuest: true}
	golden.Complete(t, golden.Files{
		"claim.json":         claim,
		"claimed.json":       claimed,
		"lifecycle.json":     life,
		"egress-change.json": change,
		"event.json":         event,
		"states.json":        []lifecycle.VMState{Preparing, Warm, Claiming, Running, Pausing},
		"timeout.json":       Timeout{ID: "i1", Timeout: time.Hour, OnlyLater: true},
		"log-query.json":     LogQuery{Tenant: "acme", ID: "i1"},
		"explain.json":       Explain{ID: "i1", Method: "GET", URL: "https://api.example.com/"},
		"bar.json":           CancelStart{Tenant: "acme", ID: "i1", Generation: 3},
		"snapshot.json":      SnapshotRequest{ID: "i1", Kind: snapshot.Manual, Kept: true, Owner: "key", DiskOnly: true},
		"pause.json":         PauseRequest{ID: "i1", Kind: snapshot.Undo, DiskOnly: true},
		"readable.json":      Readable{Tenant: "acme", Snapshot: "snapshot"},
		"safe-key.json":      SafeKeyRequest{Tenant: "acme", DataKey: "data-key"},
		"import.json":        Import{ID: "i1", Reference: "registry.example.com/app:1", Secret: "login"},
		"publish.json":       Publish{ID: "i1", Build: "build", Settings: settings, Egress: egress, Shared: true},
		"built.json":         Built{Build: "build", Settings: settings, Digest: "digest", Manifest: "manifest", Stored: 5},
		"refusal.json":       fault.Error{Code: fault.Conflict, Message: "a message", Limit: "sandboxes"},
		"sample.json": Sample{
			Time: golden.Time(1), CPUs: 2, CPUPercent: 12.5, MemoryUsed: 3, MemoryCache: 4, MemoryTotal: 5, DiskUsed: 6, DiskTotal: 7, HostMemory: 8,
		},
	})

	claimed.Booting, claimed.Unsavable, claimed.Outbound = false, false, golden.From[Outbound](t, "../egress/audit", "28a3192/outbound.json")
	change.Amend, event.FromGuest, settings.Systemd = false, false, false
	life.PauseDiskOnly, claimed.Lifecycle.PauseDiskOnly, claim.Lifecycle.PauseDiskOnly = false, false, nil
	golden.Opens(t, golden.Files{
		"28a3192/claim.json": claim, "28a3192/lifecycle.json": life, "28a3192/pause.json": PauseRequest{ID: "i1", Kind: snapshot.Undo},
		"28a3192/snapshot.json": SnapshotRequest{ID: "i1", Kind: snapshot.Manual, Kept: true, Owner: "key"},
	})
	golden.Opens(t, golden.Files{"28a3192/publish.json": Publish{ID: "i1", Build: "build", Settings: settings, Shared: true}})
	golden.Opens(t, golden.Files{"28a3192/built.json": Built{Build: "build", Settings: settings, Digest: "digest", Stored: 5}})
	golden.Opens(t, golden.Files{"28a3192/claimed.json": claimed, "28a3192/egress-change.json": change, "28a3192/event.json": event})
}

func TestFormatOfRoutes(t *testing.T) {
	mux := routes(new(Client), nil).(*http.ServeMux)
	for _, path := range golden.From[[]string](t, ".", "routes.json") {
		if _, pattern := mux.Handler(httptest.NewRequest(http.MethodPost, path, nil)); pattern == "" {
			t.Errorf("the node no longer serves %s", path)
		}
	}
}
