package quota

import (
	"context"

	"golang.org/x/time/rate"
)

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
