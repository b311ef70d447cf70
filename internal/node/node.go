// Package node is the node's side of yurt: all the sandboxes of one Nomad client, and the housekeeping round them.
// The driver gives it tasks, and the API calls it through package nodeapi. It knows nothing of Nomad's protocols.
//
//	sandbox                     one VM's life
//	host                        the Linux machine: namespaces, cgroups, gateways
//	lease, keys, space          what may freeze a VM: a lapsed lease, a revoked key, a full disk
//	disks, builds, holds        templates' disks on the node, and in the store
//	console, sampler            what a guest says of itself
//	logfifo, localdir           a plain job's logs and local/
package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/yurt-sandbox/yurt/internal/node/disks"
	"github.com/yurt-sandbox/yurt/internal/node/holds"
	"github.com/yurt-sandbox/yurt/internal/node/keys"
	"github.com/yurt-sandbox/yurt/internal/node/sandbox"
	"github.com/yurt-sandbox/yurt/internal/node/space"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

// preparedFile is in the data directory, so a node that loses its templates is new again.
const preparedFile = "prepared"

// Node holds all the sandboxes of one Nomad client.
type Node struct {
	shared *sandbox.Shared
	table  *table
}

var _ nodeapi.Node = (*Node)(nil)

// Open takes back the sandboxes that an earlier process left under the data directory.
// The caller makes sure that no other process has it open. ctx ends only the housekeeping.
func Open(ctx context.Context, config sandbox.Config) (_ *Node, err error) {
	root := sandbox.Root(config.DataDir)
	if err := errors.Join(os.MkdirAll(root, 0o700), os.MkdirAll(config.AuditDir(), 0o700)); err != nil {
		return nil, err
	}
	t := &table{latest: map[string]*sandbox.Sandbox{}}
	shared := &sandbox.Shared{
		Config: config, Cache: snapshot.OpenCache(filepath.Join(config.DataDir, "cache"), config.CacheBytes),
		Holds: &holds.Releaser{Log: config.Log}, FreeUID: t.lockedFreeUID,
	}
	house, evictor := &housekeeper{shared, t}, &evictor{shared, t}
	shared.Tenants = &keys.Tenants{Store: config.Store, Dir: filepath.Join(config.DataDir, "public-keys"), Log: config.Log, Revoked: evictor.evict}
	if shared.Disks, err = disks.Open(filepath.Join(config.DataDir, "disks"), config.Templates, config.TenantQuota, t.filesUsedBy); err != nil {
		return nil, err
	}
	if t.cancelled, err = loadCancelled(config.DataDir); err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(ctx)
	defer func() {
		if err != nil {
			stop()
		}
	}()
	if shared.Space, err = config.Host.GuardDisk(ctx, root); err != nil {
		return nil, err
	}
	go shared.Space.Run(ctx, func(bytes int64) { shared.Cache.Shed(bytes) }, func() {
		for _, s := range t.all() {
			s.DiskWait.Check()
		}
	})
	if err := house.recoverAll(); err != nil {
		return nil, err
	}
	house.start(ctx)
	evictor.resume()
	renewal := &renewal{table: t}
	go wait.Every(ctx, sweepInterval, func() { renewal.round(ctx) })
	go shared.Tenants.Watch(ctx)
	go shared.Holds.Run(ctx)
	return &Node{shared, t}, nil
}

// Start begins a task's sandbox, whose Ready tells how that went. If an earlier start of the same
// task was interrupted, or its outcome was never collected, Start returns that sandbox instead.
func (n *Node) Start(spec sandbox.Spec, work sandbox.Workload, announce sandbox.Announcer) (*sandbox.Sandbox, error) {
	n.table.mu.Lock()
	defer n.table.mu.Unlock()
	for _, s := range n.table.sandboxes {
		if belongsTo(s, spec.AllocID, spec.Task) && !s.Record().Collected {
			s.AnnounceTo(announce)
			return s, nil
		}
	}
	for _, s := range n.table.sandboxes {
		if spec.Pool != "" && s.Spec().Tenant == spec.Tenant && s.Spec().JobID == spec.JobID && !s.Record().StartedAt.IsZero() {
			return nil, fmt.Errorf("this slot has already been sandbox %s, and a sandbox is never started again; create a new one", s.ID())
		}
	}
	s, err := sandbox.Start(n.shared, spec, work, n.table.freeUID(), announce)
	if err == nil {
		n.table.add(s)
	}
	return s, err
}

// Find returns a task's latest sandbox, ended or not, or nil.
func (n *Node) Find(allocID, task string) *sandbox.Sandbox {
	return cmp.Or(
		n.table.find(func(s *sandbox.Sandbox) bool { return belongsTo(s, allocID, task) && !s.Record().Collected }),
		n.table.find(func(s *sandbox.Sandbox) bool { return belongsTo(s, allocID, task) && !s.Record().Succeeded }),
	)
}

func belongsTo(s *sandbox.Sandbox, allocID, task string) bool {
	return s.Spec().AllocID == allocID && s.Spec().Task == task
}

// Disown ends a task's sandbox that Nomad has lost track of, unless it can be paused.
func (n *Node) Disown(allocID, task, reason string) {
	disown(n.shared.Log, n.Find(allocID, task), reason)
}

// Preparing reports whether the leader has yet to say that this node has the pools' templates.
func (n *Node) Preparing() bool { return !exists(filepath.Join(n.shared.DataDir, preparedFile)) }

func (n *Node) DiskStatus() space.Status { return n.shared.Space.Status() }

var (
	sandboxLevels = telemetry.Node.Levels("yurt_node_sandboxes", "Slots and sandboxes on the node, by state.", "tenant", "state")
	memoryLevels  = telemetry.Node.Levels("yurt_node_reserved_memory_bytes", "The memory that the node's slots and sandboxes may use.", "tenant")
)

// Measure makes this node the one that the process's metrics describe.
func (n *Node) Measure() {
	n.shared.Space.Measure()
	sandboxLevels.Follow(func(add telemetry.Add) {
		for _, s := range n.table.live() {
			add(1, s.Spec().Tenant, string(s.Record().Status.State()))
		}
	})
	memoryLevels.Follow(func(add telemetry.Add) {
		for _, s := range n.table.live() {
			add(float64(s.Spec().MemoryMB)*(1<<20), s.Spec().Tenant)
		}
	})
}
