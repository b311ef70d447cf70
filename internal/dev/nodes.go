//go:build linux

package dev

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// devNode is one Nomad client with its plugin.
type devNode struct {
	Suffix string // ends the names of its part and directories
	Addr   string // where it listens
	ports  nodePorts
	netns  string // the path of its network namespace, if it has its own
}

// Suffix tells apart the parts of one kind. The first has none, so a stack can grow and shrink on the same data.
func Suffix(index int) string {
	if index == 0 {
		return ""
	}
	return "-" + strconv.Itoa(index+1)
}

func (n devNode) part() string       { return partClient + n.Suffix }
func (n devNode) at(port int) string { return net.JoinHostPort(n.Addr, strconv.Itoa(port)) }

func (s *stack) nodes() []devNode {
	nodes := make([]devNode, max(s.Nodes, 1))
	for i := range nodes {
		nodes[i] = devNode{Suffix: Suffix(i), Addr: "127.0.0.1", ports: *s.state.Ports.node(i)}
		if i < len(s.NodeNetns) {
			nodes[i].Addr, nodes[i].netns, _ = strings.Cut(s.NodeNetns[i], "=")
		}
	}
	return nodes
}

// startNodes starts the Nomad clients side by side.
func (s *stack) startNodes(ctx context.Context) error {
	g := &nodeGroup{nodes: s.nodes(), program: s.host.nomad, dir: s.dir, nomad: s.nomad, token: s.ownNomadToken, started: s.started, say: s.say}
	if err := g.purgeAbsent(ctx); err != nil {
		return fmt.Errorf("removing an earlier run's nodes from Nomad: %w", err)
	}
	stops := make([]func(), len(g.nodes))
	group, ctx := errgroup.WithContext(ctx)
	for i, n := range g.nodes {
		group.Go(func() (err error) { stops[i], err = g.start(ctx, n); return err })
	}
	err := group.Wait()
	s.keepVMs = s.keepVMs || err == nil
	s.onStop(func(ctx context.Context) error {
		var unsaved error
		if err == nil {
			if unsaved = g.pauseSandboxes(ctx); unsaved == nil {
				s.keepVMs = false
				endSlots(context.WithoutCancel(ctx), s.nomad)
			}
		}
		var stopping sync.WaitGroup
		for _, stop := range stops {
			if stop != nil {
				stopping.Go(stop)
			}
		}
		stopping.Wait()
		if unsaved != nil {
			return fmt.Errorf("the VMs are left running, since not all sandboxes could be paused; the next yurt dev takes them back: %w", unsaved)
		}
		return nil
	})
	return err
}

// nodeGroup starts a stack's Nomad clients, and pauses their sandboxes before the clients stop.
type nodeGroup struct {
	nodes   []devNode
	program string // nomad
	dir     *dataDir
	nomad   *nomad.Client
	token   string    // that of nomad
	started time.Time // what the server heard of a driver before this is from an earlier run
	say     func(string, ...any)
}

// purgeAbsent keeps Nomad from placing sandboxes on the nodes that an earlier run had and this one lacks.
func (g *nodeGroup) purgeAbsent(ctx context.Context) error {
	known, _, err := g.nomad.Nodes().List(query(ctx))
	if err != nil {
		return err
	}
	for _, node := range known {
		runs := slices.ContainsFunc(g.nodes, func(n devNode) bool { return n.part() == node.Name })
		if runs || !strings.HasPrefix(node.Name, partClient+"-") {
			continue
		}
		if _, _, err := g.nomad.Nodes().Purge(node.ID, query(ctx)); err != nil {
			return err
		}
	}
	return nil
}

func (g *nodeGroup) start(ctx context.Context, n devNode) (stop func(), err error) {
	client, err := nomadClient("http://"+n.at(n.ports.ClientHTTP), g.token)
	if err != nil {
		return nil, err
	}
	agent := nomadAgent(g.program, g.dir, n.part(), func(ctx context.Context) error { return g.ready(ctx, client, n.at(n.ports.Node)) })
	agent.netns = n.netns
	return supervise(ctx, g.dir, agent, g.say)
}

// ready succeeds once the server can place sandboxes on the client that runs now.
func (g *nodeGroup) ready(ctx context.Context, client *nomad.Client, endpoint string) error {
	// The server remembers the last run's client as ready, so this one has to answer first.
	var self nomad.AgentSelf
	if _, err := client.Raw().Query("/v1/agent/self", &self, query(ctx)); err != nil {
		return err
	}
	node, _, err := g.nomad.Nodes().Info(self.Stats["client"]["node_id"], query(ctx))
	if err != nil {
		return err
	}
	switch driver := node.Drivers["yurt"]; {
	case driver == nil:
		return permanentError{errors.New("Nomad did not load the driver")}
	case driver.Attributes["driver.yurt.disk_full"] == "true" && driver.UpdateTime.After(g.started):
		// The stack starts anyway, so that the user can kill the sandboxes that fill the disk.
		if err := dial(ctx, endpoint); err != nil {
			return err
		}
		g.say("warning: %s", driver.HealthDescription)
	case !driver.Healthy && driver.UpdateTime.After(g.started):
		return permanentError{fmt.Errorf("the driver is unhealthy: %s", driver.HealthDescription)}
	case !driver.Healthy || node.Status != nomad.NodeStatusReady || driver.Attributes["driver.yurt.endpoint"] != endpoint:
		return errors.New("the node has not registered")
	}
	return dial(ctx, endpoint)
}

// pauseWithin allows for a tenant's first pause, which also stores its template.
const pauseWithin = 10 * time.Minute

// pauseSandboxes saves the pools' sandboxes before the stack stops. It asks the nodes itself, since it has an API key
// for only one tenant. The next start's API learns of the pauses from the store, as of any that a node makes.
func (g *nodeGroup) pauseSandboxes(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), pauseWithin)
	defer cancel()
	link, err := nodeapi.NewLink(nodeapi.TLSFiles{CA: g.dir.path("tls", "ca.pem"), Cert: g.dir.path("tls", "api.pem"), Key: g.dir.path("tls", "api-key.pem")})
	if err != nil {
		return err
	}
	defer link.Close()
	var nodes errgroup.Group
	for _, n := range g.nodes {
		nodes.Go(func() error { return g.pauseAll(ctx, link.Node(n.at(n.ports.Node))) })
	}
	return nodes.Wait()
}

func (g *nodeGroup) pauseAll(ctx context.Context, n nodeapi.Node) error {
	var hosted []nodeapi.Sandbox
	// The plugin may just be restarting.
	err := retry(ctx, stopGrace, func(ctx context.Context) (err error) { hosted, err = n.List(ctx); return err })
	var paused []string
	for _, sandbox := range hosted {
		if sandbox.Pool == "" || sandbox.Still || sandbox.Unsavable || (sandbox.State != nodeapi.Running && sandbox.State != nodeapi.Pausing) {
			continue
		}
		g.say("pausing sandbox %s", sandbox.ID)
		switch _, failure := n.Pause(ctx, nodeapi.PauseRequest{ID: sandbox.ID, Kind: snapshot.Pause}); fault.CodeOf(failure) {
		case "":
			paused = append(paused, sandbox.ID)
		case fault.SandboxNotFound: // it has just ended
		default:
			err = errors.Join(err, fmt.Errorf("sandbox %s: %w", sandbox.ID, failure))
		}
	}
	if err != nil {
		return err
	}
	// A node lists a paused sandbox until it has written the pause marker to the store.
	return retry(ctx, time.Minute, func(ctx context.Context) error {
		hosted, err := n.List(ctx)
		if slices.ContainsFunc(hosted, func(sandbox nodeapi.Sandbox) bool { return slices.Contains(paused, sandbox.ID) }) {
			return errors.New("the store has not taken a pause's mark")
		}
		return err
	})
}
