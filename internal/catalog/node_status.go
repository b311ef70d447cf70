package catalog

import (
	"cmp"
	"context"
	"log/slog"
	"slices"

	nomad "github.com/hashicorp/nomad/api"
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
	Problem string  `json:"problem,omitempty"`
	Holdup  *Holdup `json:"holdup,omitempty"`
}

// ListNodes asks Nomad alone, so it also works while no API runs.
func ListNodes(ctx context.Context, client *nomad.Client) ([]NodeStatus, error) {
	stubs, _, err := client.Nodes().List(query(ctx, ""))
	if err != nil {
		return nil, err
	}
	slots, err := New(client, nil, nil, slog.New(slog.DiscardHandler)).slotsByNode(ctx)
	if err != nil {
		return nil, err
	}
	holdups, err := readHoldups(ctx, client, nomad.AllNamespacesNamespace)
	if err != nil {
		return nil, err
	}
	nodes := []NodeStatus{}
	for _, stub := range stubs {
		driver := stub.Drivers[driverName]
		if driver == nil {
			continue
		}
		n := NodeStatus{
			ID: stub.ID, Name: stub.Name, State: stateOf(stub, driver), Slots: slots[stub.ID], Version: driver.Attributes["driver.yurt.version"],
			VMM: driver.Attributes["driver.yurt.vmm"] + " " + driver.Attributes["driver.yurt.vmm_version"],
		}
		if holdup, held := holdups[stub.ID]; held {
			n.Holdup, n.Problem = &holdup, holdup.Problem
		} else if !driver.Healthy {
			n.Problem = driver.HealthDescription
		} else if driver.Attributes[storeFullAttribute] == "true" {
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
	case driver.Attributes[diskFullAttribute] == "true":
		return "full"
	case !driver.Healthy:
		return "unhealthy"
	case driver.Attributes[preparingAttribute] == "true":
		return "preparing"
	}
	return "ready"
}

func (c *Catalog) slotsByNode(ctx context.Context) (map[string]int, error) {
	jobs, err := c.jobs.fresh(ctx)
	if err != nil {
		return nil, err
	}
	allocs, err := c.allocs.fresh(ctx)
	counts := map[string]int{}
	for _, alloc := range allocs {
		if jobs.slots[jobID{alloc.Namespace, alloc.JobID}] != nil {
			counts[alloc.NodeID]++
		}
	}
	return counts, err
}
