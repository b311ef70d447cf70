package claim

import (
	"context"
	"errors"

	"github.com/yurt-sandbox/yurt/internal/telemetry"
)

var (
	claimCount = telemetry.API.Counter("yurt_claims_total",
		"Slots that creates, resumes and forks took, by whether one was warm or cold.", "tenant", "pool", "slot")
	claimFailures = telemetry.API.Counter("yurt_claim_failures_total", "Creates, resumes and forks that got no slot, by the fault's code.", "tenant", "code")
)

// watchClaim returns the context of a claim, and what to call with its outcome.
func watchClaim(ctx context.Context, tenant string) (context.Context, func(*Claimed, *error)) {
	telemetry.Tag(ctx, "tenant", tenant)
	ctx, end := telemetry.Phase(ctx, "find_slot")
	return ctx, func(claimed *Claimed, err *error) {
		defer end(err)
		if *err != nil {
			if !errors.Is(ctx.Err(), context.Canceled) {
				claimFailures.WithLabelValues(tenant, telemetry.Outcome(*err)).Inc()
			}
			return
		}
		slot := "warm"
		if claimed.ColdReason != "" {
			slot = "cold"
		}
		claimCount.WithLabelValues(tenant, claimed.Pool, slot).Inc()
		telemetry.Tag(ctx, "sandbox", claimed.ID)
		telemetry.Tag(ctx, "node", claimed.NodeID)
		telemetry.Tag(ctx, "slot", slot)
	}
}
