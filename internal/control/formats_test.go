package control

import (
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/build"
	"github.com/yurt-sandbox/yurt/internal/control/chores"
	"github.com/yurt-sandbox/yurt/internal/control/drain"
	"github.com/yurt-sandbox/yurt/internal/control/events"
	"github.com/yurt-sandbox/yurt/internal/control/idempotency"
	"github.com/yurt-sandbox/yurt/internal/control/installation"
	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/control/quota"
	"github.com/yurt-sandbox/yurt/internal/control/records"
	"github.com/yurt-sandbox/yurt/internal/control/recovery"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/golden"
)

func TestFormatsOfVariables(t *testing.T) {
	golden.Complete(t, golden.Files{
		"request.json": idempotency.Request{Fingerprint: "fingerprint", SandboxID: "i1", Beat: "beat"},
		"limits.json":  quota.Limits{Sandboxes: new(int64(1)), MemoryMiB: new(int64(2)), StoredBytes: new(int64(3)), RequestsPerSecond: new(int64(0))},
		"chore.json":   chores.Chore{Nonce: "nonce"},
		"drain.json":   drain.Blocker{Sandboxes: 2, Code: fault.Unavailable, Problem: "the store is down"},
		"fence.json":   recovery.Fence{},
		"key.json": auth.Key{
			ID: "key", Name: "ci", CreatedAt: golden.Time(1), ExpiresAt: golden.Time(2),
			Rights: auth.Rights{Role: auth.User, Pools: []string{"pool"}, Secrets: []string{"token"}, Own: true},
		},
		"roles.json": []auth.Role{auth.Viewer, auth.User, auth.Admin},
	})
	golden.Written(t, golden.Files{
		// A key without a list may use all, and one with an empty list none.
		"keys-bare.json":   []auth.Key{{ID: "all"}, {ID: "none", Rights: auth.Rights{Pools: []string{}, Secrets: []string{}}}},
		"limits-none.json": quota.Limits{},
	})
}

func TestFormatOfPathsAndItems(t *testing.T) {
	paths := map[string]string{
		"key": auth.KeysPrefix + auth.NamesOf("e2b_key")[0], "restricted key": auth.KeysPrefix + auth.NamesOf("e2b_key")[1],
		"segment 513": events.SegmentAt("acme", 513).Name, "drain": drain.BlockersPrefix + "node", "build's start": build.StartsPrefix + "build",
	}
	written := map[string]nomad.VariableItems{}
	mock := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		v := nomad.Variable{Items: nomad.VariableItems{"version": "1", "value": string(golden.Read(t, "installation.json"))}}
		if r.Method == http.MethodGet {
			paths["installation"] = strings.TrimPrefix(r.URL.Path, "/v1/var/")
		} else if v.Items = nil; json.NewDecoder(r.Body).Decode(&v) == nil {
			written[v.Path] = v.Items
		}
		v.ModifyIndex = 1
		_ = json.NewEncoder(w).Encode(v)
	}))
	defer mock.Close()
	c := New(Config{Nomad: must(nomad.NewClient(&nomad.Config{Address: mock.URL}))(t), Log: slog.New(slog.DiscardHandler)})
	for name, at := range map[string]nomadvar.Path{
		"record": c.Records.Path("acme", "i1"), "journal": c.Records.Journals.Path("acme", records.JournalName),
		"limits": c.Quotas.Table.Path("acme", "acme"), "request": c.Idempotency.Table.Path("acme", "digest"),
		"ledger": c.Ledgers.Table.Path("acme", events.LedgerName), "fence": newKeeper(c, nil).Recovery.Fences.Path("acme", "node"),
	} {
		paths[name] = at.Name
	}
	id, err := (&installation.Installation{Nomad: c.Nomad, Namespace: "yurt"}).ID(t.Context())
	golden.Equal(t, id, err, "0123456789abcdef")
	must(c.Chores.Table.Save(t.Context(), nomadvar.Row[chores.Chore]{Tenant: "acme", Name: chores.Name, Value: &chores.Chore{Nonce: "nonce"}}))(t)
	check(t, nomadvar.NewLock(c.Nomad, c.Log, "yurt").Acquire(t.Context()))
	golden.Complete(t, golden.Files{"paths.json": paths, "items.json": written})
}
