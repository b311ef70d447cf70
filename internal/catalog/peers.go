package catalog

import (
	"context"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/node"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

// retellEvery is how soon a node that has lost the list, or has been upgraded, gets it again.
const retellEvery = time.Minute

// peers tells every node the addresses of Nomad's machines, which its gateways then keep guests from.
type peers struct {
	*Catalog
	clients map[string]clientAddrs // by node id
	addrs   []netip.Addr
	told    sync.Map // node id to when it took addrs
}

type clientAddrs struct {
	modifyIndex uint64
	addrs       []netip.Addr
}

func (c *Catalog) sharePeers(ctx context.Context) {
	p := &peers{Catalog: c, clients: map[string]clientAddrs{}}
	for pause := time.Duration(0); wait.For(ctx, pause) == nil; pause = lookEvery {
		if err := p.share(ctx); err != nil && ctx.Err() == nil {
			c.log.Warn("telling the nodes the cluster's addresses", "error", err)
		}
	}
}

// share sends no list that lacks a machine, since that would open its address.
func (p *peers) share(ctx context.Context) error {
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
	return p.EachNode(ctx, func(ctx context.Context, id string, n node.Node) {
		if at, told := p.told.Load(id); told && time.Since(at.(time.Time)) < retellEvery {
			return
		}
		if err := n.SetPeers(ctx, addrs); err == nil {
			p.told.Store(id, time.Now())
		} else if !unreachable(err) && ctx.Err() == nil { // the survey logs a node that is silent
			p.log.Warn("a node did not take the cluster's addresses", "node", id, "error", err)
		}
	})
}

// list returns, in order, the addresses of Nomad's servers and clients, whether or not they run yurt.
func (p *peers) list(ctx context.Context) (addrs []netip.Addr, _ error) {
	servers, err := p.nomad.Agent().MembersOpts(query(ctx, ""))
	if err != nil {
		return nil, nomadFailure(err, "list servers")
	}
	for _, server := range servers.Members {
		addrs = append(addrs, addrsAmong(server.Addr, server.Tags["rpc_addr"])...)
	}
	stubs, _, err := p.nomad.Nodes().List(query(ctx, ""))
	if err != nil {
		return nil, nomadFailure(err, "list nodes")
	}
	listed := map[string]clientAddrs{}
	for _, stub := range stubs {
		// The list has only the address that a node advertises, which is often not its public one.
		if known, ok := p.clients[stub.ID]; !ok || known.modifyIndex != stub.ModifyIndex {
			client, _, err := p.nomad.Nodes().Info(stub.ID, query(ctx, ""))
			if err != nil {
				return nil, nomadFailure(err, "read node "+stub.ID)
			}
			p.clients[stub.ID] = clientAddrs{stub.ModifyIndex, addrsOf(client)}
		}
		listed[stub.ID] = p.clients[stub.ID]
		addrs = append(addrs, listed[stub.ID].addrs...)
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
