//go:build linux

package dev

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	nomad "github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"

	"github.com/yurt-sandbox/yurt/driver"
)

// devNode is one Nomad client with its plugin.
type devNode struct {
	Suffix string // ends the names of its part and directories
	Addr   string // where it listens
	ports  nodePorts
	netns  string // the path of its network namespace, if it has its own
}

// suffix tells apart the parts of one kind. The first has none, so a stack can grow and shrink on the same data.
func suffix(index int) string {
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
		nodes[i] = devNode{Suffix: suffix(i), Addr: "127.0.0.1", ports: *s.state.Ports.node(i)}
		if i < len(s.NodeNetns) {
			nodes[i].Addr, nodes[i].netns, _ = strings.Cut(s.NodeNetns[i], "=")
		}
	}
	return nodes
}

func (s *stack) checkNodeNetns() error {
	if len(s.NodeNetns) > max(s.Nodes, 1) {
		return errors.New("--node-netns is given more often than there are nodes")
	}
	for _, place := range s.NodeNetns {
		text, path, _ := strings.Cut(place, "=")
		if addr, err := netip.ParseAddr(text); err != nil || !addr.Is4() || !addr.IsLoopback() || !exists(path) {
			return fmt.Errorf("--node-netns is %q; give a loopback address and a network namespace, such as 127.0.1.1=/run/netns/one", place)
		}
	}
	return nil
}

// furnishNode links the plugin, and the first node's booted templates: one machine need not boot each once for every node.
func (s *stack) furnishNode(n devNode) error {
	plugins := s.dir.path("plugins" + n.Suffix)
	if err := errors.Join(os.MkdirAll(plugins, 0o700), link(s.host.plugin, filepath.Join(plugins, "yurt"))); err != nil || n.Suffix == "" {
		return err
	}
	shared, own := driver.SnapshotDir(s.dir.nodeDir()), driver.SnapshotDir(s.dir.nodeDir()+n.Suffix)
	if err := errors.Join(os.MkdirAll(shared, 0o700), os.MkdirAll(filepath.Dir(own), 0o700)); err != nil {
		return err
	}
	if err := os.Symlink(shared, own); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// startNodes starts the Nomad clients side by side.
func (s *stack) startNodes(ctx context.Context) error {
	if err := s.purgeAbsentNodes(ctx); err != nil {
		return fmt.Errorf("removing an earlier run's nodes from Nomad: %w", err)
	}
	nodes := s.nodes()
	stops := make([]func(), len(nodes))
	group, ctx := errgroup.WithContext(ctx)
	for i, n := range nodes {
		group.Go(func() (err error) { stops[i], err = s.startNode(ctx, n); return err })
	}
	err := group.Wait()
	s.keepVMs = s.keepVMs || err == nil
	s.onStop(func(ctx context.Context) error {
		var unsaved error
		if err == nil {
			if unsaved = s.pauseSandboxes(ctx); unsaved == nil {
				s.keepVMs = false
				s.endSlots(context.WithoutCancel(ctx))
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

// purgeAbsentNodes keeps Nomad from placing sandboxes on the nodes that an earlier run had and this one lacks.
func (s *stack) purgeAbsentNodes(ctx context.Context) error {
	known, _, err := s.nomad.Nodes().List(query(ctx))
	if err != nil {
		return err
	}
	for _, node := range known {
		runs := slices.ContainsFunc(s.nodes(), func(n devNode) bool { return n.part() == node.Name })
		if runs || !strings.HasPrefix(node.Name, partClient+"-") {
			continue
		}
		if _, _, err := s.nomad.Nodes().Purge(node.ID, query(ctx)); err != nil {
			return err
		}
	}
	return nil
}

func (s *stack) startNode(ctx context.Context, n devNode) (stop func(), err error) {
	client, err := nomadClient("http://"+n.at(n.ports.ClientHTTP), s.ownNomadToken)
	if err != nil {
		return nil, err
	}
	agent := s.nomadAgent(n.part(), func(ctx context.Context) error { return s.nodeReady(ctx, client, n.at(n.ports.Node)) })
	agent.netns = n.netns
	return supervise(ctx, s.dir, agent, s.say)
}

// nodeReady succeeds once the server can place sandboxes on the client that runs now.
func (s *stack) nodeReady(ctx context.Context, client *nomad.Client, endpoint string) error {
	// The server remembers the last run's client as ready, so this one has to answer first.
	var self nomad.AgentSelf
	if _, err := client.Raw().Query("/v1/agent/self", &self, query(ctx)); err != nil {
		return err
	}
	node, _, err := s.nomad.Nodes().Info(self.Stats["client"]["node_id"], query(ctx))
	if err != nil {
		return err
	}
	switch driver := node.Drivers["yurt"]; {
	case driver == nil:
		return hopeless{errors.New("Nomad did not load the driver")}
	case driver.Attributes["driver.yurt.disk_full"] == "true" && driver.UpdateTime.After(s.started):
		// It must run, so that what fills its disk can be killed.
		if err := dial(ctx, endpoint); err != nil {
			return err
		}
		s.say("warning: %s", driver.HealthDescription)
	case !driver.Healthy && driver.UpdateTime.After(s.started):
		return hopeless{fmt.Errorf("the driver is unhealthy: %s", driver.HealthDescription)}
	case !driver.Healthy || node.Status != nomad.NodeStatusReady || driver.Attributes["driver.yurt.endpoint"] != endpoint:
		return errors.New("the node has not registered")
	}
	return dial(ctx, endpoint)
}
