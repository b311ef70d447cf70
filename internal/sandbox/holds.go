package sandbox

import (
	"context"
	"time"

	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

const (
	releaseAgainEvery = 5 * time.Second
	releaseTimeout    = 10 * time.Second
)

// releaseHold closes a lineage, now or once the store is back. Until then the collector keeps its sandbox's snapshots.
func (h *Host) releaseHold(ctx context.Context, lineage *snapshot.Lineage) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
	defer cancel()
	if err := lineage.Close(ctx); err != nil {
		h.log.Warn("cannot release a hold on the store, and will try again", "error", err)
		h.unreleased.Store(lineage, time.Now())
	}
}

// releaseHoldsAgain is safe however late it is, since no later VM takes the name of an earlier one's hold.
func (h *Host) releaseHoldsAgain(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, releaseTimeout)
	defer cancel()
	h.unreleased.Range(func(lineage, since any) bool {
		if time.Since(since.(time.Time)) > snapshot.HoldGrace || lineage.(*snapshot.Lineage).Close(ctx) == nil {
			h.unreleased.Delete(lineage)
		}
		return true
	})
}
