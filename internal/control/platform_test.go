package control

import (
	"context"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/claim"
	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/pool"
	"github.com/yurt-sandbox/yurt/internal/control/quota"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/spec"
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
		{"big", 1024, "big", ""}, {"gone", 1024, "big", ""}, {"gone", 512, pool.DefaultPool, ""},
		{"big", 512, "big", "slim"}, {"gone", 256, pool.DefaultPool, "slim"},
	} {
		p := must(n.choose(claim.Order{Home: test.home, From: &nodeapi.Origin{}, Shape: spec.Shape{Template: "slim", VCPUs: 1, MemoryMiB: test.memory, DiskMiB: 4096}}))(t)
		if p.PoolName != test.pool || p.Shape.MemoryMiB != test.memory || p.Custom != (test.template != "") || (p.Custom && p.Shape.Template != test.template) {
			t.Errorf("%+v gets pool %s in the shape %+v", test, p.PoolName, p.Shape)
		}
	}
}

func TestSnapshotStartsOnlyOnANodeOfItsPlatform(t *testing.T) {
	w := newWorld(t)
	c := w.replica()
	c.Nodes.Hosts.Value = map[string]cluster.Host{"n1": {Endpoint: "n1", Up: true, Platform: "old"}, "n2": {Endpoint: "n2", Up: true, Platform: "new"}}
	claimOn := func(ctx context.Context, platform string) (claim.Claimed, error) {
		return c.Claimer.Claim(ctx, claim.Order{Grant: quota.Unlimited(), Tenant: w.name, From: &nodeapi.Origin{}, Platform: platform})
	}
	for range 10 {
		if got := must(claimOn(t.Context(), "new"))(t); got.NodeID != "n2" {
			t.Fatalf("it started on %s", got.NodeID)
		}
	}
	_, err := claimOn(t.Context(), "other")
	wantFault(t, err, fault.NoCapacity, "needs a node with other, and those that are up have new, old")

	id, _, err := c.Pools.MakeSlot(t.Context(), w.pool.Pin([]string{"n2", "n3"}), pool.ColdPrefix)
	check(t, err)
	job, _, err := server.root.Jobs().Info(id.Name, nomadcall.Query(t.Context(), w.name))
	want := nomad.Constraint{LTarget: "${node.unique.id}", Operand: "set_contains_any", RTarget: "n2,n3"}
	if check(t, err); *job.Constraints[len(job.Constraints)-1] != want {
		t.Errorf("a cold slot has the constraints %s", encode(job.Constraints))
	}
}
