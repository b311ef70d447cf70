package drain

import (
	"cmp"
	"context"
	"slices"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/pool"
)

// NodeStatus is what an operator sees of a Nomad client that has the driver.
type NodeStatus struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	// State is ready, preparing, full, unhealthy, draining, ineligible or down.
	State   string `json:"state"`
	Version string `json:"version"`
	VMM     string `json:"vmm"`
	// Slots counts the pools' allocations there, warm or in use.
	Slots int `json:"slots"`
	// Problem is why it is unhealthy, or what holds up its drain.
	Problem string   `json:"problem,omitempty"`
	Blocker *Blocker `json:"holdup,omitempty"`
}

// ListNodes asks Nomad alone, so it also works while no API runs.
func ListNodes(ctx context.Context, client *nomad.Client) ([]NodeStatus, error) {
	stubs, _, err := client.Nodes().List(nomadcall.Query(ctx, ""))
	if err != nil {
		return nil, err
	}
	slots, err := pool.SlotsByNode(ctx, client)
	if err != nil {
		return nil, err
	}
	blockers, err := readBlockers(ctx, client, nomad.AllNamespacesNamespace)
	if err != nil {
		return nil, err
	}
	nodes := []NodeStatus{}
	for _, stub := range stubs {
		driver := stub.Drivers[cluster.DriverName]
		if driver == nil {
			continue
		}
		n := NodeStatus{
			ID: stub.ID, Name: stub.Name, State: stateOf(stub, driver), Slots: slots[stub.ID], Version: driver.Attributes["driver.yurt.version"],
			VMM: driver.Attributes["driver.yurt.vmm"] + " " + driver.Attributes["driver.yurt.vmm_version"],
		}
		if blocker, blocked := blockers[stub.ID]; blocked {
			n.Blocker, n.Problem = &blocker, blocker.Problem
		} else if !driver.Healthy {
			n.Problem = driver.HealthDescription
		} else if driver.Attributes[cluster.StoreFullAttribute] == "true" {
			n.Problem = "its snapshot store is full"
		}
		nodes = append(nodes, n)
	}
	slices.SortFunc(nodes, func(a, b NodeStatus) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) })
	return nodes, nil
}

func stateOf(stub *nomad.NodeListStub, driver *nomad.DriverInfo) string {
	switch {
	case stub.Status != nomad.NodeStatusReady:
		return "down"
	case stub.Drain:
		return "draining"
	case stub.SchedulingEligibility == nomad.NodeSchedulingIneligible:
		return "ineligible"
	case driver.Attributes[cluster.DiskFullAttribute] == "true":
		return "full"
	case !driver.Healthy:
		return "unhealthy"
	case driver.Attributes[cluster.PreparingAttribute] == "true":
		return "preparing"
	}
	return "ready"
}
