//go:build linux

package dev

import (
	"cmp"
	"context"
	"net"

	"github.com/yurt-sandbox/yurt/internal/install"
)

func (s *stack) apiListen() string { return cmp.Or(s.Listen, loopback(s.state.Ports.API)) }

// apiAddr is where this machine reaches the API, also when it listens on every address.
func (s *stack) apiAddr() string {
	host, port, _ := net.SplitHostPort(s.apiListen())
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	return "http://" + net.JoinHostPort(host, port)
}

// replicaAddr is the URL of any replica. The first alone serves --listen and --tls-listen.
func (s *stack) replicaAddr(index int) string {
	if index == 0 {
		return s.apiAddr()
	}
	return "http://" + loopback(s.state.Ports.api(index).API)
}

func (s *stack) startAPIs(ctx context.Context) error {
	for index := range max(s.APIs, 1) {
		if err := s.startAPI(ctx, index); err != nil {
			return err
		}
	}
	return nil
}

func (s *stack) startAPI(ctx context.Context, index int) error {
	listen := loopback(s.state.Ports.api(index).API)
	if index == 0 {
		listen = s.apiListen()
	}
	argv := []string{
		s.host.yurt, "api", "--listen", listen, "--store", s.store(), "--operator-tenant", tenant,
		"--audit", s.dir.logFile("audit"),
		"--metrics-listen", loopback(s.state.Ports.api(index).APIMetrics),
		"--link-ca", s.dir.path("tls", "ca.pem"),
		"--link-cert", s.dir.path("tls", "api.pem"),
		"--link-key", s.dir.path("tls", "api-key.pem"),
	}
	if s.Domain != "" {
		argv = append(argv, "--domain", s.Domain)
	}
	if s.TLSListen != "" && index == 0 {
		argv = append(argv, "--tls-listen", s.TLSListen, "--tls-cert", absolute(s.TLSCert), "--tls-key", absolute(s.TLSKey))
	}
	stop, err := supervise(ctx, s.dir, part{
		name: partAPI + Suffix(index),
		argv: argv,
		env: []string{
			"NOMAD_ADDR=" + s.nomadAddr(), "NOMAD_TOKEN=" + s.apiNomadToken, "NOMAD_NAMESPACE=" + install.DefaultNamespace,
			"VAULT_ADDR=" + s.vault.addr(), "VAULT_TOKEN=" + s.apiVaultToken,
		},
		ready: func(ctx context.Context) error { return healthy(ctx, s.replicaAddr(index)+"/healthz") },
	}, s.say)
	s.finally(stop)
	return err
}
