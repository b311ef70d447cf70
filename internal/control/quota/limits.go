// Package quota enforces each tenant's limits: running sandboxes, their memory, stored bytes and requests a second.
package quota

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	nomad "github.com/hashicorp/nomad/api"
	"golang.org/x/time/rate"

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
