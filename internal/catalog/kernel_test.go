package catalog

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/node"
)

func TestKernelsAreOrderedByTheirNumbers(t *testing.T) {
	hosts := map[string]host{
		"a": {up: true, kernel: "5.15.0-105-generic"}, "b": {up: true, kernel: "6.1.0-9-amd64"}, "c": {up: true, kernel: "6.1.0-18-cloud-amd64"},
		"d": {up: true, kernel: "6.12.5+deb13-amd64"}, "drained": {up: true, closed: true, kernel: "7.0"}, "old plugin": {up: true},
	}
	for kernel, want := range map[string][]string{
		"": nil, "5.15.0-91-generic": {"a", "b", "c", "d"}, "6.1.0-18-amd64": {"c", "d"}, "6.2.0": {"d"}, "6.13": nil,
	} {
		if got := preferredNodes(hosts, nil, kernel); !slices.Equal(got, want) {
			t.Errorf("%q prefers %v, want %v", kernel, got, want)
		}
	}
	if got := preferredNodes(hosts, []string{"a", "c"}, "6.1.0-18-amd64"); !slices.Equal(got, []string{"c"}) {
		t.Errorf("of two capable nodes, %v are preferred", got)
	}
}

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
			if c.LTarget == nodeIDAttribute {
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
	c, pins := w.replica(), &slotPins{}
	c.nomad = must(nomad.NewClient(&nomad.Config{Address: server.address, SecretID: w.token, HttpClient: &http.Client{Transport: pins}}))(t)
	hosts := map[string]host{
		"n1": {endpoint: "n1", up: true, kernel: "5.10.0"}, "n2": {endpoint: "n2", up: true, kernel: "6.8.0"},
		"drained": {endpoint: "drained", up: true, closed: true, kernel: "6.1.0"},
	}
	c.hosts.value, c.hosts.fetch = hosts, func(*nomad.QueryOptions, map[string]host) (map[string]host, uint64, error) { return hosts, 1, nil }
	want := func(kernel, platform, nodeID string) {
		t.Helper()
		c.loads.note("snapshot", "n1") // which has its data
		order := Order{Tenant: w.name, From: &node.Origin{Snapshot: "snapshot", Disk: platform == DiskPlatform}, Platform: platform, HostKernel: kernel}
		if got := must(c.Claim(t.Context(), order))(t); got.NodeID != nodeID {
			t.Errorf("a snapshot of kernel %q started on %s, want %s", kernel, got.NodeID, nodeID)
		}
	}
	want("6.1.0", "", "n2")
	want("", "", "n1")
	want("5.10.0", "", "n1")
	want("7.0.0", "", "n1")
	want("6.1.0", DiskPlatform, "n1")

	// This Nomad has no clients, and so no room for a new slot.
	w.full = "n2"
	if want("6.1.0", "", "n1"); !slices.Equal(pins.seen, []string{"n2"}) {
		t.Errorf("before it took the older node, it tried slots on %q", pins.seen)
	}
	*pins = slotPins{refuse: true}
	_, err := c.findRoom(t.Context(), Record{Tenant: w.name, Pool: w.pool.pool, NodeID: "drained", Template: "base"}, reservedPrefix+"1")
	if !slices.Equal(slices.Compact(pins.seen), []string{"n2", "any"}) {
		t.Errorf("a move tried slots on %q, and ended with %v", pins.seen, err)
	}
}
