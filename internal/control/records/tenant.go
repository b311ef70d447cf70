package records

import (
	"context"

	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
)

// TenantPoller returns a poller of one tenant's records. It waits on that tenant's journal alone, so it needs no pacing.
func (m *Mirror) TenantPoller(tenant string) nomadcall.Poller {
	return func(ctx context.Context, after uint64) (uint64, error) {
		q := nomadcall.Blocking(ctx, after)
		q.Namespace = tenant
		v, meta, err := m.Nomad.Variables().Peek(JournalPrefix+JournalName, q)
		if err != nil {
			return 0, nomadcall.Failure(err, "read the journal of "+tenant)
		} else if v == nil {
			return meta.LastIndex, nil
		}
		j := nomadvar.Row[journal]{Tenant: tenant, Value: new(journal)}
		if nomadvar.Decode(v, j.Value) != nil { // Poll deals with that
			return meta.LastIndex, nil
		}
		return meta.LastIndex, m.follow(ctx, j)
	}
}
