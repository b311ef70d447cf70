package nodeapi

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net/http"
	"net/netip"
	"slices"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/linkcert"
)

type peerKeeper struct {
	*Client
	got chan []netip.Addr
}

func (k peerKeeper) SetPeers(_ context.Context, addrs []netip.Addr) error {
	k.got <- addrs
	return nil
}

func TestPeersReachANodeAndAnOlderOneIsNoFailure(t *testing.T) {
	ca := newAuthority()
	files, link := ca.issue(t, t.TempDir(), linkcert.NodeName), must(NewLink(ca.issue(t, t.TempDir(), linkcert.APIName)))
	addrs := []netip.Addr{netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8::1")}

	keeper := peerKeeper{got: make(chan []netip.Addr, 1)}
	server := must(Listen("127.0.0.1:0", files, keeper, slog.New(slog.DiscardHandler)))
	defer server.Close()
	if err := link.Node(server.Addr().String()).SetPeers(t.Context(), addrs); err != nil || len(keeper.got) == 0 || !slices.Equal(<-keeper.got, addrs) {
		t.Errorf("the node did not get the addresses: %v", err)
	}

	older := must(tls.Listen("tcp", "127.0.0.1:0", &tls.Config{MinVersion: tls.VersionTLS13, GetConfigForClient: must(loadIdentity(files)).serverConfig}))
	defer older.Close()
	go func() { _ = http.Serve(older, http.NewServeMux()) }()
	if err := link.Node(older.Addr().String()).SetPeers(t.Context(), addrs); err != nil {
		t.Errorf("an older node gave %v", err)
	}
}
