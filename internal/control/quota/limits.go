// Package quota enforces each tenant's limits: running sandboxes, their memory, stored bytes and requests a second.
package quota

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"sync"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"golang.org/x/time/rate"

	"github.com/yurt-sandbox/yurt/internal/coalesce"
	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/control/records"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
)

// Quotas enforces the tenants' limits on one replica. It is safe for concurrent use.
type Quotas struct {
	Table *nomadvar.Table[Limits]

	nomad   *nomad.Client
	records *records.Mirror
	store   *snapshot.Store
	tenants sync.Map // name to *grants
	sizes   sync.Map // tenant to *coalesce.Latest[measurement]

	bucketsMu sync.Mutex
	buckets   map[string]*rate.Limiter // by tenant; each holds a second's requests
}

// New takes a nil store if the API has none.
func New(client *nomad.Client, mirror *records.Mirror, store *snapshot.Store, log *slog.Logger) *Quotas {
	return &Quotas{Table: nomadvar.NewTable[Limits](client, log, LimitsPrefix, nil), nomad: client, records: mirror, store: store, buckets: map[string]*rate.Limiter{}}
}

// LimitsPrefix and the tenant's name are the path of its limits, in its own namespace.
const LimitsPrefix = "yurt/limits/"

// The names of the limits, as a refusal gives them.
const (
	LimitSandboxes = "sandboxes"
	LimitMemory    = "memory_mib"
	LimitStored    = "stored_bytes"
	LimitRate      = "requests_per_second"
)

// Limits bound what all of a tenant's keys use together. A nil field is no limit.
type Limits struct {
	Sandboxes         *int64 `json:"sandboxes"`
	MemoryMiB         *int64 `json:"memory_mib"`
	StoredBytes       *int64 `json:"stored_bytes"`
	RequestsPerSecond *int64 `json:"requests_per_second"`
}

var refusals = telemetry.API.Counter("yurt_limit_refusals_total", "Requests that a tenant's limit refused.", "tenant", "limit")

// exceeded counts a refusal, and returns its error.
func exceeded(tenant, limit string, allowed int64, format string, args ...any) error {
	refusals.WithLabelValues(tenant, limit).Inc()
	return &fault.Error{
		Code: fault.LimitExceeded, Limit: limit,
		Message: fmt.Sprintf("the tenant's limit %s is %d, and %s", limit, allowed, fmt.Sprintf(format, args...)),
	}
}

func ReadLimits(ctx context.Context, client *nomad.Client, tenant string) (limits Limits, err error) {
	_, err = nomadvar.Load(ctx, client, nomadvar.Path{Namespace: tenant, Name: LimitsPrefix + tenant}, &limits)
	return limits, err
}

// ChangeLimits is by check-and-set, so change may be called more than once. It returns the limits as they then stand.
func ChangeLimits(ctx context.Context, client *nomad.Client, tenant string, change func(*Limits)) (Limits, error) {
	at := nomadvar.Path{Namespace: tenant, Name: LimitsPrefix + tenant}
	for {
		var limits Limits
		index, err := nomadvar.Load(ctx, client, at, &limits)
		if err != nil {
			return limits, err
		}
		change(&limits)
		if _, err := nomadvar.Save(ctx, client, at, index, limits); !errors.Is(err, nomadvar.ErrChanged) {
			return limits, err
		}
	}
}

// Limits returns a tenant's limits, as a rule from memory. Unreadable limits are an error, and never mean unlimited.
func (q *Quotas) Limits(ctx context.Context, tenant string) (Limits, error) {
	if !q.Table.Trusted() {
		return ReadLimits(ctx, q.nomad, tenant)
	}
	r, _ := q.Table.Get(tenant, tenant)
	return *cmp.Or(r.Value, &Limits{}), r.Err
}

// CountRequest gives fault.LimitExceeded if the tenant is over its rate on this replica.
func (q *Quotas) CountRequest(ctx context.Context, tenant string) error {
	limits, err := q.Limits(ctx, tenant)
	if err != nil || limits.RequestsPerSecond == nil {
		return err
	}
	perSecond := *limits.RequestsPerSecond
	q.bucketsMu.Lock()
	b := q.buckets[tenant]
	if b == nil || b.Burst() != int(perSecond) {
		b = rate.NewLimiter(rate.Limit(perSecond), int(perSecond))
		q.buckets[tenant] = b
	}
	q.bucketsMu.Unlock()
	if !b.Allow() {
		return exceeded(tenant, LimitRate, perSecond, "it has sent more; wait a second, and try again")
	}
	return nil
}

// CheckStoreRoom fails if the tenant may store no more.
func (q *Quotas) CheckStoreRoom(ctx context.Context, c auth.Caller) error {
	_, err := q.StoreRoom(ctx, c.Tenant)
	return err
}

// A size is believed for sizeAge times as long as it took to measure, which bounds the load on the store.
const (
	sizeAge    = 20
	maxSizeAge = 5 * time.Minute
)

type measurement struct {
	bytes int64
	until time.Time
}

func (q *Quotas) sizeOf(tenant string) *coalesce.Latest[measurement] {
	sizes, _ := q.sizes.LoadOrStore(tenant, &coalesce.Latest[measurement]{Compute: func(ctx context.Context) (measurement, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), maxSizeAge) // a large repository takes longer than a call
		defer cancel()
		began := time.Now()
		bytes, err := q.store.Repository(tenant).Size(ctx)
		return measurement{bytes, time.Now().Add(min(sizeAge*time.Since(began), maxSizeAge))}, err
	}})
	return sizes.(*coalesce.Latest[measurement])
}

// StoreRoom returns how many more bytes the tenant may store, or fault.LimitExceeded if that is none.
func (q *Quotas) StoreRoom(ctx context.Context, tenant string) (int64, error) {
	limits, err := q.Limits(ctx, tenant)
	if err != nil || limits.StoredBytes == nil || q.store == nil {
		return math.MaxInt64, err
	}
	sizes := q.sizeOf(tenant)
	size := sizes.Cached()
	if time.Now().After(size.until) {
		if size, err = sizes.Get(ctx); err != nil {
			return 0, err
		}
	}
	if size.bytes >= *limits.StoredBytes {
		return 0, exceeded(tenant, LimitStored, *limits.StoredBytes, "it has stored %d; delete snapshots or templates, or kill paused sandboxes", size.bytes)
	}
	return *limits.StoredBytes - size.bytes, nil
}

// CheckStoredLately is StoreRoom for a create, which waits for the store only if it is likely to be refused.
func (q *Quotas) CheckStoredLately(ctx context.Context, tenant string, limits Limits) error {
	if limits.StoredBytes == nil || q.store == nil {
		return nil
	}
	sizes := q.sizeOf(tenant)
	size := sizes.Cached()
	if size.bytes >= *limits.StoredBytes {
		_, err := q.StoreRoom(ctx, tenant)
		return err
	}
	if time.Now().After(size.until) {
		go sizes.Get(context.WithoutCancel(ctx)) //nolint:errcheck // The next create asks again.
	}
	return nil
}

// WithinStoreRoom returns content that fails with fault.LimitExceeded once it is more than the tenant may store.
func (q *Quotas) WithinStoreRoom(ctx context.Context, tenant string, content io.Reader) (io.Reader, error) {
	limits, err := q.Limits(ctx, tenant)
	if err != nil || limits.StoredBytes == nil {
		return content, err
	}
	room, err := q.StoreRoom(ctx, tenant)
	return &boundedReader{Reader: content, room: room, refuse: func() error {
		return exceeded(tenant, LimitStored, *limits.StoredBytes, "the upload is larger than the %d that are left; delete snapshots or templates", room)
	}}, err
}

type boundedReader struct {
	io.Reader
	room   int64
	refuse func() error
}

func (b *boundedReader) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if b.room -= int64(n); b.room < 0 {
		return 0, b.refuse()
	}
	return n, err
}
