package catalog

import (
	"context"
	"errors"
	"fmt"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
)

// limitsPrefix and the tenant's name are the path of its limits, in its own namespace.
const limitsPrefix = "yurt/limits/"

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

// Exceeded counts a refusal, and returns its error.
func Exceeded(tenant, limit string, allowed int64, format string, args ...any) error {
	refusals.WithLabelValues(tenant, limit).Inc()
	return &fault.Error{
		Code: fault.LimitExceeded, Limit: limit,
		Message: fmt.Sprintf("the tenant's limit %s is %d, and %s", limit, allowed, fmt.Sprintf(format, args...)),
	}
}

// ReadLimits returns a tenant's limits from Nomad.
func ReadLimits(ctx context.Context, client *nomad.Client, tenant string) (limits Limits, err error) {
	_, err = load(ctx, client, place{tenant, limitsPrefix + tenant}, &limits)
	return limits, err
}

// ChangeLimits is by check-and-set, so change may be called more than once. It returns the limits as they then stand.
func ChangeLimits(ctx context.Context, client *nomad.Client, tenant string, change func(*Limits)) (Limits, error) {
	at := place{tenant, limitsPrefix + tenant}
	for {
		var limits Limits
		index, err := load(ctx, client, at, &limits)
		if err != nil {
			return limits, err
		}
		change(&limits)
		if _, err := save(ctx, client, at, index, limits); !errors.Is(err, errChanged) {
			return limits, err
		}
	}
}

// Limits returns a tenant's limits, as a rule from memory. Limits that cannot be read are an error, and never no limits.
func (c *Catalog) Limits(ctx context.Context, tenant string) (Limits, error) {
	if !c.limits.trusted() {
		return ReadLimits(ctx, c.nomad, tenant)
	}
	for _, r := range c.limits.cached(tenant) {
		switch {
		case r.tenant != tenant: // another namespace's administrator wrote it
		case r.err != nil:
			return Limits{}, r.err
		default:
			return *r.value, nil
		}
	}
	return Limits{}, nil
}
