//go:build linux

package dev

import (
	"context"
	"crypto/tls"
	"fmt"
	"slices"

	"github.com/yurt-sandbox/yurt/internal/egress"
	"github.com/yurt-sandbox/yurt/internal/template"
)

// checkOptions tries each option on the code that will use it. Left to a part, a mistake would show late, and only in its log.
func (s *stack) checkOptions(context.Context) error {
	if err := s.checkNodeNetns(); err != nil {
		return err
	}
	if s.Template != "" {
		if err := template.Check(s.Template); err != nil {
			return err
		}
	}
	if _, err := egress.NewNode(egress.NodeConfig{
		AllowPrivate: s.AllowPrivate, Resolvers: s.Resolvers, UpstreamCA: s.UpstreamCA, UpstreamProxy: s.UpstreamProxy,
	}); err != nil {
		return err
	}
	if !quotable(s.UpstreamProxy) || slices.ContainsFunc(slices.Concat(s.AllowPrivate, s.Resolvers), func(text string) bool { return !quotable(text) }) {
		return fmt.Errorf("an address cannot hold braces; in a URL, write them as %%7B and %%7D")
	}
	for _, addr := range []string{s.Listen, s.TLSListen} {
		if addr != "" && portOf(addr) <= 0 {
			return fmt.Errorf("%q is not an address with a port, such as 127.0.0.1:8080", addr)
		}
	}
	if s.TLSListen != "" {
		if _, err := tls.LoadX509KeyPair(s.TLSCert, s.TLSKey); err != nil {
			return fmt.Errorf("loading --tls-cert and --tls-key: %w", err)
		}
	}
	return nil
}
