//go:build linux

package dev

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
)

// ports are the loopback ports of a stack.
type ports struct {
	Vault     int `json:"vault"`
	Nomad     int `json:"nomad"`
	NomadRPC  int `json:"nomad_rpc"`
	NomadSerf int `json:"nomad_serf"`

	apiPorts
	nodePorts
	MoreAPIs  []apiPorts  `json:"more_apis,omitempty"`
	MoreNodes []nodePorts `json:"more_nodes,omitempty"`
	// Servers are those of --ha. Vault and Nomad above are then their load balancers.
	Servers []ServerPorts `json:"servers,omitempty"`
}

// ServerPorts are those of one Vault server and one Nomad server.
type ServerPorts struct {
	Vault        int `json:"vault"`
	VaultCluster int `json:"vault_cluster"`
	Nomad        int `json:"nomad"`
	NomadRPC     int `json:"nomad_rpc"`
	NomadSerf    int `json:"nomad_serf"`
}

type apiPorts struct {
	API        int `json:"api"`
	APIMetrics int `json:"api_metrics"`
}

type nodePorts struct {
	ClientHTTP  int `json:"nomad_client"`
	Node        int `json:"node"`
	NodeMetrics int `json:"node_metrics"`
}

var usualPorts = ports{
	Vault: 8200, Nomad: 4646, NomadRPC: 4647, NomadSerf: 4648,
	apiPorts: apiPorts{API: 4640, APIMetrics: 4641}, nodePorts: nodePorts{ClientHTTP: 4649, Node: 4650, NodeMetrics: 4651},
}

func (p *apiPorts) each() []*int  { return []*int{&p.API, &p.APIMetrics} }
func (p *nodePorts) each() []*int { return []*int{&p.ClientHTTP, &p.Node, &p.NodeMetrics} }

func (p *ports) each() []*int {
	all := slices.Concat([]*int{&p.Vault, &p.Nomad, &p.NomadRPC, &p.NomadSerf}, p.apiPorts.each(), p.nodePorts.each())
	for i := range p.MoreAPIs {
		all = append(all, p.MoreAPIs[i].each()...)
	}
	for i := range p.MoreNodes {
		all = append(all, p.MoreNodes[i].each()...)
	}
	for i := range p.Servers {
		server := &p.Servers[i]
		all = append(all, &server.Vault, &server.VaultCluster, &server.Nomad, &server.NomadRPC, &server.NomadSerf)
	}
	return all
}

func (p *ports) servers() []ServerPorts {
	if len(p.Servers) > 0 {
		return p.Servers
	}
	return []ServerPorts{{Vault: p.Vault, Nomad: p.Nomad, NomadRPC: p.NomadRPC, NomadSerf: p.NomadSerf}}
}

func (p *ports) api(index int) *apiPorts {
	if index == 0 {
		return &p.apiPorts
	}
	return &p.MoreAPIs[index-1]
}

func (p *ports) node(index int) *nodePorts {
	if index == 0 {
		return &p.nodePorts
	}
	return &p.MoreNodes[index-1]
}

// grow makes room for the ports of so many nodes and replicas.
func (p *ports) grow(nodes, apis int) {
	p.MoreNodes = append(p.MoreNodes, make([]nodePorts, max(0, nodes-1-len(p.MoreNodes)))...)
	p.MoreAPIs = append(p.MoreAPIs, make([]apiPorts, max(0, apis-1-len(p.MoreAPIs)))...)
}

// usual has the first choice for each of p's ports. Parts of one kind have the same, and so end up a block apart.
func (p *ports) usual() *ports {
	usual := usualPorts
	usual.MoreAPIs = slices.Repeat([]apiPorts{usual.apiPorts}, len(p.MoreAPIs))
	usual.MoreNodes = slices.Repeat([]nodePorts{usual.nodePorts}, len(p.MoreNodes))
	usual.Servers = slices.Repeat([]ServerPorts{{usual.Vault, usual.Vault + 1, usual.Nomad, usual.NomadRPC, usual.NomadSerf}}, len(p.Servers))
	return &usual
}

// A port that is taken gives way to the same one in a later block, well below the ephemeral range.
const portBlock, portBlocks = 20, 100

// reserve keeps each port of the last run if it is free, and finds another if not.
// No other stack picks these ports until release is called.
func (p *ports) reserve(avoid ...int) (release func(), err error) {
	take := func(port int) (io.Closer, error) {
		if slices.Contains(avoid, port) {
			return nil, errors.New("the port is meant for something else")
		}
		return claimPort(port)
	}
	var claims []io.Closer
	release = func() {
		for _, claim := range claims {
			_ = claim.Close()
		}
	}
	for i, port := range p.each() {
		usual := *p.usual().each()[i]
		*port = cmp.Or(*port, usual)
		claim, err := take(*port)
		for block := 0; err != nil && block < portBlocks; block++ {
			*port = usual + block*portBlock
			claim, err = take(*port)
		}
		if err != nil {
			release()
			return nil, fmt.Errorf("no free port from %d up: %w", usual, err)
		}
		claims = append(claims, claim)
	}
	return release, nil
}

// claimPort checks that a port is free. A part binds it only later, so an abstract
// socket, which ends with this process, warns other stacks off in the meantime.
func claimPort(port int) (io.Closer, error) {
	claim, err := net.ListenPacket("unixgram", "@yurt-dev/port/"+strconv.Itoa(port))
	if err != nil {
		return nil, err
	}
	if err := checkFree(loopback(port)); err != nil {
		return nil, errors.Join(err, claim.Close())
	}
	return claim, nil
}

func checkFree(addr string) error {
	tcp, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	defer tcp.Close()
	udp, err := net.ListenPacket("udp", addr)
	if err != nil {
		return err
	}
	return udp.Close()
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

// portOf returns 0 for an address that has no port.
func portOf(addr string) int {
	_, text, _ := net.SplitHostPort(addr)
	port, _ := strconv.Atoi(text)
	return port
}
