// Package catalog is all that the API knows, kept in Nomad: records of sandboxes, API keys and
// idempotency keys in Variables, and pools and their slots as jobs. What it holds in memory is a
// cache that any replica rebuilds, and it leaves the last word on a slot to the slot's node.
package catalog

import (
	"context"
	"log/slog"
	"sync"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/fence"
	"github.com/yurt-sandbox/yurt/internal/node"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/tagindex"
)

// callTimeout bounds a call to Nomad or a node that should be quick.
const callTimeout = 15 * time.Second

// Catalog is safe for concurrent use.
type Catalog struct {
	// Index has the shared templates in the namespace "default". For another, replace it before the first call.
	Index *tagindex.Index

	nomad *nomad.Client
	dial  func(endpoint string) node.Node
	store *snapshot.Store // nil if the API was given none
	log   *slog.Logger

	keys     *table[Key]
	limits   *table[Limits]
	records  *mirror
	requests *table[request]
	chores   *table[chore]
	ledgers  *table[ledger]
	fences   *table[raisedFence]
	jobs     *feed[jobSet]
	allocs   *feed[allocSet]
	hosts    *feed[map[string]host]

	recordSyncs *latest[uint64] // lists every record, so it is for what is rare and must be sure
	rosters     *latest[roster]
	surveys     *latest[*survey]
	keyRation   *ration
	idRation    *ration
	vouched     owners
	revoked     revocations
	loads       loads
	seatings    sync.Map      // tenant to *seating
	sizes       sync.Map      // tenant to *latest[measurement]
	resolved    sync.Map      // jobID of a tenant and a pool's template, to what that last led to
	silent      sync.Map      // the ids of the nodes whose last list failed
	missing     sync.Map      // the id of a node that Nomad does not have, to when that was first seen
	lease       time.Duration // of an idempotency key, and of a Start
	outlast     func(lease time.Duration) time.Duration

	changed     chan struct{} // wakes the keeper
	published   bell          // wakes the streams of events
	withdrawals sync.WaitGroup
}

// New returns a catalog that reaches Nomad through client and the nodes through dial.
// store may be nil. Call Watch to keep its caches current.
func New(client *nomad.Client, dial func(endpoint string) node.Node, store *snapshot.Store, log *slog.Logger) *Catalog {
	c := &Catalog{nomad: client, dial: dial, store: store, log: log, lease: requestLease, outlast: fence.Outlast, changed: make(chan struct{}, 1)}
	c.Index = tagindex.New(client, nomad.DefaultNamespace)
	c.keys = newTable[Key](client, log, keysPrefix, nil)
	c.keys.indexed = c.revoked.observe
	c.limits = newTable[Limits](client, log, limitsPrefix, nil)
	c.records = newMirror(client, log)
	c.requests = newTable[request](client, log, requestsPrefix, nil)
	c.chores = newTable[chore](client, log, choresPrefix, nil)
	c.ledgers = newTable[ledger](client, log, ledgerPrefix, nil)
	c.fences = newTable[raisedFence](client, log, fence.Prefix, nil)
	c.ledgers.indexed = func(_, _ row[ledger]) { c.published.ring() }
	c.jobs = &feed[jobSet]{fetch: c.fetchJobs}
	c.allocs = &feed[allocSet]{fetch: c.fetchAllocs}
	c.hosts = &feed[map[string]host]{fetch: c.fetchHosts}
	c.recordSyncs = &c.records.relists
	c.rosters = &latest[roster]{compute: c.takeRoster}
	c.keyRation, c.idRation = newRation(c.keys.poll), newRation(c.pollSandboxes)
	c.surveys = &latest[*survey]{compute: c.takeSurvey}
	return c
}

// Watch follows Nomad until ctx ends, then waits for what cancelled creates still have to undo.
func (c *Catalog) Watch(ctx context.Context) {
	var watchers sync.WaitGroup
	for name, poll := range map[string]poller{
		"keys":        c.records.paced(c.keys.poll),
		"limits":      c.records.paced(c.limits.poll),
		"records":     c.records.paced(c.records.poll),
		"chores":      c.records.paced(c.chores.poll),
		"ledgers":     c.records.paced(c.ledgers.poll),
		"jobs":        c.jobs.poll,
		"allocations": c.allocs.poll,
		"nodes":       c.hosts.poll,
	} {
		watchers.Go(func() { follow(ctx, c.log.With("watching", name), poll, c.wakeKeeper) })
	}
	watchers.Go(func() { c.revoked.run(ctx, c) })
	watchers.Wait()
	c.withdrawals.Wait()
	c.records.flush(ctx)
}

// Ready reports whether the catalog has lately heard from Nomad.
func (c *Catalog) Ready() bool { return c.keys.trusted() }

func (c *Catalog) wakeKeeper() {
	select {
	case c.changed <- struct{}{}:
	default:
	}
}

// detach returns a context for cleaning up, which must go on after ctx has ended.
func detach(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
}
