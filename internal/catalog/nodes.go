package catalog

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/node"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

const (
	driverName         = "yurt"
	endpointAttribute  = "driver.yurt.endpoint"
	templatesAttribute = "driver.yurt.templates"
	diskFullAttribute  = "driver.yurt.disk_full"
	storeFullAttribute = "driver.yurt.store_full"

	// answerWithin keeps one hung node from holding up a question that is put to all.
	answerWithin = 10 * time.Second
)

// host is a Nomad node that runs the driver.
type host struct {
	endpoint  string
	templates []string
	platform  string   // empty if its driver does not say
	loads     []string // the platforms of all its releases
	kernel    string   // empty if its driver does not say
	up        bool
	downSince time.Time // by this replica's clock
	// closed is set while it is drained or ineligible, and drainedAt is when a drain last began or ended.
	closed, draining bool
	drainedAt        time.Time
	unhealthy        bool
	full             bool // its disk is, which also makes it unhealthy
	preparing        bool // it has yet to fetch the pools' templates
}

func (c *Catalog) fetchHosts(q *nomad.QueryOptions, before map[string]host) (map[string]host, uint64, error) {
	stubs, meta, err := c.nomad.Nodes().List(q)
	if err != nil {
		return nil, 0, nomadFailure(err, "list nodes")
	}
	hosts := map[string]host{}
	for _, stub := range stubs {
		driver := stub.Drivers[driverName]
		if driver == nil || driver.Attributes[endpointAttribute] == "" {
			continue
		}
		var downSince time.Time
		if stub.Status != nomad.NodeStatusReady {
			downSince = cmp.Or(before[stub.ID].downSince, time.Now())
		}
		hosts[stub.ID] = host{
			downSince: downSince,
			endpoint:  driver.Attributes[endpointAttribute],
			templates: strings.FieldsFunc(driver.Attributes[templatesAttribute], func(r rune) bool { return r == ',' }),
			platform:  platformOf(driver.Attributes),
			kernel:    driver.Attributes[hostKernelAttribute],
			loads:     loadsOf(driver.Attributes),
			up:        stub.Status == nomad.NodeStatusReady,
			closed:    stub.Drain || stub.SchedulingEligibility == nomad.NodeSchedulingIneligible,
			draining:  stub.Drain,
			drainedAt: cmp.Or(stub.LastDrain, &nomad.DrainMetadata{}).UpdatedAt,
			unhealthy: !driver.Healthy,
			full:      driver.Attributes[diskFullAttribute] == "true",
			preparing: driver.Attributes[preparingAttribute] == "true",
		}
	}
	return hosts, meta.LastIndex, nil
}

func platformOf(attributes map[string]string) string {
	m := snapshot.Machine{VMM: attributes["driver.yurt.vmm"], VMMVersion: attributes["driver.yurt.vmm_version"], CPU: attributes["driver.yurt.cpu"]}
	if m.CPU == "" {
		return ""
	}
	return m.Platform()
}

// Node returns the client of a node. It answers from memory for a node that it knows.
func (c *Catalog) Node(ctx context.Context, id string) (node.Node, error) {
	h, known := c.hosts.cached()[id]
	if !known {
		hosts, err := c.hosts.fresh(ctx)
		if err != nil {
			return nil, err
		}
		if h, known = hosts[id]; !known {
			return nil, fault.Wrap(node.ErrUnreachable, fault.Unavailable, "node %s publishes no endpoint for yurt; `nomad node status -verbose %.8s` shows its driver's health", id, id)
		}
	}
	return c.dial(h.endpoint), nil
}

// EachNode calls visit for every node that is up, several at once, and waits for them all.
func (c *Catalog) EachNode(ctx context.Context, visit func(ctx context.Context, id string, n node.Node)) error {
	hosts, err := c.hosts.fresh(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, answerWithin)
	defer cancel()
	var visits errgroup.Group
	visits.SetLimit(64)
	for id, h := range hosts {
		if h.up {
			visits.Go(func() error {
				visit(ctx, id, c.dial(h.endpoint))
				return nil
			})
		}
	}
	return visits.Wait()
}

// templates returns, in order, the templates that some node offers.
func templates(hosts map[string]host) []string {
	var names []string
	for _, h := range hosts {
		names = append(names, h.templates...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// roster is what the nodes say that they run.
type roster struct {
	answered  map[string]bool   // by node id
	sandboxes map[string]hosted // by sandbox id, in its latest generation
	allocs    map[string]hosted // by allocation id
}

// hosted is a slot or a sandbox, and where it is.
type hosted struct {
	node.Sandbox
	nodeID string
}

func (c *Catalog) takeRoster(ctx context.Context) (roster, error) {
	r := roster{answered: map[string]bool{}, sandboxes: map[string]hosted{}, allocs: map[string]hosted{}}
	var mu sync.Mutex
	err := c.EachNode(ctx, func(ctx context.Context, id string, n node.Node) {
		sandboxes, err := n.List(ctx)
		if c.logSilence(id, err); err != nil {
			return
		}
		mu.Lock()
		defer mu.Unlock()
		r.answered[id] = true
		for _, s := range sandboxes {
			r.allocs[s.AllocID] = hosted{s, id}
			if s.Generation >= r.sandboxes[s.ID].Generation {
				r.sandboxes[s.ID] = hosted{s, id}
			}
		}
	})
	return r, err
}

// logSilence logs when a node stops answering and when it is back, and not at each survey in between.
func (c *Catalog) logSilence(id string, err error) {
	if err == nil {
		if _, was := c.silent.LoadAndDelete(id); was {
			c.log.Info("a node lists its sandboxes again", "node", id)
		}
	} else if _, already := c.silent.LoadOrStore(id, true); !already {
		c.log.Warn("a node did not list its sandboxes", "node", id, "error", err)
	}
}

// unheardTenants returns those that may have a sandbox which neither a record nor the roster shows: a plain job's, on a
// node that did not answer. It reads Nomad's own list, since a node whose plugin is down has no endpoint, and is not among the hosts.
func (c *Catalog) unheardTenants(ctx context.Context, allocs allocSet, r roster) (map[string]bool, error) {
	stubs, _, err := c.nomad.Nodes().List(query(ctx, ""))
	if err != nil {
		return nil, nomadFailure(err, "list nodes")
	}
	return tenantsOnSilentNodes(stubs, allocs, r, c.jobs.cached()), nil
}

func tenantsOnSilentNodes(nodes []*nomad.NodeListStub, allocs allocSet, r roster, jobs jobSet) map[string]bool {
	silent, tenants := map[string]bool{}, map[string]bool{}
	for _, n := range nodes {
		silent[n.ID] = n.Drivers[driverName] != nil && !r.answered[n.ID]
	}
	for _, alloc := range allocs {
		if silent[alloc.NodeID] && jobs.slots[jobID{alloc.Namespace, alloc.JobID}] == nil {
			tenants[alloc.Namespace] = true
		}
	}
	return tenants
}

func unreachable(err error) bool { return errors.Is(err, node.ErrUnreachable) }
