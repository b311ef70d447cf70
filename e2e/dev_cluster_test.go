package e2e

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/yurt-sandbox/yurt/e2e/stack"
)

func testDevRunsSeveralNodes(t *testing.T) {
	s := stack.Cluster(t)
	stack.Net(t).Serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") }), "nodes.example.com")
	if len(s.Nodes) != 3 || s.Nodes[0].ID == s.Nodes[1].ID || s.Nodes[1].ID == s.Nodes[2].ID {
		t.Fatalf("the nodes are %+v", s.Nodes)
	}
	s.RunPool(t)
	box := s.Sandbox(t)
	box.Sh(t, "echo kept >/tmp/mark")
	first := s.NodeOf(t, box.ID)
	if len(first.VMs()) != 1 {
		t.Errorf("%s runs the VMs %v", first.Name, first.VMs())
	}

	t.Log("The nodes share a store, and the replicas all else.")
	s.Must(t, "yurt", "pause", box.ID)
	s.Must(t, "nomad", "node", "eligibility", "-disable", first.ID)
	s.Via(t, 1).Must(t, "yurt", "resume", box.ID)
	second := s.NodeOf(t, box.ID)
	const fetch = `exec 3<>/dev/tcp/nodes.example.com/80; printf 'GET / HTTP/1.0\r\nHost: nodes.example.com\r\n\r\n' >&3; tail -n 1 <&3`
	if got := box.Sh(t, "cat /tmp/mark; "+fetch); second == first || got != "kept\nhello" {
		t.Errorf("paused on %s and resumed on %s, the sandbox printed %q", first.Name, second.Name, got)
	}

	t.Log("Nomad misses a dead node and one that is cut off, and both come back.")
	first.Die(t)
	second.Partition(t)
	first.AwaitDown(t)
	second.AwaitDown(t)
	first.Revive(t)
	second.Heal(t)
	stack.Eventually(t, "the sandbox to answer", func() error {
		if result := box.Exec(t, "test", "-e", "/tmp/mark"); result.Code != 0 {
			return fmt.Errorf("%s", result)
		}
		return nil
	})
}
