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
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/yurt-sandbox/yurt/internal/egress/gatewayd"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/template"
	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/reserve"
	"github.com/yurt-sandbox/yurt/internal/vmm/volume"
	"github.com/yurt-sandbox/yurt/internal/wait"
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
	VMM       *vmm.Releases
	VMMName   string
	Templates *template.Store
	Gateways  *gatewayd.Supervisor
	// Vault is nil on a node that injects no credentials.
	Vault *vault.Node
	// Key gives an allocation's access to its tenant's key. It is nil on a node that takes no snapshots.
	Key         func(tenant, jwtFile string) TenantKey
	Store       *snapshot.Store
	Locate      LocateBuild
	ResolveName ResolveName
	// Witness gives the means to renew the lease of a sandbox whose Spec has RecoverAfter.
	Witness func(Spec) Witness
	// StoreDir is where Store is, if that is a directory.
	StoreDir reserve.StoreDir
	DiskRate vmm.DiskRate
	// CacheBytes limits the node's copies of snapshots.
	CacheBytes int64
	// TenantQuota limits each tenant's disks and booted snapshots, in bytes. 0 is a share of DataDir's file system.
	TenantQuota int64
	Log         *slog.Logger
}

// Host holds all the sandboxes of a node. It is the nodeapi.Node that the API calls.
type Host struct {
	dataDir     string
	vmm         vmm.VMM
	releases    *vmm.Releases
	reviving    atomic.Int32 // claims that start from a snapshot
	vmmName     string
	diskRate    vmm.DiskRate
	templates   *template.Store
	gateways    *gatewayd.Supervisor
	vault       *vault.Node
	key         func(tenant, jwtFile string) TenantKey
	witness     func(Spec) Witness
	store       *snapshot.Store
	locate      LocateBuild
	resolveName ResolveName
	cache       *snapshot.Cache
	log         *slog.Logger

	tenants    sync.Map // name to *tenant
	unreleased sync.Map // each *snapshot.Lineage that could not be closed, to the time of the first try
	disks      *disks
	space      *space

	mu        sync.Mutex
	sandboxes map[string]*Sandbox // by VM; an ended one stays for as long as its allocation
	latest    map[string]*Sandbox // by id, the last to have it
	// slots are the unclaimed ones, oldest first.
	slots        []*Sandbox
	slotsChanged chan struct{}
	bars         bars
}

var _ nodeapi.Node = (*Host)(nil)

// OpenHost takes back the sandboxes that an earlier process left under the data directory.
// The caller makes sure that no other process has it open. ctx ends only the host's housekeeping.
func OpenHost(ctx context.Context, config HostConfig) (*Host, error) {
	h := &Host{
		dataDir: config.DataDir, vmm: config.VMM, releases: config.VMM, vmmName: config.VMMName, templates: config.Templates,
		gateways: config.Gateways, vault: config.Vault, witness: config.Witness, log: config.Log, diskRate: config.DiskRate,
		disks: &disks{dir: filepath.Join(config.DataDir, "disks")}, locate: config.Locate, resolveName: config.ResolveName,
		key: config.Key, store: config.Store, cache: snapshot.OpenCache(filepath.Join(config.DataDir, "cache"), config.CacheBytes),
		sandboxes: map[string]*Sandbox{}, latest: map[string]*Sandbox{}, slotsChanged: make(chan struct{}),
	}
	if err := errors.Join(os.MkdirAll(sandboxesDir(h.dataDir), 0o700), os.MkdirAll(h.auditDir(), 0o700)); err != nil {
		return nil, err
	}
	if err := volume.Ensure(sandboxesDir(h.dataDir)); err != nil {
		h.log.Warn("snapshots will copy each disk while its VM is frozen", "error", err)
	}
	err := h.limitTenants(config.TenantQuota)
	if err != nil {
		return nil, err
	}
	if h.bars, err = loadBars(h.dataDir); err != nil {
		return nil, err
	}
	stopGuarding, err := h.guardSpace(ctx, config.StoreDir)
	if err != nil {
		return nil, err
	}
	if err := h.recoverAll(); err != nil {
		stopGuarding()
		return nil, err
	}
	if err := h.gateways.Recovered(); err != nil {
		h.log.Error("cannot look for gateways that serve no sandbox", "error", err)
	}
	h.keepHouse(ctx)
	h.finishEvictions()
	go h.watchKeys(ctx)
	go wait.Every(ctx, scrubInterval, func() { h.scrub(ctx) })
	go wait.Every(ctx, releaseAgainEvery, func() { h.releaseHoldsAgain(ctx) })
	return h, nil
}

func sandboxesDir(dataDir string) string { return filepath.Join(dataDir, "sandboxes") }

// Start begins a task's sandbox, whose Ready tells how that went. If an earlier start of the same
// task was interrupted, or its outcome was never collected, Start returns that sandbox instead.
func (h *Host) Start(spec Spec, work Workload, announce Announcer) (*Sandbox, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, s := range h.sandboxes {
		r := s.current()
		if s.belongsTo(spec.AllocID, spec.Task) && !r.Collected {
			s.AnnounceTo(announce)
			return s, nil
		}
		if spec.Pool != "" && s.spec.Tenant == spec.Tenant && s.spec.JobID == spec.JobID && !r.StartedAt.IsZero() {
			return nil, fmt.Errorf("this slot has already been sandbox %s, and a sandbox is never started again; create a new one", s.id)
		}
	}

	id := newID()
	s := h.newSandbox(record{
		Version: recordVersion, ID: id, VM: id, MadeAt: time.Now(), Spec: spec, VMM: h.vmmName, UID: h.freeUID(),
		State: nodeapi.Preparing, Egress: spec.Egress, Lifecycle: spec.Lifecycle, GuestMiB: GuestMiB(spec.MemoryMB),
	})
	if s.timeline == nil && (!spec.Lifecycle.IsZero() || spec.FromSnapshot != "" || spec.RecoverAfter > 0) {
		return nil, errNoIdentity
	}
	if err := h.space.admit(0); err != nil {
		return nil, err
	}
	s.announce = announce
	if err := s.makeDir(); err != nil {
		return nil, err
	}
	h.add(s)
	go s.live(s.startSteps(work))
	return s, nil
}

// freeUID returns one that no sandbox has. The caller holds mu.
func (h *Host) freeUID() (uid int) {
	taken := map[int]bool{0: true}
	for _, s := range h.sandboxes {
		taken[s.current().UID] = true
	}
	for taken[uid] {
		uid = TemplateUID + 1 + mathrand.IntN(uidRange)
	}
	return uid
}

func (s *Sandbox) makeDir() error {
	if err := errors.Join(os.Mkdir(s.dir, 0o700), s.record.save(s.dir)); err != nil {
		return errors.Join(err, os.RemoveAll(s.dir))
	}
	return nil
}

// Find returns a task's latest sandbox, ended or not, or nil.
func (h *Host) Find(allocID, task string) *Sandbox {
	if s := h.find(func(s *Sandbox) bool { return s.belongsTo(allocID, task) && !s.current().Collected }); s != nil {
		return s
	}
	return h.find(func(s *Sandbox) bool { return s.belongsTo(allocID, task) && !s.current().Succeeded })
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
		host: h, dir: filepath.Join(sandboxesDir(h.dataDir), r.VM), id: r.ID, vm: r.VM, spec: r.Spec, record: r,
		log:   h.log.With("sandbox", r.ID, "alloc", r.Spec.AllocID),
		ready: make(chan struct{}), closed: make(chan struct{}), done: make(chan struct{}), claimed: make(chan struct{}),
	}
	s.life, s.endLife = context.WithCancel(context.Background())
	s.openTunnels()
	s.revoked.Store(r.Revoked)
	if r.Spec.KeyIdentityFile != "" && h.key != nil {
		s.timeline = &timeline{tenant: h.tenant(r.Spec.Tenant), key: h.key(r.Spec.Tenant, r.Spec.KeyIdentityFile), turn: semaphore.NewWeighted(1)}
	}
	s.gateway = s.newGateway()
	if r.Spec.RecoverAfter > 0 && h.witness != nil {
		s.witness = h.witness(r.Spec)
	}
	if r.needsLease() && !unclaimed(r.State) {
		s.lease.restore(time.Time{}) // lapsed, until a claim grants it or the record confirms it
	}
	if r.Spec.Pool == "" || r.State == nodeapi.Running {
		close(s.claimed)
	}
	return s
}

// add makes a sandbox known. The caller holds mu.
func (h *Host) add(s *Sandbox) {
	h.sandboxes[s.vm] = s
	if other := h.latest[s.id]; other == nil || other.current().MadeAt.Before(s.current().MadeAt) || other.Ended() && s.current().State != ended {
		h.latest[s.id] = s
	}
	if s.spec.Pool != "" {
		h.slots = append(h.slots, s)
		h.refreshSlots()
	}
}

// newID has the shape of E2B's ids, which their SDKs put into host names.
func newID() string { return "i" + strings.ToLower(rand.Text()[:20]) }
