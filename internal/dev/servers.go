//go:build linux

package dev

import (
	"context"
	"errors"
	"fmt"
	"net"

	"golang.org/x/sync/errgroup"
)

// haServers is the fewest that can lose one and still elect a leader.
const haServers = 3

// planServers refuses --ha on old data: Raft remembers its peers' ports, which a later run may not get again.
func (s *stack) planServers() error {
	switch {
	case len(s.state.Ports.Servers) > 0:
		return fmt.Errorf("%s was made by --ha, and serves one run; choose a new --data-dir", s.dir.real)
	case s.HA && s.state.NomadToken != "":
		return errors.New("--ha needs a new --data-dir")
	case s.HA:
		s.state.Ports.Servers = make([]ServerPorts, haServers)
	}
	return nil
}

// startServers starts Vault's and Nomad's servers side by side.
func (s *stack) startServers(ctx context.Context) error {
	s.say("starting Vault and Nomad, with data in %s", s.dir.real)
	if s.HA {
		if err := s.startBalancers(); err != nil {
			return err
		}
	}
	servers := s.state.Ports.servers()
	stops := make([]func(), 2*len(servers))
	group, starting := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		for index := 0; index < len(servers) && err == nil; index++ { // in turn, as the first makes the unseal key
			stops[index], err = s.vault.start(starting, index)
		}
		return err
	})
	for index := range servers {
		group.Go(func() (err error) { stops[len(servers)+index], err = s.startNomadServer(starting, index); return err })
	}
	err := group.Wait()
	for _, stop := range stops {
		s.finally(stop)
	}
	if err != nil {
		return err
	}
	if err := retry(ctx, readyTimeout, s.bootstrap); err != nil {
		return fmt.Errorf("making Nomad's management token: %w", err)
	}
	return nil
}

func (s *stack) startBalancers() error {
	vault, nomad := balancer{health: "/v1/sys/health?standbyok=true"}, balancer{health: "/v1/agent/health"}
	for _, server := range s.state.Ports.Servers {
		vault.backends = append(vault.backends, loopback(server.Vault))
		nomad.backends = append(nomad.backends, loopback(server.Nomad))
	}
	for port, b := range map[int]balancer{s.state.Ports.Vault: vault, s.state.Ports.Nomad: nomad} {
		listener, err := net.Listen("tcp", loopback(port))
		if err != nil {
			return err
		}
		s.finally(func() { _ = listener.Close() })
		go b.serve(listener)
	}
	return nil
}
