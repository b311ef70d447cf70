package drain

import (
	"cmp"
	"context"
	"slices"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/control/pool"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/sorted"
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

// BlockersPrefix and a node's id are the path of its Blocker.
const BlockersPrefix = "yurt/drains/"

// Blocker says why sandboxes do not get off a node. The leader stores one for each such node, for `yurt node`.
type Blocker struct {
	// Sandboxes counts those that cannot move. Code and Problem are the fault of the first, by id.
	Sandboxes int        `json:"sandboxes"`
	Code      fault.Code `json:"code"`
	Problem   string     `json:"problem"`
}

func (m *Mover) blockers() map[string]Blocker {
	m.mu.Lock()
	defer m.mu.Unlock()
	blockers := map[string]Blocker{}
	for _, e := range sorted.Map(m.moves) {
		if e.problem != nil {
			b := blockers[e.nodeID]
			if b.Sandboxes++; b.Sandboxes == 1 {
				public := fault.Public(e.problem)
				b.Code, b.Problem = public.Code, public.Message
			}
			blockers[e.nodeID] = b
		}
	}
	return blockers
}

// publishBlockers makes the Variables in the leader's namespace agree with m.blockers.
func (m *Mover) publishBlockers(ctx context.Context) (err error) {
	if m.Namespace == "" {
		return nil
	}
	if m.published == nil {
		if m.published, err = readBlockers(ctx, m.Nomad, m.Namespace); err != nil {
			return err
		}
	}
	blockers := m.blockers()
	for nodeID := range sorted.Map(m.published) {
		if _, blocked := blockers[nodeID]; blocked {
			continue
		}
		if _, err := m.Nomad.Variables().Delete(BlockersPrefix+nodeID, nomadcall.Write(ctx, m.Namespace)); err != nil {
			return nomadcall.Failure(err, "delete "+BlockersPrefix+nodeID)
		}
		delete(m.published, nodeID)
	}
	for nodeID, b := range sorted.Map(blockers) {
		if m.published[nodeID] == b {
			continue
		}
		at := nomadvar.Path{Namespace: m.Namespace, Name: BlockersPrefix + nodeID}
		index, err := nomadvar.Load(ctx, m.Nomad, at, new(Blocker))
		if err == nil {
			_, err = nomadvar.Save(ctx, m.Nomad, at, index, b)
		}
		if err != nil {
			return err
		}
		m.published[nodeID] = b
	}
	return nil
}

// readBlockers returns the blockers stored in a namespace, or in all namespaces, by node id.
func readBlockers(ctx context.Context, client *nomad.Client, namespace string) (map[string]Blocker, error) {
	variables, _, err := client.Variables().PrefixList(BlockersPrefix, nomadcall.Query(ctx, namespace))
	if err != nil {
		return nil, nomadcall.Failure(err, "list "+BlockersPrefix)
	}
	blockers := map[string]Blocker{}
	for _, v := range variables {
		var b Blocker
		index, err := nomadvar.Load(ctx, client, nomadvar.Path{Namespace: v.Namespace, Name: v.Path}, &b)
		if err != nil && !nomadvar.Unreadable(err) {
			return nil, err
		} else if err == nil && index != 0 {
			blockers[strings.TrimPrefix(v.Path, BlockersPrefix)] = b
		}
	}
	return blockers, nil
}
