package catalog

import (
	"context"
	"log/slog"
	"net/http"
	"sync"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"

	"github.com/yurt-sandbox/yurt/internal/wait"
)

// What costs Nomad time for each record is done less often the more there are, so its share of a core stays the same.
const (
	// fewRecords are listed in full at every change.
	fewRecords = 32
	// relistPause, for each further record, lies between two full lists: a minute with 10,000.
	relistPause = 6 * time.Millisecond
	// scanPause, for each record, lies between two queries across namespaces, for which Nomad walks all Variables.
	scanPause    = 50 * time.Microsecond
	maxScanPause = 2 * time.Second
)

// mirror is the table of records. It follows the tenants' journals, so a change costs the same however many there are.
type mirror struct {
	*table[Record]
	*recordIndex
	journals *table[journal]
	relists  latest[uint64]
	tenants  sync.Map // name to *tenantMirror

	progress sync.Mutex
	places   map[string]journalPlace // by tenant: how far its changes have been read
	listedAt time.Time
	listed   uint64 // the index of the last full list
}

type tenantMirror struct {
	*announcer
	syncs latest[struct{}]
}

func newMirror(client *nomad.Client, log *slog.Logger) *mirror {
	m := &mirror{
		table:       newTable(client, log, recordsPrefix, func(r *Record) string { return r.AllocID }),
		recordIndex: newRecordIndex(),
		journals:    newTable[journal](client, log, journalPrefix, nil),
		places:      map[string]journalPlace{},
	}
	m.indexed, m.relists.compute = m.update, m.relist
	return m
}

func (m *mirror) of(tenant string) *tenantMirror {
	t, known := m.tenants.Load(tenant)
	if !known {
		made := &tenantMirror{announcer: newAnnouncer(m.journals, tenant)}
		made.syncs.compute = func(ctx context.Context) (struct{}, error) { return struct{}{}, m.sync(ctx, tenant) }
		t, _ = m.tenants.LoadOrStore(tenant, made)
	}
	return t.(*tenantMirror)
}

// save is the one way in which a record changes. Whoever was told of a pause, a resume or a kill
// must find it in any replica's list, so such a change is announced before save returns.
func (m *mirror) save(ctx context.Context, r row[Record]) (row[Record], error) {
	was := Running
	if r.stored != nil {
		was = r.stored.State
	}
	r, err := m.saveQuietly(ctx, r)
	if err == nil && r.value.State != was {
		m.of(r.tenant).flush(ctx)
	}
	return r, err
}

// saveQuietly is save for a change that nobody waits for.
func (m *mirror) saveQuietly(ctx context.Context, r row[Record]) (row[Record], error) {
	r.value = accounted(r.stored, r.value, time.Now())
	r, err := m.table.save(ctx, r)
	if err == nil {
		m.of(r.tenant).note(recordChange{r.name, r.index})
	}
	return r, err
}

func (m *mirror) erase(ctx context.Context, r row[Record]) error {
	err := m.table.erase(ctx, r)
	if err == nil {
		m.of(r.tenant).note(recordChange{ID: r.name})
	}
	return err
}

// flush announces all that is pending, before the replica stops.
func (m *mirror) flush(ctx context.Context) {
	ctx, cancel := detach(ctx)
	defer cancel()
	for _, t := range m.tenants.Range {
		t.(*tenantMirror).flush(ctx)
	}
}

// relist lists all records. It alone finds what no journal names: the writes of an older release,
// of an operator, and of a replica that died in between.
func (m *mirror) relist(ctx context.Context) (uint64, error) {
	if _, err := m.journals.poll(ctx, 0); err != nil {
		return 0, err
	}
	journals := m.journals.all()
	index, err := m.table.poll(ctx, 0)
	if err != nil {
		return 0, err
	}
	m.progress.Lock()
	defer m.progress.Unlock()
	m.listedAt, m.listed = time.Now(), index
	clear(m.places)
	for _, j := range journals {
		m.places[j.tenant] = j.value.journalPlace
	}
	return index, nil
}

// relistDue reports whether a full list at that time is too long ago.
func (m *mirror) relistDue(last time.Time) bool {
	return time.Since(last) >= time.Duration(m.size()-fewRecords)*relistPause
}

// poll is the poller of all tenants' records.
func (m *mirror) poll(ctx context.Context, after uint64) (uint64, error) {
	index, err := m.journals.poll(ctx, after)
	if err != nil {
		return 0, err
	}
	m.progress.Lock()
	due := index != m.listed && m.relistDue(m.listedAt)
	m.progress.Unlock()
	if due {
		_, err := m.relists.get(ctx)
		return index, err
	}
	for _, j := range m.journals.cached(journalName) {
		if err := m.follow(ctx, j); err != nil {
			return 0, err
		}
	}
	return index, nil
}

// paced slows a poller of Variables down as the records grow in number.
func (m *mirror) paced(poll poller) poller {
	return func(ctx context.Context, after uint64) (uint64, error) {
		if err := wait.For(ctx, min(time.Duration(m.size())*scanPause, maxScanPause)); err != nil {
			return 0, err
		}
		return poll(ctx, after)
	}
}

// syncTenant catches up with the pauses, resumes and kills that any replica has acknowledged,
// and with other changes that are more than a moment old. As a rule it is one call to Nomad.
func (c *Catalog) syncTenant(ctx context.Context, tenant string) error {
	_, err := c.records.of(tenant).syncs.get(ctx)
	return err
}

func (m *mirror) sync(ctx context.Context, tenant string) error {
	// A list is cheaper than a read, and the journal is read only if it has changed.
	_, _, err := m.journals.list(query(ctx, tenant), journalName)
	if err != nil && statusOf(err) != http.StatusForbidden { // as in a list of all, such a tenant has no records
		return err
	}
	j, found := m.journals.held(tenant, journalName)
	if !found {
		j.value = new(journal)
	}
	return m.follow(ctx, j)
}

// follow reads the records that a journal has named since it was last followed.
func (m *mirror) follow(ctx context.Context, j row[journal]) error {
	m.progress.Lock()
	place, begun := m.places[j.tenant], !m.listedAt.IsZero()
	m.progress.Unlock()
	var changes []recordChange
	complete := begun && j.err == nil
	if complete {
		changes, complete = j.value.since(place)
	}
	if !complete {
		_, err := m.relists.get(ctx)
		return err
	}
	stale := map[string]bool{}
	for _, change := range changes {
		r, found := m.held(j.tenant, change.ID)
		if erased := change.Index == 0; ValidID(change.ID) && ((erased && found) || r.index < change.Index) {
			stale[change.ID] = true
		}
	}
	if err := m.refresh(ctx, j.tenant, stale); err != nil || len(changes) == 0 {
		return err
	}
	m.progress.Lock()
	defer m.progress.Unlock()
	if m.places[j.tenant] == place {
		m.places[j.tenant] = j.value.journalPlace
	}
	return nil
}

// refresh reads some of a tenant's records from Nomad.
func (m *mirror) refresh(ctx context.Context, tenant string, ids map[string]bool) error {
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(parallelReads)
	for id := range ids {
		reads.Go(func() error {
			_, err := m.read(ctx, tenant, id)
			return err
		})
	}
	return reads.Wait()
}
