package refill

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/pool"
	"github.com/yurt-sandbox/yurt/internal/control/records"
)

const (
	// manyRecords is where the pause between a replica's looks at all journals begins to delay a refill.
	manyRecords = 500
	// maxFollowed bounds the connections that wait on journals. Nomad allows an address 100 by default.
	maxFollowed = 32
)

// JournalWatch waits on some tenants' own journals, so that the leader hears at once of other replicas' claims.
type JournalWatch struct {
	Records *records.Mirror
	Log     *slog.Logger

	stops map[string]context.CancelFunc // by tenant
}

// Follow goes on with the tenants that keep the most slots warm, until ctx ends or the next call leaves them out.
func (w *JournalWatch) Follow(ctx context.Context, pools map[cluster.JobID]*pool.Pool) {
	if w.Records.Size() < manyRecords {
		pools = nil
	}
	stops := map[string]context.CancelFunc{}
	for _, tenant := range largestTenants(pools) {
		if stops[tenant] = w.stops[tenant]; stops[tenant] == nil {
			var following context.Context
			following, stops[tenant] = context.WithCancel(ctx)
			go nomadcall.Follow(following, w.Log.With("watching", "journal", "tenant", tenant), w.Records.TenantPoller(tenant), func() {})
		}
		delete(w.stops, tenant)
	}
	for _, stop := range w.stops {
		stop()
	}
	w.stops = stops
}

func largestTenants(pools map[cluster.JobID]*pool.Pool) []string {
	warm := map[string]int{}
	for _, p := range pools {
		if p.Warm > 0 {
			warm[p.Tenant] += p.Warm
		}
	}
	tenants := slices.SortedFunc(maps.Keys(warm), func(a, b string) int { return cmp.Or(cmp.Compare(warm[b], warm[a]), cmp.Compare(a, b)) })
	return tenants[:min(len(tenants), maxFollowed)]
}
