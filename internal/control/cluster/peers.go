package cluster

import (
	"context"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

const checkEvery = 5 * time.Second

// retellEvery is how soon a node that has lost the list, or has been upgraded, gets it again.
const retellEvery = time.Minute

// Peers tells every node the addresses of Nomad's machines, which its gateways then keep guests from.
type Peers struct {
	Nodes *Nodes

	clients map[string]clientAddrs // by node id
	addrs   []netip.Addr
	told    sync.Map // node id to when it took addrs
}

type clientAddrs struct {
	modifyIndex uint64
	addrs       []netip.Addr
}

// Run tells the nodes every few seconds what has changed, until ctx ends.
func (p *Peers) Run(ctx context.Context) {
	for pause := time.Duration(0); wait.For(ctx, pause) == nil; pause = checkEvery {
		if err := p.share(ctx); err != nil && ctx.Err() == nil {
			p.Nodes.log.Warn("telling the nodes the cluster's addresses", "error", err)
		}
	}
}

// share sends no list that lacks a machine, since guests could then reach that machine.
func (p *Peers) share(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	addrs, err := p.list(ctx)
	if err != nil {
		return err
	}
	if !slices.Equal(addrs, p.addrs) {
		p.addrs = addrs
		p.told.Clear()
	}
	return p.Nodes.Each(ctx, func(ctx context.Context, id string, n nodeapi.Node) {
		if at, told := p.told.Load(id); told && time.Since(at.(time.Time)) < retellEvery {
			return
		}
		if err := n.SetPeers(ctx, addrs); err == nil {
			p.told.Store(id, time.Now())
		} else if !Unreachable(err) && ctx.Err() == nil { // takeInventory logs a node that is silent
			p.Nodes.log.Warn("a node did not take the cluster's addresses", "node", id, "error", err)
		}
	})
}

// list returns, in order, the addresses of Nomad's servers and clients, whether or not they run yurt.
func (p *Peers) list(ctx context.Context) (addrs []netip.Addr, _ error) {
	servers, err := p.Nodes.nomad.Agent().MembersOpts(nomadcall.Query(ctx, ""))
	if err != nil {
		return nil, nomadcall.Failure(err, "list servers")
	}
	for _, server := range servers.Members {
		addrs = append(addrs, addrsAmong(server.Addr, server.Tags["rpc_addr"])...)
	}
	stubs, _, err := p.Nodes.nomad.Nodes().List(nomadcall.Query(ctx, ""))
	if err != nil {
		return nil, nomadcall.Failure(err, "list nodes")
	}
	listed := map[string]clientAddrs{}
	for _, stub := range stubs {
		// The list has only the address that a node advertises, which is often not its public one.
		known, ok := p.clients[stub.ID]
		if !ok || known.modifyIndex != stub.ModifyIndex {
			client, _, err := p.Nodes.nomad.Nodes().Info(stub.ID, nomadcall.Query(ctx, ""))
			if err != nil {
				return nil, nomadcall.Failure(err, "read node "+stub.ID)
			}
			known = clientAddrs{stub.ModifyIndex, addrsOf(client)}
		}
		listed[stub.ID] = known
		addrs = append(addrs, known.addrs...)
	}
	p.clients = listed
	slices.SortFunc(addrs, netip.Addr.Compare)
	return slices.Compact(addrs), nil
}

// addrsOf returns what a client advertises, and what Nomad found on its interface or learned from its cloud.
func addrsOf(client *nomad.Node) []netip.Addr {
	texts := []string{client.HTTPAddr, client.Attributes[endpointAttribute]}
	for name, value := range client.Attributes {
		if strings.HasPrefix(name, "unique.network.") || strings.HasPrefix(name, "unique.platform.") {
			texts = append(texts, value)
		}
	}
	if client.NodeResources != nil {
		for _, network := range client.NodeResources.Networks {
			texts = append(texts, network.IP)
		}
	}
	return addrsAmong(texts...)
}

// addrsAmong picks the texts that are an address, with or without a port.
func addrsAmong(texts ...string) (addrs []netip.Addr) {
	for _, text := range texts {
		if addr, err := netip.ParseAddr(text); err == nil {
			addrs = append(addrs, addr)
		} else if withPort, err := netip.ParseAddrPort(text); err == nil {
			addrs = append(addrs, withPort.Addr())
		}
	}
	return addrs
}
