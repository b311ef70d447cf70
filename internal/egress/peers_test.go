package egress_test

import (
	"log/slog"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/egress"
	"github.com/yurt-sandbox/yurt/internal/egress/gatewayd"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
)

// The rig's server, which is in a namespace of its own, stands in for another Nomad node.
func TestAnotherNodesPublicAddressIsClosed(t *testing.T) {
	const peer, echo = egress.ServerAddr, egress.ServerAddr + ":7"
	n, all := newNode(t, egress.NewSite(t)), policy.Policy{Allow: []string{"*"}}
	peers := []netip.Addr{netip.MustParseAddr("11.88.0.9"), netip.MustParseAddr("::ffff:" + peer), netip.MustParseAddr("11.88.0.3")}
	wantClosed := func(when string) {
		t.Helper()
		if d, err := n.Explain(t.Context(), "", "tcp://"+echo); err != nil || d.Rule != "yurt:node" || n.reaches(echo) || n.reaches("a.test:7") {
			t.Fatalf("%s, the address is open, or explain gave %+v, %v", when, d, err)
		}
	}
	if n.open(all); !n.reaches(echo) {
		t.Fatal("the address is closed before anyone named it")
	}

	pid := n.pid()
	n.check(n.supervisor.SetPeers(peers))
	n.await("the running process to hear", func() bool { return !n.reaches(echo) })
	wantClosed("once it is named")
	own, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, "https://a.test/", nil)
	if _, err := n.supervisor.Transport().RoundTrip(own); fault.CodeOf(err) != fault.Forbidden {
		t.Errorf("the node's own request gave %v", err)
	}
	n.open(all)
	if wantClosed("under the next plugin"); n.pid() != pid {
		t.Error("the process was replaced")
	}
	n.die()
	n.kill()
	n.open(all)
	wantClosed("with a new plugin and a new process")

	n.check(n.supervisor.SetPeers(nil))
	n.await("the address of a node that has left to open", func() bool { return n.reaches(echo) })

	n.check(n.supervisor.SetPeers(peers))
	n.settings.Node.AllowPrivate = []string{peer}
	if n.open(all); !n.reaches(echo) {
		t.Error("allow_private does not open the address")
	}
	n.settings.Node.ClosedPorts = []uint16{7}
	n.open(all)
	wantClosed("at yurt's own port")
}

func TestAListOfAddressesThatCannotBeReadIsNotTakenForAnEmptyOne(t *testing.T) {
	for _, text := range []string{`{"version":2}`, `{"version":1,"addresses":["11.88`} {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, "peers.json"), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := gatewayd.New(t.Context(), dir, gatewayd.Settings{}, slog.Default()); err == nil || !strings.Contains(err.Error(), "peers.json") {
			t.Errorf("%s gave %v", text, err)
		}
	}
}
