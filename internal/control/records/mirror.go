package records

import (
	"context"
	"log/slog"
	"net/http"
	"sync"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"

	"github.com/yurt-sandbox/yurt/internal/coalesce"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/sorted"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

// Queries whose cost to Nomad grows with the number of records are spaced out in proportion, so their load stays constant.
const (
	// Up to fewRecords records are listed in full at every change.
	fewRecords = 32
	// Each further record adds relistPause to the time between two full lists: a minute with 10,000.
	relistPause = 6 * time.Millisecond
	// Each record adds scanPause to the time between two queries across namespaces, for which Nomad walks all Variables.
	scanPause    = 50 * time.Microsecond
	maxScanPause = 2 * time.Second
)

// Mirror is the table of records. It follows the tenants' journals, so a change costs the same however many there are.
type Mirror struct {
	*nomadvar.Table[lifecycle.Record]
	*index
	Journals  *nomadvar.Table[journal]
	Relists   coalesce.Latest[uint64]
	tenantsMu sync.Mutex
	tenants   map[string]*tenantMirror

	progress sync.Mutex
	places   map[string]journalPlace // by tenant: how far its changes have been read
	ListedAt time.Time
	listed   uint64 // the index of the last full list
}

type tenantMirror struct {
	announcer
	syncs coalesce.Latest[struct{}]
}

// NewMirror returns an empty mirror, which Poll fills. Its rows are tagged with their allocation's id.
func NewMirror(client *nomad.Client, log *slog.Logger) *Mirror {
	m := &Mirror{
		Table:    nomadvar.NewTable(client, log, Prefix, func(r *lifecycle.Record) string { return r.AllocID }),
		index:    &index{paused: map[term][]*lifecycle.Record{}, others: rowsByTenant{}, outboxes: rowsByTenant{}},
		Journals: nomadvar.NewTable[journal](client, log, JournalPrefix, nil),
		tenants:  map[string]*tenantMirror{},
		places:   map[string]journalPlace{},
	}
	m.Indexed, m.Relists.Compute = m.update, m.relist
	return m
}

// of returns the state that is kept for one tenant's journal, and makes it at the first use.
func (m *Mirror) of(tenant string) *tenantMirror {
	m.tenantsMu.Lock()
	defer m.tenantsMu.Unlock()
	t := m.tenants[tenant]
	if t == nil {
		t = &tenantMirror{announcer: announcer{journals: m.Journals, tenant: tenant}}
		t.writes.Compute = t.write
		t.syncs.Compute = func(ctx context.Context) (struct{}, error) { return struct{}{}, m.sync(ctx, tenant) }
		m.tenants[tenant] = t
	}
	return t
}

// Save is the one way in which a record changes. Whoever was told of a pause, a resume or a kill
// must find it in any replica's list, so such a change is announced before Save returns.
func (m *Mirror) Save(ctx context.Context, r Row) (Row, error) {
	was := lifecycle.Running
	if r.Stored != nil {
		was = r.Stored.State()
	}
	r, err := m.SaveQuietly(ctx, r)
	switch {
	case err != nil || r.Value.State() == was:
	case r.Value.State() == lifecycle.Ended: // it is seldom in a hurry, and comes in every life
		m.of(r.Tenant).flushInTurn(ctx)
	default:
		m.of(r.Tenant).flush(ctx)
	}
	return r, err
}

// SaveQuietly is Save for a change that nobody waits for.
func (m *Mirror) SaveQuietly(ctx context.Context, r Row) (Row, error) {
	r.Value = lifecycle.Accounted(r.Stored, r.Value, time.Now())
	r, err := m.Table.Save(ctx, r)
	if err == nil {
		m.Announce(r.Tenant, RecordChange{r.Name, r.Index})
	}
	return r, err
}

// Erase deletes a record by check-and-set. Other replicas hear of that with the tenant's next change, or at their next
// full list. Until then they hold a record that has ended, which counts for nothing.
func (m *Mirror) Erase(ctx context.Context, r Row) error {
	err := m.Table.Erase(ctx, r)
	if err == nil {
		m.of(r.Tenant).noteWithNext(RecordChange{ID: r.Name})
	}
	return err
}

func (m *Mirror) Announce(tenant string, change RecordChange) { m.of(tenant).note(change) }

// Flush announces all that is pending, before the replica stops.
func (m *Mirror) Flush(ctx context.Context) {
	ctx, cancel := nomadcall.Detach(ctx)
	defer cancel()
	m.tenantsMu.Lock()
	tenants := sorted.Values(m.tenants)
	m.tenantsMu.Unlock()
	for _, t := range tenants {
		t.flush(ctx)
	}
}

// relist lists all records. It alone finds what no journal names: the writes of an operator,
// and of a replica that died before it announced them.
func (m *Mirror) relist(ctx context.Context) (uint64, error) {
	if _, err := m.Journals.Poll(ctx, 0); err != nil {
		return 0, err
	}
	journals := m.Journals.All()
	index, err := m.Table.Poll(ctx, 0)
	if err != nil {
		return 0, err
	}
	m.progress.Lock()
	defer m.progress.Unlock()
	m.ListedAt, m.listed = time.Now(), index
	clear(m.places)
	for _, j := range journals {
		m.places[j.Tenant] = j.Value.journalPlace
	}
	return index, nil
}

// RelistDue reports whether it is time for another full list, if the one before was at last.
func (m *Mirror) RelistDue(last time.Time) bool {
	return time.Since(last) >= time.Duration(m.Size()-fewRecords)*relistPause
}

// Poll is the poller of all tenants' records.
func (m *Mirror) Poll(ctx context.Context, after uint64) (uint64, error) {
	index, err := m.Journals.Poll(ctx, after)
	if err != nil {
		return 0, err
	}
	m.progress.Lock()
	due := index != m.listed && m.RelistDue(m.ListedAt)
	m.progress.Unlock()
	if due {
		_, err := m.Relists.Get(ctx)
		return index, err
	}
	for _, j := range m.Journals.Cached(JournalName) {
		if err := m.follow(ctx, j); err != nil {
			return 0, err
		}
	}
	return index, nil
}

// Paced slows a poller of Variables down as the records grow in number.
func (m *Mirror) Paced(poll nomadcall.Poller) nomadcall.Poller {
	return func(ctx context.Context, after uint64) (uint64, error) {
		if err := wait.For(ctx, min(time.Duration(m.Size())*scanPause, maxScanPause)); err != nil {
			return 0, err
		}
		return poll(ctx, after)
	}
}

// SyncTenant catches up with the pauses, resumes and kills that any replica has acknowledged,
// and with other changes that are more than a moment old. As a rule it is one call to Nomad.
func (m *Mirror) SyncTenant(ctx context.Context, tenant string) error {
	_, err := m.of(tenant).syncs.Get(ctx)
	return err
}

func (m *Mirror) sync(ctx context.Context, tenant string) error {
	// A list is cheaper than a read, and the journal is read only if it has changed.
	_, _, err := m.Journals.List(nomadcall.Query(ctx, tenant), JournalName)
	if err != nil && nomadcall.Status(err) != http.StatusForbidden { // as in a list of all, such a tenant has no records
		return err
	}
	j, found := m.Journals.Get(tenant, JournalName)
	if !found {
		j.Value = new(journal)
	}
	return m.follow(ctx, j)
}

// follow reads the records that a journal has named since it was last followed.
func (m *Mirror) follow(ctx context.Context, j nomadvar.Row[journal]) error {
	m.progress.Lock()
	place, begun := m.places[j.Tenant], !m.ListedAt.IsZero()
	m.progress.Unlock()
	var changes []RecordChange
	complete := begun && j.Err == nil
	if complete {
		changes, complete = j.Value.since(place)
	}
	if !complete {
		_, err := m.Relists.Get(ctx)
		return err
	}
	stale := map[string]bool{}
	for _, change := range changes {
		r, found := m.Get(j.Tenant, change.ID)
		if erased := change.Index == 0; snapshot.ValidSandbox(change.ID) && ((erased && found) || r.Index < change.Index) {
			stale[change.ID] = true
		}
	}
	if err := m.Refresh(ctx, j.Tenant, stale); err != nil || len(changes) == 0 {
		return err
	}
	m.progress.Lock()
	defer m.progress.Unlock()
	if m.places[j.Tenant] == place {
		m.places[j.Tenant] = j.Value.journalPlace
	}
	return nil
}

func (m *Mirror) Refresh(ctx context.Context, tenant string, ids map[string]bool) error {
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(nomadvar.ParallelReads)
	for id := range sorted.Map(ids) {
		reads.Go(func() error {
			_, err := m.Read(ctx, tenant, id)
			return err
		})
	}
	return reads.Wait()
}
