package pool

import (
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
)

func TestSilentNodeStopsSweepsOnlyForTenantsWithAPlainJobThere(t *testing.T) {
	// A node whose plugin is down has the driver, and none of its attributes.
	yurt := map[string]*nomad.DriverInfo{cluster.DriverName: {}}
	nodes := []*nomad.NodeListStub{{ID: "plugin down", Drivers: yurt}, {ID: "answers", Drivers: yurt}, {ID: "no yurt"}}
	allocs := cluster.Allocs{
		"1": {Namespace: "unheard", JobID: "plain", NodeID: "plugin down"},
		"2": {Namespace: "has a record", JobID: "slot", NodeID: "plugin down"},
		"3": {Namespace: "heard", JobID: "plain", NodeID: "answers"},
		"4": {Namespace: "heard", JobID: "web", NodeID: "no yurt"},
	}
	jobs := Set{Slots: map[cluster.JobID]*nomad.JobListStub{{Tenant: "has a record", Name: "slot"}: {}}}
	got := tenantsOnSilentNodes(nodes, allocs, cluster.Inventory{Answered: map[string]bool{"answers": true}}, jobs)
	if len(got) != 1 || !got["unheard"] {
		t.Errorf("the tenants are %v", got)
	}
}
