package control

import (
	"context"

	"github.com/yurt-sandbox/yurt/internal/control/collect"
	"github.com/yurt-sandbox/yurt/internal/control/drain"
	"github.com/yurt-sandbox/yurt/internal/control/events"
	"github.com/yurt-sandbox/yurt/internal/control/leader"
	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/control/recovery"
	"github.com/yurt-sandbox/yurt/internal/control/refill"
	"github.com/yurt-sandbox/yurt/internal/fence"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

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
	l.Refiller = &refill.Refiller{Nodes: p.Nodes, Jobs: p.Jobs, Pools: p.Pools, Templates: p.Templates, Log: p.Log, Awaited: l.Mover.Awaits}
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
		Records: p.Records, Tracker: p.Tracker, Pauser: p.Pauser, Nodes: p.Nodes, Recovery: l.Recovery, Collector: l.Collector,
		Store: p.Store, Vault: p.LeaderVault, Log: p.Log,
	}
	return l
}
