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
	API        int `json:"api"`
	Vault      int `json:"vault"`
	Nomad      int `json:"nomad"`
	NomadRPC   int `json:"nomad_rpc"`
	NomadSerf  int `json:"nomad_serf"`
	ClientHTTP int `json:"nomad_client"`
	Node       int `json:"node"`
}

var usualPorts = ports{API: 4640, Vault: 8200, Nomad: 4646, NomadRPC: 4647, NomadSerf: 4648, ClientHTTP: 4649, Node: 4650}

func (p *ports) each() []*int {
	return []*int{&p.API, &p.Vault, &p.Nomad, &p.NomadRPC, &p.NomadSerf, &p.ClientHTTP, &p.Node}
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
		usual := *usualPorts.each()[i]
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
