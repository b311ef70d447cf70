package sandbox

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	mathrand "math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/yurt-sandbox/yurt/internal/egress"
	"github.com/yurt-sandbox/yurt/internal/egress/credential"
	"github.com/yurt-sandbox/yurt/internal/node"
	"github.com/yurt-sandbox/yurt/internal/template"
	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/vault"
)

// Each VMM runs as a user of its own, from a range that no account or user namespace is given by default.
const (
	// TemplateUID runs the VMs that templates are made in.
	TemplateUID = 1_900_000_000
	uidRange    = 1 << 24
)

// HostConfig is what a node's sandboxes share.
type HostConfig struct {
	DataDir   string
	VMM       vmm.VMM
	VMMName   string
	Templates *template.Store
	Gateways  *egress.Node
	// Vault is nil on a node that injects no credentials.
	Vault *vault.Node
	Log   *slog.Logger
}

// Host holds all the sandboxes of a node. It is the node.Node that the API calls.
type Host struct {
	dataDir   string
	vmm       vmm.VMM
	vmmName   string
	templates *template.Store
	gateways  *egress.Node
	vault     *vault.Node
	brokers   *credential.Brokers
	log       *slog.Logger

	mu        sync.Mutex
	sandboxes map[string]*Sandbox // by id; an ended one stays for as long as its allocation
	// slots are the unclaimed ones, oldest first.
	slots        []*Sandbox
	slotsChanged chan struct{}
}

var _ node.Node = (*Host)(nil)

// OpenHost takes back the sandboxes that an earlier process left under the data directory.
// The caller makes sure that no other process has it open. ctx ends only the host's housekeeping.
func OpenHost(ctx context.Context, config HostConfig) (*Host, error) {
	h := &Host{
		dataDir: config.DataDir, vmm: config.VMM, vmmName: config.VMMName, templates: config.Templates,
		gateways: config.Gateways, vault: config.Vault, log: config.Log,
		sandboxes: map[string]*Sandbox{}, slotsChanged: make(chan struct{}),
	}
	if h.vault != nil {
		h.brokers = credential.NewBrokers(h.vault)
	}
	if err := errors.Join(os.MkdirAll(sandboxesDir(h.dataDir), 0o700), os.MkdirAll(h.auditDir(), 0o700)); err != nil {
		return nil, err
	}
	if err := h.recoverAll(); err != nil {
		return nil, err
	}
	go h.sweepEvery(ctx, sweepInterval)
	return h, nil
}

func sandboxesDir(dataDir string) string { return filepath.Join(dataDir, "sandboxes") }

// Start begins a task's sandbox, whose Ready tells how that went. If an earlier start of the same
// task was interrupted, or its outcome was never collected, Start returns that sandbox instead.
func (h *Host) Start(spec Spec, work Workload, announce Announcer) (*Sandbox, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	uid, taken := 0, map[int]bool{0: true}
	for _, s := range h.sandboxes {
		r := s.current()
		if s.belongsTo(spec.AllocID, spec.Task) && !r.Collected {
			s.AnnounceTo(announce)
			return s, nil
		}
		if spec.Pool != "" && s.spec.Tenant == spec.Tenant && s.spec.JobID == spec.JobID && !r.StartedAt.IsZero() {
			return nil, fmt.Errorf("this slot has already been sandbox %s, and a sandbox is never started again; create a new one", s.id)
		}
		taken[r.UID] = true
	}
	for taken[uid] {
		uid = TemplateUID + 1 + mathrand.IntN(uidRange)
	}

	s := h.newSandbox(record{
		Version: recordVersion, ID: newID(), Spec: spec, VMM: h.vmmName, UID: uid, State: node.Preparing, Egress: spec.Egress,
	})
	s.announce = announce
	if err := errors.Join(os.Mkdir(s.dir, 0o700), s.record.save(s.dir)); err != nil {
		return nil, errors.Join(err, os.RemoveAll(s.dir))
	}
	h.add(s)
	go s.live(s.startSteps(work))
	return s, nil
}

// Find returns a task's latest sandbox, ended or not, or nil.
func (h *Host) Find(allocID, task string) *Sandbox {
	if s := h.find(func(s *Sandbox) bool { return s.belongsTo(allocID, task) && !s.current().Collected }); s != nil {
		return s
	}
	return h.find(func(s *Sandbox) bool { return s.belongsTo(allocID, task) })
}

func (h *Host) find(match func(*Sandbox) bool) *Sandbox {
	for _, s := range h.all() {
		if match(s) {
			return s
		}
	}
	return nil
}

func (h *Host) all() []*Sandbox {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Collect(maps.Values(h.sandboxes))
}

func (s *Sandbox) belongsTo(allocID, task string) bool {
	return s.spec.AllocID == allocID && s.spec.Task == task
}

func (h *Host) newSandbox(r record) *Sandbox {
	s := &Sandbox{
		host: h, dir: filepath.Join(sandboxesDir(h.dataDir), r.ID), id: r.ID, spec: r.Spec, record: r,
		log:   h.log.With("sandbox", r.ID, "alloc", r.Spec.AllocID),
		ready: make(chan struct{}), done: make(chan struct{}), claimed: make(chan struct{}),
	}
	s.life, s.endLife = context.WithCancel(context.Background())
	if r.Spec.IdentityFile != "" && h.brokers != nil {
		s.broker = h.brokers.Open(credential.Config{Tenant: r.Spec.Tenant, JWTFile: r.Spec.IdentityFile, StateDir: s.dir, Logger: s.log})
	}
	if r.Spec.Pool == "" || r.State == node.Running {
		close(s.claimed)
	}
	return s
}

// add makes a sandbox known. The caller holds mu.
func (h *Host) add(s *Sandbox) {
	h.sandboxes[s.id] = s
	if s.spec.Pool != "" {
		h.slots = append(h.slots, s)
		h.refreshSlots()
	}
}

// newID has the shape of E2B's ids, which their SDKs put into host names.
func newID() string { return "i" + strings.ToLower(rand.Text()[:20]) }
