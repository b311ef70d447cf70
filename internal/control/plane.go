// Package control is the control plane: all that the API does, whichever protocol asks. It holds nothing that it cannot
// rebuild from Nomad and the store, so any replica serves any request. This package only joins the parts, which are:
//
//	what callers do      sandboxes, snapshots, build, secrets, traffic, events, checks, poolstatus
//	who may, how much    auth, quota, idempotency
//	how it is done       claim gets a VM from a pool, pause ends one and starts the next, tracker finds where one is
//	unasked, by one      leader, which runs drain, recovery, collect and refill
//	Nomad                cluster, pool, templates, records, chores, nomadvar, nomadcall
//	for operators        installation, repair
//
// The rules of a sandbox's life are in package lifecycle.
package control

import (
	"context"
	"log/slog"
	"sync"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/build"
	"github.com/yurt-sandbox/yurt/internal/control/checks"
	"github.com/yurt-sandbox/yurt/internal/control/chores"
	"github.com/yurt-sandbox/yurt/internal/control/claim"
	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/collect"
	"github.com/yurt-sandbox/yurt/internal/control/drain"
	"github.com/yurt-sandbox/yurt/internal/control/events"
	"github.com/yurt-sandbox/yurt/internal/control/idempotency"
	"github.com/yurt-sandbox/yurt/internal/control/installation"
	"github.com/yurt-sandbox/yurt/internal/control/leader"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/control/pause"
	"github.com/yurt-sandbox/yurt/internal/control/pool"
	"github.com/yurt-sandbox/yurt/internal/control/poolstatus"
	"github.com/yurt-sandbox/yurt/internal/control/quota"
	"github.com/yurt-sandbox/yurt/internal/control/records"
	"github.com/yurt-sandbox/yurt/internal/control/recovery"
	"github.com/yurt-sandbox/yurt/internal/control/refill"
	"github.com/yurt-sandbox/yurt/internal/control/repair"
	"github.com/yurt-sandbox/yurt/internal/control/sandboxes"
	"github.com/yurt-sandbox/yurt/internal/control/secrets"
	"github.com/yurt-sandbox/yurt/internal/control/snapshots"
	"github.com/yurt-sandbox/yurt/internal/control/templates"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/control/traffic"
	"github.com/yurt-sandbox/yurt/internal/fence"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/sorted"
	"github.com/yurt-sandbox/yurt/internal/tagindex"
	"github.com/yurt-sandbox/yurt/internal/wait"
	"github.com/yurt-sandbox/yurt/vault"
)

type Config struct {
	Nomad *nomad.Client
	// Dial returns the client of the node at an endpoint.
	Dial  func(endpoint string) nodeapi.Node
	Store *snapshot.Store // nil if the API was given none
	Index *tagindex.Index
	Vault *vault.API
	Log   *slog.Logger
	// OperatorTenant is the one whose keys may change shared templates.
	OperatorTenant string
}

// Plane is one replica's control plane. It is safe for concurrent use.
type Plane struct {
	Config

	// These take a caller, and check its rights.
	Gate      *auth.Gate
	Sandboxes *sandboxes.Service
	Snapshots *snapshots.Service
	Builds    *build.Service
	Secrets   *secrets.Service
	Traffic   *traffic.Router
	Ledgers   *events.Ledgers
	Monitor   *poolstatus.Monitor
	Checker   *checks.Checker

	// These are used by the services above, and by the leader.
	Records     *records.Mirror
	Nodes       *cluster.Nodes
	Jobs        *cluster.Jobs
	Keys        *auth.Keys
	TokenKeys   *auth.TokenKeys
	Quotas      *quota.Quotas
	Pools       *pool.Pools
	Templates   *templates.Resolver
	Claimer     *claim.Claimer
	Tracker     *tracker.Tracker
	Pauser      *pause.Controller
	Idempotency *idempotency.Keys
	Safes       *snapshots.Safes
	Chores      *chores.Chores
	// LeaderVault is Config.Vault, unless a test has a fake.
	LeaderVault leader.Vault

	changed chan struct{} // wakes the leader
}

// New joins the parts, from the bottom up. Call Watch to keep their caches current.
func New(c Config) *Plane {
	p := &Plane{Config: c, LeaderVault: c.Vault, changed: make(chan struct{}, 1)}
	p.Records = records.NewMirror(c.Nomad, c.Log)
	p.Nodes = cluster.NewNodes(c.Nomad, c.Dial, c.Log)
	p.Jobs = cluster.NewJobs(c.Nomad, p.Nodes)
	p.Ledgers = events.NewLedgers(c.Nomad, c.Log)
	p.Chores = &chores.Chores{Table: nomadvar.NewTable[chores.Chore](c.Nomad, c.Log, chores.Prefix, nil), Log: c.Log}

	p.Keys = auth.NewKeys(c.Nomad, c.Store, c.Log)
	p.TokenKeys = &auth.TokenKeys{Fetch: c.Vault.TokenKey}
	p.Quotas = quota.New(c.Nomad, p.Records, c.Store, c.Log)
	p.Gate = &auth.Gate{Keys: p.Keys, CountRequest: p.Quotas.CountRequest}

	p.Pools = pool.New(c.Nomad, p.Nodes, p.Jobs, p.Records, c.Log)
	index := p.Records.Indexed
	p.Records.Indexed = func(old, now records.Row) {
		index(old, now)
		p.Pools.NoteRecord(old, now)
	}
	p.Templates = &templates.Resolver{Nodes: p.Nodes, Pools: p.Pools, Index: c.Index, Store: c.Store}
	p.Claimer = claim.New(&claim.Claimer{
		Nomad: c.Nomad, Nodes: p.Nodes, Jobs: p.Jobs, Records: p.Records, Quotas: p.Quotas, Pools: p.Pools, Templates: p.Templates, Log: c.Log,
	})
	p.Tracker = tracker.New(&tracker.Tracker{Records: p.Records, Nodes: p.Nodes, Jobs: p.Jobs, Pools: p.Pools, Store: c.Store, Log: c.Log})
	p.Pauser = &pause.Controller{
		Records: p.Records, Tracker: p.Tracker, Nodes: p.Nodes, Pools: p.Pools, Claimer: p.Claimer, Store: c.Store, Log: c.Log, Lease: lease,
	}
	p.Idempotency = &idempotency.Keys{
		Table:   nomadvar.NewTable[idempotency.Request](c.Nomad, c.Log, idempotency.Prefix, nil),
		Records: p.Records, Tracker: p.Tracker, Nodes: p.Nodes, Log: c.Log, Lease: lease,
	}
	p.addServices()
	return p
}

// lease is how long the replica that holds a start or an idempotency key may show no sign of life.
// Waiters measure it by their own clocks, so the replicas' clocks need not agree.
const lease = 15 * time.Second

func (p *Plane) addServices() {
	p.Safes = &snapshots.Safes{TokenKeys: p.TokenKeys, Claimer: p.Claimer, Store: p.Store}
	p.Snapshots = &snapshots.Service{
		Tracker: p.Tracker, Pauser: p.Pauser, Claimer: p.Claimer, Nodes: p.Nodes, Quotas: p.Quotas, Chores: p.Chores,
		Index: p.Index, Store: p.Store, Log: p.Log,
	}
	p.Sandboxes = &sandboxes.Service{
		Records: p.Records, Tracker: p.Tracker, Pauser: p.Pauser, Claimer: p.Claimer, Nodes: p.Nodes, Jobs: p.Jobs, Quotas: p.Quotas,
		Idempotency: p.Idempotency, Snapshots: p.Snapshots, Safes: p.Safes, TokenKeys: p.TokenKeys, Chores: p.Chores,
		Store: p.Store, Vault: p.Vault, Log: p.Log,
	}
	p.Traffic = traffic.New(&traffic.Router{
		Tracker: p.Tracker, Pauser: p.Pauser, Sandboxes: p.Sandboxes, Keys: p.Keys, TokenKeys: p.TokenKeys, Quotas: p.Quotas, Log: p.Log,
	})
	p.Builds = build.New(&build.Service{
		OperatorTenant: p.OperatorTenant, Nomad: p.Nomad, Records: p.Records, Tracker: p.Tracker, Nodes: p.Nodes, Pools: p.Pools,
		Templates: p.Templates, Claimer: p.Claimer, Quotas: p.Quotas, Sandboxes: p.Sandboxes, Traffic: p.Traffic, Safes: p.Safes,
		Keys: p.Keys, TokenKeys: p.TokenKeys, Chores: p.Chores, Index: p.Index, Store: p.Store, Vault: p.Vault, Log: p.Log,
	})
	p.Secrets = &secrets.Service{Vault: p.Vault}
	p.Monitor = &poolstatus.Monitor{Nomad: p.Nomad, Nodes: p.Nodes, Pools: p.Pools, Ledgers: p.Ledgers, Log: p.Log}
	p.Checker = &checks.Checker{Nomad: p.Nomad, Nodes: p.Nodes, Store: p.Store, Vault: p.Vault, Log: p.Log}
}

// Watch follows Nomad until ctx ends, then waits for what cancelled creates still have to undo.
func (p *Plane) Watch(ctx context.Context) {
	var watchers sync.WaitGroup
	for name, poll := range sorted.Map(map[string]nomadcall.Poller{
		"keys":        p.Records.Paced(p.Keys.Table.Poll),
		"limits":      p.Records.Paced(p.Quotas.Table.Poll),
		"records":     p.Records.Paced(p.Records.Poll),
		"chores":      p.Records.Paced(p.Chores.Table.Poll),
		"ledgers":     p.Records.Paced(p.Ledgers.Table.Poll),
		"jobs":        p.Pools.PollJobs,
		"allocations": p.Pools.AllocPoller(),
		"nodes":       p.Nodes.Hosts.Poll,
	}) {
		watchers.Go(func() { nomadcall.Follow(ctx, p.Log.With("watching", name), poll, p.wakeLeader) })
	}
	watchers.Go(func() { p.Keys.CopyRevocations(ctx) })
	watchers.Wait()
	p.Claimer.Wait()
	p.Records.Flush(ctx)
}

// Ready reports whether the replica has lately heard from Nomad.
func (p *Plane) Ready() bool { return p.Keys.Table.Trusted() }

// Close fails the builds that this replica runs, and drops the kept connections to guests.
func (p *Plane) Close() {
	p.Builds.Close()
	p.Traffic.Close()
}

// NewRepair takes an installation that has passed CheckOwner.
func NewRepair(i *installation.Installation, tenant string) *repair.Repair {
	p := New(Config{Nomad: i.Nomad, Store: i.Store, Log: slog.New(slog.DiscardHandler)})
	return &repair.Repair{Tenant: tenant, Repository: i.Store.Repository(tenant), Nomad: i.Nomad, Records: p.Records, Tracker: p.Tracker, Pauser: p.Pauser}
}

// Lead does the leader's work whenever this replica holds the lock in namespace, until ctx ends.
func (p *Plane) Lead(ctx context.Context, namespace string) {
	nomadvar.NewLock(p.Nomad, p.Log, namespace).Run(ctx, func(ctx context.Context) {
		p.newLeader(namespace).Run(ctx, p.changed)
	})
}

func (p *Plane) wakeLeader() {
	wait.TrySend(p.changed, struct{}{})
}

// newLeader makes the reconcilers anew for each term, so that none acts on what it saw before another replica led.
func (p *Plane) newLeader(namespace string) *leader.Leader {
	l := &leader.Leader{Records: p.Records, Nodes: p.Nodes, Pools: p.Pools, Idempotency: p.Idempotency, Chores: p.Chores, Monitor: p.Monitor, Log: p.Log}
	l.Mover = drain.New(&drain.Mover{
		Nomad: p.Nomad, Records: p.Records, Tracker: p.Tracker, Pauser: p.Pauser, Claimer: p.Claimer, Nodes: p.Nodes, Jobs: p.Jobs,
		Store: p.Store, Log: p.Log, Namespace: namespace, Wake: p.wakeLeader,
	})
	l.Refiller = &refill.Refiller{
		Nodes: p.Nodes, Jobs: p.Jobs, Pools: p.Pools, Templates: p.Templates, Log: p.Log, Awaited: l.Mover.Awaits,
		Filler: refill.NewFiller(&refill.Filler{Nodes: p.Nodes, Jobs: p.Jobs, Pools: p.Pools, Log: p.Log}),
	}
	l.Recovery = &recovery.Reconciler{
		Fences:  nomadvar.NewTable[recovery.Fence](p.Nomad, p.Log, fence.Prefix, nil),
		Records: p.Records, Tracker: p.Tracker, Pauser: p.Pauser, Nodes: p.Nodes, Pools: p.Pools, Refiller: l.Refiller, Log: p.Log,
	}
	l.Collector = collect.New(&collect.Collector{
		Nomad: p.Nomad, Records: p.Records, Tracker: p.Tracker, Jobs: p.Jobs, Pools: p.Pools, Builds: p.Builds, Ledgers: p.Ledgers,
		Chores: p.Chores, Index: p.Index, Store: p.Store, Vault: p.LeaderVault, Log: p.Log,
	})
	l.Publisher = &events.Publisher{Records: p.Records, Ledgers: p.Ledgers, Stored: l.Collector.Sizes}
	l.Sweeper = &leader.Sweeper{
		Records: p.Records, Pauser: p.Pauser, Nodes: p.Nodes, Pools: p.Pools, Refiller: l.Refiller, Idempotency: p.Idempotency,
		Keys: p.Keys, Store: p.Store, Vault: p.LeaderVault, Log: p.Log,
	}
	l.Reaper = &leader.Reaper{
		Records: p.Records, Ledgers: p.Ledgers, Tracker: p.Tracker, Pauser: p.Pauser, Nodes: p.Nodes, Recovery: l.Recovery,
		Collector: l.Collector, Store: p.Store, Vault: p.LeaderVault, Log: p.Log,
	}
	return l
}
