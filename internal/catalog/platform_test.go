package catalog

import (
	"context"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/node"
)

func TestSnapshotGetsASlotOfItsSize(t *testing.T) {
	n := newTenancy(t)
	n.register(n.parsePool())
	n.register(n.parsePool(`name = "big"`, "memory = 1024"))
	for _, test := range []struct {
		home     string
		memory   int
		pool     string
		template string // of a copy of the pool
	}{
		{"big", 1024, "big", ""}, {"gone", 1024, "big", ""}, {"gone", 512, defaultPool, ""},
		{"big", 512, "big", "slim"}, {"gone", 256, defaultPool, "slim"},
	} {
		p := must(n.choose(Order{Home: test.home, From: &node.Origin{}, Shape: Shape{"slim", 1, test.memory, 4096}}))(t)
		if p.pool != test.pool || p.shape.MemoryMiB != test.memory || p.custom != (test.template != "") || (p.custom && p.shape.Template != test.template) {
			t.Errorf("%+v gets pool %s in the shape %+v", test, p.pool, p.shape)
		}
	}
}

func TestSnapshotStartsOnlyOnANodeOfItsPlatform(t *testing.T) {
	w := newWorld(t)
	c := w.replica()
	c.hosts.value = map[string]host{"n1": {endpoint: "n1", up: true, platform: "old"}, "n2": {endpoint: "n2", up: true, platform: "new"}}
	claim := func(ctx context.Context, platform string) (Claimed, error) {
		return c.Claim(ctx, Order{Tenant: w.name, From: &node.Origin{}, Platform: platform})
	}
	for range 10 {
		if got := must(claim(t.Context(), "new"))(t); got.NodeID != "n2" {
			t.Fatalf("it started on %s", got.NodeID)
		}
	}
	_, err := claim(t.Context(), "other")
	wantFault(t, err, fault.NoCapacity, "needs a node with other, and those that are up have new, old")

	id, _, err := c.makeSlot(t.Context(), w.pool.pin([]string{"n2", "n3"}), coldPrefix)
	check(t, err)
	job, _, err := server.root.Jobs().Info(id.name, query(t.Context(), w.name))
	want := nomad.Constraint{LTarget: "${node.unique.id}", Operand: "set_contains_any", RTarget: "n2,n3"}
	if check(t, err); *job.Constraints[len(job.Constraints)-1] != want {
		t.Errorf("a cold slot has the constraints %s", encode(job.Constraints))
	}
}
