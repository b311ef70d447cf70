package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"sync/atomic"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/nodeapi"
)

func TestNodesAreToldEveryAddressThatNomadKnows(t *testing.T) {
	web := &nomad.Node{
		ID: "web", HTTPAddr: "10.0.0.2:4646", ModifyIndex: 1,
		Attributes:    map[string]string{"unique.network.ip-address": "192.0.2.2", "unique.platform.aws.public-ipv4": "192.0.2.3", "kernel.version": "6.6.87.2"},
		NodeResources: &nomad.NodeResources{Networks: []*nomad.NetworkResource{{IP: "2001:db8::2"}}},
	}
	clients := []*nomad.Node{{ID: "n1", HTTPAddr: "n1.test:4646", Attributes: map[string]string{endpointAttribute: "192.0.2.4:4650"}}, web}
	reads, broken := 0, false
	mux := http.NewServeMux()
	mux.HandleFunc("/v1/agent/members", func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(nomad.ServerMembers{Members: []*nomad.AgentMember{{Addr: "192.0.2.1"}}})
	})
	mux.HandleFunc("/v1/nodes", func(w http.ResponseWriter, _ *http.Request) { _ = json.NewEncoder(w).Encode(clients) })
	mux.HandleFunc("/v1/node/{id}", func(w http.ResponseWriter, r *http.Request) {
		if reads++; broken {
			w.WriteHeader(http.StatusNotFound)
		}
		_ = json.NewEncoder(w).Encode(clients[slices.IndexFunc(clients, func(c *nomad.Node) bool { return c.ID == r.PathValue("id") })])
	})
	inMemory := &http.Client{Transport: handlerTransport{mux}}

	var n1 toldNode
	client, err := nomad.NewClient(&nomad.Config{Address: "http://nomad.test", HttpClient: inMemory})
	if err != nil {
		t.Fatal(err)
	}
	nodes := NewNodes(client, func(string) nodeapi.Node { return &n1 }, slog.New(slog.DiscardHandler))
	nodes.Hosts.Fetch = func(*nomad.QueryOptions, map[string]Host) (map[string]Host, uint64, error) {
		return map[string]Host{"n1": {Up: true}}, 1, nil
	}
	p := &Peers{Nodes: nodes}
	for _, step := range []struct {
		what   string
		change func()
		told   string
		reads  int
	}{
		{"at first", func() {}, "[10.0.0.2 192.0.2.1 192.0.2.2 192.0.2.3 192.0.2.4 2001:db8::2]", 2},
		{"with no change", func() {}, "", 0},
		{"when a node cannot be read", func() { broken, web.ModifyIndex, web.Attributes = true, 2, nil }, "", 1},
		{"when a node has changed", func() { broken = false }, "[10.0.0.2 192.0.2.1 192.0.2.4 2001:db8::2]", 1},
		{"when a node has left", func() { clients = clients[:1] }, "[192.0.2.1 192.0.2.4]", 0},
	} {
		reads = 0
		step.change()
		err, told := p.share(t.Context()), ""
		if addrs := n1.peers.Swap(nil); addrs != nil {
			told = fmt.Sprint(*addrs)
		}
		if told != step.told || reads != step.reads || (err != nil) != broken {
			t.Errorf("%s: the node was told %q after %d reads, with the error %v", step.what, told, reads, err)
		}
	}
}

type toldNode struct {
	nodeapi.Node
	peers atomic.Pointer[[]netip.Addr]
}

func (n *toldNode) SetPeers(_ context.Context, addrs []netip.Addr) error {
	n.peers.Store(&addrs)
	return nil
}

type handlerTransport struct{ http.Handler }

func (h handlerTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	reply := httptest.NewRecorder()
	reply.Header().Set("X-Nomad-Index", "1")
	reply.Header().Set("X-Nomad-LastContact", "0")
	h.ServeHTTP(reply, r)
	return reply.Result(), nil
}
