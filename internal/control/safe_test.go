package control

import (
	"context"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

func TestTheLastSandboxsMetadataIsUnderTheTenantsKey(t *testing.T) {
	w := newWorld(t)
	ctx, r := t.Context(), w.create("state")
	first := newKeeper(w.replica(), &fakeSets{})
	first.Reaper.PrepareSafes(ctx, must(first.Nodes.Inventory.Get(ctx))(t))

	// This leader knows of no node that has the tenant.
	r.Metadata = map[string]string{"user": "canary"}
	check(t, newKeeper(w.replica(), &fakeSets{}).Reaper.MarkEnded(ctx, r))
	if endings, err := w.repo.Safe(make([]byte, 32), noSafeKey).Endings(ctx); err == nil {
		t.Errorf("the API's own key opens %+v", endings)
	}
	endings := must(w.repo.Safe(make([]byte, 32), func(ctx context.Context, id string) (snapshot.SafeKey, error) {
		return w.keys.SafeKey(ctx, plainKey{}, id)
	}).Endings(ctx))(t)
	if len(endings) != 1 || endings[0].Metadata["user"] != "canary" {
		t.Errorf("the history is %+v", endings)
	}
}
