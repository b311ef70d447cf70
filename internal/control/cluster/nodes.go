// Package cluster is the control plane's view of Nomad's nodes, jobs and allocations, and of the VMs that the nodes say they run.
package cluster

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"

	"github.com/yurt-sandbox/yurt/internal/coalesce"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/fence"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/sorted"
)

// Nodes is the Nomad clients that run the driver, and the way to each. It is safe for concurrent use.
type Nodes struct {
	// Hosts is what Nomad says of them, by node id.
	Hosts *nomadcall.Feed[map[string]Host]
	// Inventory is what they say themselves.
	Inventory *coalesce.Latest[Inventory]
	// Outlast is fence.Outlast, except in tests, which shorten the wait.
	Outlast func(lease time.Duration) time.Duration

	nomad   *nomad.Client
	dial    func(endpoint string) nodeapi.Node
	log     *slog.Logger
	silent  sync.Map // the ids of the nodes whose last list failed
	missing sync.Map // the id of a node that Nomad does not have, to when that was first seen
}

func NewNodes(client *nomad.Client, dial func(endpoint string) nodeapi.Node, log *slog.Logger) *Nodes {
	ns := &Nodes{nomad: client, dial: dial, log: log, Outlast: fence.Outlast}
	ns.Hosts = &nomadcall.Feed[map[string]Host]{Fetch: ns.fetchHosts}
	ns.Inventory = &coalesce.Latest[Inventory]{Compute: ns.takeInventory}
	return ns
}

// registersWithin is how long a live node takes to notice, by a heartbeat, that Nomad does not know it.
const registersWithin = 2 * time.Minute

// PreparingAttribute is "true" on a node that has yet to fetch the pools' templates.
const PreparingAttribute = "driver.yurt.preparing"

// Down reports whether Nomad has given a node up.
func (ns *Nodes) Down(ctx context.Context, nodeID string) bool {
	hosts, err := ns.Hosts.Fresh(ctx)
	h, known := hosts[nodeID]
	return err == nil && known && !h.Up
}

const (
	// DriverName is the task driver's name in jobs and in a node's fingerprint.
	DriverName         = "yurt"
	endpointAttribute  = "driver.yurt.endpoint"
	templatesAttribute = "driver.yurt.templates"
	// DiskFullAttribute is "true" on a node whose own disk is too full for another sandbox.
	DiskFullAttribute = "driver.yurt.disk_full"
	// StoreFullAttribute is "true" on a node that finds the snapshot store full.
	StoreFullAttribute = "driver.yurt.store_full"

	// AnswerTimeout keeps one hung node from holding up a question that is put to all.
	AnswerTimeout = 10 * time.Second
)

// Host is a Nomad node that runs the driver.
type Host struct {
	Endpoint  string
	Templates []string
	Platform  string   // empty if its driver does not say
	loads     []string // the platforms of all its releases
	Kernel    string   // empty if its driver does not say
	Up        bool
	downSince time.Time // by this replica's clock
	// Closed is set while it is drained or ineligible, and drainedAt is when a drain last began or ended.
	Closed, Draining bool
	drainedAt        time.Time
	unhealthy        bool
	Full             bool // its disk is, which also makes it unhealthy
	Preparing        bool // it has yet to fetch the pools' templates
}

func (ns *Nodes) fetchHosts(q *nomad.QueryOptions, before map[string]Host) (map[string]Host, uint64, error) {
	stubs, meta, err := ns.nomad.Nodes().List(q)
	if err != nil {
		return nil, 0, nomadcall.Failure(err, "list nodes")
	}
	hosts := map[string]Host{}
	for _, stub := range stubs {
		driver := stub.Drivers[DriverName]
		if driver == nil || driver.Attributes[endpointAttribute] == "" {
			continue
		}
		var downSince time.Time
		if stub.Status != nomad.NodeStatusReady {
			downSince = cmp.Or(before[stub.ID].downSince, time.Now())
		}
		hosts[stub.ID] = Host{
			downSince: downSince,
			Endpoint:  driver.Attributes[endpointAttribute],
			Templates: strings.FieldsFunc(driver.Attributes[templatesAttribute], func(r rune) bool { return r == ',' }),
			Platform:  platformOf(driver.Attributes),
			Kernel:    driver.Attributes[hostKernelAttribute],
			loads:     loadsOf(driver.Attributes),
			Up:        stub.Status == nomad.NodeStatusReady,
			Closed:    stub.Drain || stub.SchedulingEligibility == nomad.NodeSchedulingIneligible,
			Draining:  stub.Drain,
			drainedAt: cmp.Or(stub.LastDrain, &nomad.DrainMetadata{}).UpdatedAt,
			unhealthy: !driver.Healthy,
			Full:      driver.Attributes[DiskFullAttribute] == "true",
			Preparing: driver.Attributes[PreparingAttribute] == "true",
		}
	}
	return hosts, meta.LastIndex, nil
}

// Client returns the client of a node. It answers from memory for a node that it knows.
func (ns *Nodes) Client(ctx context.Context, id string) (nodeapi.Node, error) {
	h, known := ns.Hosts.Cached()[id]
	if !known {
		hosts, err := ns.Hosts.Fresh(ctx)
		if err != nil {
			return nil, err
		}
		if h, known = hosts[id]; !known {
			return nil, fault.Wrap(nodeapi.ErrUnreachable, fault.Unavailable, "node %s publishes no endpoint for yurt; `nomad node status -verbose %.8s` shows its driver's health", id, id)
		}
	}
	return ns.dial(h.Endpoint), nil
}

func (ns *Nodes) Call(ctx context.Context, id string, call func(nodeapi.Node) error) error {
	n, err := ns.Client(ctx, id)
	if err != nil {
		return err
	}
	return call(n)
}

// Each calls visit for every node that is up, several at once, and waits for them all.
func (ns *Nodes) Each(ctx context.Context, visit func(ctx context.Context, id string, n nodeapi.Node)) error {
	hosts, err := ns.Hosts.Fresh(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, AnswerTimeout)
	defer cancel()
	var visits errgroup.Group
	visits.SetLimit(64)
	for id, h := range sorted.Map(hosts) {
		if h.Up {
			visits.Go(func() error {
				visit(ctx, id, ns.dial(h.Endpoint))
				return nil
			})
		}
	}
	return visits.Wait()
}

// Templates returns, in order, the templates that some node offers.
func Templates(hosts map[string]Host) []string {
	var names []string
	for _, h := range hosts {
		names = append(names, h.Templates...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Unreachable reports whether err means that a node gave no answer, as opposed to a refusal.
func Unreachable(err error) bool { return errors.Is(err, nodeapi.ErrUnreachable) }

// Open reports whether Nomad would place a slot on the node.
func (h Host) Open() bool { return h.Up && !h.Closed && !h.unhealthy }

func CountOpen(hosts map[string]Host) (n int) {
	for _, h := range hosts {
		if h.Open() {
			n++
		}
	}
	return n
}

// OutlastStart fails until any VM that a node was starting when it went down has frozen itself.
func (ns *Nodes) OutlastStart(nodeID string) error {
	if time.Since(ns.Hosts.Cached()[nodeID].downSince) < ns.Outlast(fence.StartLease) {
		return fault.New(fault.Unavailable, "node %.8s went down while it was starting the sandbox; try again shortly", nodeID)
	}
	return nil
}

// Forgotten reports whether Nomad has not known the node for so long that a live node, missing only because Nomad was
// restored from a backup, would have registered again. Such a node is never Down, so a start there would wait for ever.
func (ns *Nodes) Forgotten(ctx context.Context, nodeID string) bool {
	if _, known := ns.Hosts.Cached()[nodeID]; known {
		return false
	}
	if _, _, err := ns.nomad.Nodes().Info(nodeID, nomadcall.Query(ctx, "")); nomadcall.Status(err) != http.StatusNotFound {
		return false
	}
	since, _ := ns.missing.LoadOrStore(nodeID, time.Now())
	return time.Since(since.(time.Time)) >= ns.Outlast(registersWithin)
}

// Unprepared returns the new nodes that requests are kept from. It gives none if no prepared node is open.
func Unprepared(hosts map[string]Host) (nodes []string) {
	others := false
	for id, h := range sorted.Map(hosts) {
		if h.Open() && h.Preparing {
			nodes = append(nodes, id)
		}
		others = others || (h.Open() && !h.Preparing)
	}
	if !others {
		return nil
	}
	return nodes
}
