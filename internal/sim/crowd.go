package sim

import (
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/pool"
	"github.com/yurt-sandbox/yurt/internal/control/records"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

// itemListed counts what the lists of Nomad and of the crowd's nodes have returned.
const itemListed = "item listed"

// crowd is the bulk of a large cluster: nodes that run no code and have no room left, and their sandboxes, which do nothing.
// It is added before the world runs, and never changes.
type crowd struct {
	nodes   map[string][]nodeapi.Sandbox
	stubs   []nodeStub
	records []records.Row
	// delay is how long its nodes take to list their sandboxes.
	delay time.Duration
}

// addCrowd gives each of the sandboxes a job of the pool, an allocation, a record and a place in its node's list.
func (w *world) addCrowd(nodes, sandboxes int) {
	n, c, model := w.nomad, &w.crowd, w.machines[0]
	c.nodes = map[string][]nodeapi.Sandbox{}
	for i := range nodes {
		name := fmt.Sprint("full", i)
		drivers := json.RawMessage(strings.ReplaceAll(string(model.stub.Drivers), model.name, name))
		c.nodes[name], c.stubs = nil, append(c.stubs, nodeStub{ID: name, Status: nomad.NodeStatusReady, Drivers: drivers})
	}
	n.touch("nodes")
	meta := map[string]string{pool.PoolMeta: poolName, pool.RevisionMeta: pool.RevisionOf(n.job(poolName).spec)}
	for i := range sandboxes {
		index := n.touch("jobs", "allocations", "vars", records.Prefix)
		// The ids sort last, so that whoever needs any node of the tenant's asks a real one.
		r := &lifecycle.Record{
			ID: fmt.Sprintf("izzzzzzzzzz%010d", i), Tenant: tenant, Pool: poolName, NodeID: c.stubs[i%nodes].ID,
			JobID: fmt.Sprint(poolName, "/dispatch-", index), AllocID: fmt.Sprint("alloc", index),
		}
		n.jobs = append(n.jobs, &job{ID: r.JobID, Namespace: tenant, Status: "running", Meta: meta, CreateIndex: index, JobModifyIndex: index, placed: true})
		n.allocs = append(n.allocs, &alloc{
			ID: r.AllocID, Namespace: tenant, JobID: r.JobID, NodeID: r.NodeID, CreateIndex: index,
			DesiredStatus: nomad.AllocDesiredStatusRun, ClientStatus: nomad.AllocClientStatusRunning,
		})
		n.variables[records.Prefix+r.ID] = &nomad.Variable{ModifyIndex: index}
		c.records = append(c.records, records.Row{Tenant: tenant, Name: r.ID, Index: index, Value: r, Stored: r})
		c.nodes[r.NodeID] = append(c.nodes[r.NodeID], nodeapi.Sandbox{
			ID: r.ID, Tenant: tenant, State: nodeapi.Running, Pool: poolName, JobID: r.JobID, AllocID: r.AllocID,
		})
	}
}

// fullNode is a replica's way to a node of the crowd. It embeds the interface for the calls that such a node must not get.
type fullNode struct {
	nodeapi.Node
	from      *process
	name      string
	sandboxes []nodeapi.Sandbox
}

func (n fullNode) List(ctx context.Context) ([]nodeapi.Sandbox, error) {
	if err := wait.For(ctx, n.from.w.crowd.delay); err != nil {
		return nil, err
	}
	return get(ctx, n.from, n.name, "list", func() ([]nodeapi.Sandbox, error) {
		n.from.w.result.Counts[itemListed] += len(n.sandboxes)
		return n.sandboxes, nil
	})
}

func (n fullNode) SetPeers(ctx context.Context, _ []netip.Addr) error {
	return n.from.do(ctx, n.name, "set peers", func() error { return nil })
}
