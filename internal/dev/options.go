//go:build linux

package dev

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/egress"
	"github.com/yurt-sandbox/yurt/internal/snapshot/bucket"
	"github.com/yurt-sandbox/yurt/internal/template"
)

// validate tries each option on the code that will use it. Left to a part, a mistake would show late, and only in its log.
func (o Options) validate(context.Context) error {
	if len(o.NodeNetns) > max(o.Nodes, 1) {
		return errors.New("--node-netns is given more often than there are nodes")
	}
	for _, place := range o.NodeNetns {
		text, path, _ := strings.Cut(place, "=")
		if addr, err := netip.ParseAddr(text); err != nil || !addr.Is4() || !addr.IsLoopback() || !exists(path) {
			return fmt.Errorf("--node-netns is %q; give a loopback address and a network namespace, such as 127.0.1.1=/run/netns/one", place)
		}
	}
	if o.Template != "" {
		if err := template.Check(o.Template); err != nil {
			return err
		}
	}
	if _, err := egress.NewNode(egress.NodeConfig{
		AllowPrivate: o.AllowPrivate, Resolvers: o.Resolvers, UpstreamCA: o.UpstreamCA, UpstreamProxy: o.UpstreamProxy,
	}); err != nil {
		return err
	}
	if !quotable(o.UpstreamProxy) || slices.ContainsFunc(slices.Concat(o.AllowPrivate, o.Resolvers), func(text string) bool { return !quotable(text) }) {
		return fmt.Errorf("an address cannot hold braces; in a URL, write them as %%7B and %%7D")
	}
	for _, addr := range []string{o.Listen, o.TLSListen} {
		if addr != "" && portOf(addr) <= 0 {
			return fmt.Errorf("%q is not an address with a port, such as 127.0.0.1:8080", addr)
		}
	}
	if o.TLSListen != "" {
		if _, err := tls.LoadX509KeyPair(o.TLSCert, o.TLSKey); err != nil {
			return fmt.Errorf("loading --tls-cert and --tls-key: %w", err)
		}
	}
	return nil
}

// store is where the node and the API find the snapshots. Both run in another directory than the user's.
func (s *stack) store() string {
	switch {
	case s.Store == "":
		return s.dir.path("store")
	case strings.Contains(s.Store, "://"):
		return s.Store
	}
	return absolute(s.Store)
}

// checkStore lists the store, so that a wrong address, bucket or key shows now and not at the first pause.
func (s *stack) checkStore(ctx context.Context) error {
	if s.Store == "" {
		return nil
	}
	if !quotable(s.store()) {
		return errors.New("--store cannot hold braces; in a URL, write them as %7B and %7D")
	}
	store, err := bucket.Open(ctx, s.store())
	if err != nil {
		return err
	}
	if _, err := store.Folders(ctx); err != nil {
		return fmt.Errorf("cannot list the snapshot store %s (S3 needs the bucket to exist, and the AWS_* variables): %w", s.store(), err)
	}
	return nil
}
