package control

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/claim"
	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/pool"
	"github.com/yurt-sandbox/yurt/internal/control/quota"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
)

// slotPins notes to which nodes each job that is registered is held, or "any".
type slotPins struct {
	seen   []string
	refuse bool
}

func (p *slotPins) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Method == http.MethodPut && r.URL.Path == "/v1/jobs" {
		body, err := io.ReadAll(r.Body)
		var request nomad.JobRegisterRequest
		if err != nil || json.Unmarshal(body, &request) != nil {
			return nil, errDown
		}
		r.Body, p.seen = io.NopCloser(bytes.NewReader(body)), append(p.seen, "any")
		for _, c := range request.Job.Constraints {
			if c.LTarget == pool.NodeIDAttribute {
				p.seen[len(p.seen)-1] = c.RTarget
			}
		}
		if p.refuse {
			return nil, errDown
		}
	}
	return http.DefaultTransport.RoundTrip(r)
}

func TestSnapshotPrefersAKernelNoOlderThanItsOwn(t *testing.T) {
	w := newWorld(t)
	pins := &slotPins{}
	c := w.replicaOn(&wire{next: pins})
	hosts := map[string]cluster.Host{
		"n1": {Endpoint: "n1", Up: true, Kernel: "5.10.0"}, "n2": {Endpoint: "n2", Up: true, Kernel: "6.8.0"},
		"drained": {Endpoint: "drained", Up: true, Closed: true, Kernel: "6.1.0"},
	}
	c.Nodes.Hosts.Value, c.Nodes.Hosts.Fetch = hosts, func(*nomad.QueryOptions, map[string]cluster.Host) (map[string]cluster.Host, uint64, error) {
		return hosts, 1, nil
	}
	want := func(kernel, nodeID string) {
		t.Helper()
		c.Claimer.NoteLoad("snapshot", "n1") // which has its data
		order := claim.Order{Tenant: w.name, Grant: quota.Unlimited(), From: &nodeapi.Origin{Snapshot: "snapshot"}, HostKernel: kernel}
		if got := must(c.Claimer.Claim(t.Context(), order))(t); got.NodeID != nodeID {
			t.Errorf("a snapshot of kernel %q started on %s, want %s", kernel, got.NodeID, nodeID)
		}
	}
	want("6.1.0", "n2")
	want("", "n1")
	want("5.10.0", "n1")
	want("7.0.0", "n1")

	// This Nomad has no clients, and so no room for a new slot.
	w.full = "n2"
	if want("6.1.0", "n1"); !slices.Equal(pins.seen, []string{"n2"}) {
		t.Errorf("before it took the older node, it tried slots on %q", pins.seen)
	}
	*pins = slotPins{refuse: true}
	_, err := c.Claimer.Reserve(t.Context(), lifecycle.Record{Tenant: w.name, Pool: w.pool.PoolName, NodeID: "drained", Template: "base"}, pool.ReservedPrefix+"1")
	if !slices.Equal(slices.Compact(pins.seen), []string{"n2", "any"}) {
		t.Errorf("a move tried slots on %q, and ended with %v", pins.seen, err)
	}
}
