package quota

import (
	"context"

	"golang.org/x/time/rate"
)

// bucket is one tenant's requests to this replica. It holds a second's worth.
type bucket struct {
	perSecond int64
	*rate.Limiter
}

// CountRequest gives fault.LimitExceeded if the tenant is over its rate on this replica.
func (q *Quotas) CountRequest(ctx context.Context, tenant string) error {
	limits, err := q.Limits(ctx, tenant)
	if err != nil || limits.RequestsPerSecond == nil {
		return err
	}
	perSecond := *limits.RequestsPerSecond
	q.bucketsMu.Lock()
	b, known := q.buckets[tenant]
	if !known || b.perSecond != perSecond {
		b = bucket{perSecond, rate.NewLimiter(rate.Limit(perSecond), int(perSecond))}
		q.buckets[tenant] = b
	}
	q.bucketsMu.Unlock()
	if !b.Allow() {
		return Exceeded(tenant, LimitRate, perSecond, "it has sent more; wait a second, and try again")
	}
	return nil
}
