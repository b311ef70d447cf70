package node

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/egress/gatewayd"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/golden"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/node/host"
	"github.com/yurt-sandbox/yurt/internal/node/sandbox"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/vmm"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// stubHost has no VMs and no mounts.
type stubHost struct {
	host.Host
	vmm.VMM
}

func (stubHost) VMs(string) ([]vmm.Spec, error)        { return nil, nil }
func (stubHost) Unmount(string) (int, error)           { return 0, nil }
func (stubHost) RemoveNetwork(string) error            { return nil }
func (stubHost) Cleanup(vmm.Spec) error                { return nil }
func (stubHost) Gateway(gatewayd.Sandbox) host.Gateway { return stubGateway{} }

type stubGateway struct{ host.Gateway }

func (stubGateway) Release(context.Context) error { return nil }

const known, unknown = "iaaaaaaaaaaaaaaaaaaaa", "ibbbbbbbbbbbbbbbbbbbb"

// newHousekeeper has one sandbox, which has ended.
func newHousekeeper(t *testing.T) *housekeeper {
	h := &housekeeper{table: &table{latest: map[string]*sandbox.Sandbox{}}, shared: &sandbox.Shared{Config: sandbox.Config{
		DataDir: t.TempDir(), Host: stubHost{}, Log: slog.New(slog.DiscardHandler),
		VMM: vmm.NewReleases(vmm.Kind{Open: func(string) vmm.VMM { return stubHost{} }}, "", ""),
	}}}
	r := sandbox.Record{ID: known, VM: known, Spec: sandbox.Spec{Tenant: "acme"}}
	r.Status.Apply(lifecycle.EndVM)
	h.table.add(sandbox.Recover(h.shared, r))
	return h
}

func TestSweepBoundsTheLogsOfEndedSandboxes(t *testing.T) {
	h := newHousekeeper(t)
	check(t, os.Mkdir(h.shared.AuditDir(), 0o700))
	logs := []struct {
		id   string
		size int
		age  time.Duration
		kept bool
	}{
		{known, 500, 2 * audit.Retention, true},
		{"empty", 0, 0, false},
		{"newest", 60, time.Minute, true},
		{"fits", 40, time.Hour, true},
		{"beyond", 1, 2 * time.Hour, false},
	}
	for _, log := range logs {
		path := h.shared.AuditPath("acme", log.id)
		check(t, errors.Join(os.WriteFile(path, make([]byte, log.size), 0o600), os.Chtimes(path, time.Time{}, time.Now().Add(-log.age))))
	}
	h.sweepAuditLogs(100)
	for _, log := range logs {
		if exists(h.shared.AuditPath("acme", log.id)) != log.kept {
			t.Errorf("%+v: the opposite happened", log)
		}
	}
}

func TestSweepRemovesOnlyTheDirectoriesOfUnknownSandboxes(t *testing.T) {
	h := newHousekeeper(t)
	stays := map[string]bool{known: true, unknown: false, "lost+found": true}
	for name := range stays {
		check(t, os.MkdirAll(filepath.Join(sandbox.Root(h.shared.DataDir), name), 0o700))
	}
	check(t, h.sweepOrphans())
	for name, want := range stays {
		if exists(filepath.Join(sandbox.Root(h.shared.DataDir), name)) != want {
			t.Errorf("%s is there: %t", name, !want)
		}
	}
}

func TestACancelledStartOutlivesThePlugin(t *testing.T) {
	h := newHousekeeper(t)
	n, load := &Node{h.shared, h.table}, func() {
		var err error
		h.table.cancelled, err = loadCancelled(h.shared.DataDir)
		check(t, err)
	}
	load()
	check(t, n.CancelStart(t.Context(), nodeapi.CancelStart{Tenant: "acme", ID: unknown, Generation: 2}))
	check(t, n.CancelStart(t.Context(), nodeapi.CancelStart{Tenant: "acme", ID: unknown, Generation: 1}))
	check(t, n.CancelStart(t.Context(), nodeapi.CancelStart{Tenant: "other", ID: unknown, Generation: 9}))
	load()
	late := &sandbox.Resume{Record: sandbox.Record{ID: unknown, Generation: 2, Spec: sandbox.Spec{Tenant: "acme"}}}
	if _, err := h.table.succeed(t.Context(), late); fault.CodeOf(err) != fault.Conflict || h.table.cancelled.covers("acme", unknown, 3) {
		t.Errorf("the cancelled start gave %v, or the next one is cancelled too", err)
	}
}

func TestFormatOfCancelledStarts(t *testing.T) {
	want := cancelledStarts{Version: cancelledVersion, Starts: map[string]cancelledStart{"acme/i1": {Generation: 3, At: golden.Time(1)}}}
	golden.Complete(t, golden.Files{"barred.json": want})
	got, err := loadCancelled(golden.Dir(t, "barred.json", "barred.json"))
	golden.Equal(t, got, err, want)
}
