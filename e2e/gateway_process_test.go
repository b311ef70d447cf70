package e2e

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/yurt-sandbox/yurt/e2e/stack"
)

func TestEachTenantsGatewayIsAProcessOfItsOwn(t *testing.T) {
	s := stack.Shared(t)
	const site = "download.gateway.test"
	begun, finish := make(chan struct{}), make(chan struct{})
	stack.Net(t).Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/slow" {
			return
		}
		_, _ = io.WriteString(w, "first,")
		w.(http.Flusher).Flush()
		close(begun)
		select {
		case <-finish:
			_, _ = io.WriteString(w, "last")
		case <-r.Context().Done():
		}
	}), site)
	node, other := s.Nodes[0], s.NewTenant(t)
	tenant := other.Vars["NOMAD_NAMESPACE"]
	box, neighbour := s.Sandbox(t, "--allow", site), other.Sandbox(t, "--allow", site)
	online := func(box *stack.Sandbox) error {
		if got := box.Exec(t, "curl", "-fsS", "-m", "20", "http://"+site); got.Code != 0 {
			return errors.New(got.String())
		}
		return nil
	}
	gateways := node.Gateways()
	if gateways["default"] == 0 || gateways[tenant] == 0 {
		t.Fatalf("the gateways are %v", gateways)
	}

	t.Run("it is confined, and has only its tenant's files", func(t *testing.T) {
		proc := fmt.Sprint("/proc/", gateways[tenant])
		status, _ := os.ReadFile(proc + "/status")
		for _, want := range []string{`Uid:(\t19\d{8}){4}\n`, `Gid:(\t19\d{8}){4}\n`, `CapPrm:\t0+\n`, `NoNewPrivs:\t1`, `Seccomp:\t2`} {
			wantMatch(t, string(status), want)
		}
		t.Log(string(status[strings.Index(string(status), "VmRSS"):strings.Index(string(status), "VmData")]))
		if seen, _ := filepath.Glob(proc + "/root/*"); len(seen) != 1 || filepath.Base(seen[0]) != "etc" {
			t.Errorf("its root directory has %v", seen)
		}
		links, _ := filepath.Glob(proc + "/fd/*")
		own := 0
		for _, link := range links {
			switch target, _ := os.Readlink(link); {
			case strings.Contains(target, neighbour.ID):
				own++
			case strings.HasPrefix(target, "/") && target != os.DevNull && filepath.Base(target) != "output":
				t.Errorf("it has %s open", target)
			}
		}
		if own == 0 {
			t.Error("it has no file of its own sandbox")
		}
	})

	t.Run("a download outlives the plugin", func(t *testing.T) {
		box.Sh(t, "(curl -sS http://"+site+"/slow; echo \" $?\") >/tmp/download 2>&1 </dev/null &")
		<-begun
		s.Kill(t, stack.Plugin)
		stack.Eventually(t, "the next plugin has the sandbox", func() error { return online(box) })
		close(finish)
		if got := box.Sh(t, "until grep -q ' [0-9]*$' /tmp/download; do sleep 0.1; done; cat /tmp/download"); got != "first,last 0" {
			t.Errorf("the download gave %q", got)
		}
		if now := node.Gateways(); now["default"] != gateways["default"] || now[tenant] != gateways[tenant] {
			t.Errorf("the gateways were %v, and are %v", gateways, now)
		}
	})

	t.Run("a dead one means no network, and comes back", func(t *testing.T) {
		// The guest speaks through its console, since the plugin is held still so that it cannot start another.
		neighbour.Sh(t, "(while curl -fs http://"+site+"; do sleep 0.1; done; curl -fs -m 5 http://"+site+" || echo no-network | sudo tee /dev/ttyS0) >/dev/null 2>&1 </dev/null &")
		resume := s.Suspend(t, stack.Plugin)
		if err := syscall.Kill(gateways[tenant], syscall.SIGKILL); err != nil {
			t.Fatal(err)
		}
		awaitConsole(t, s, neighbour.ID, "no-network")
		resume()
		stack.Eventually(t, "the network is back", func() error { return online(neighbour) })
		if now := node.Gateways(); now["default"] != gateways["default"] || now[tenant] == gateways[tenant] {
			t.Errorf("the gateways were %v, and are %v", gateways, now)
		}
	})

	t.Run("it goes with the last sandbox", func(t *testing.T) {
		root, err := os.Readlink(fmt.Sprintf("/proc/%d/root", node.Gateways()[tenant]))
		dir := filepath.Dir(root)
		if err != nil || len(cgroupsOf(filepath.Base(dir))) == 0 {
			t.Fatalf("it has no cgroup for %s: %v", dir, err)
		}
		other.Must(t, "yurt", "kill", neighbour.ID)
		stack.Eventually(t, "nothing is left", func() error {
			if left, _ := filepath.Glob(dir); len(left)+len(cgroupsOf(filepath.Base(dir))) > 0 {
				return fmt.Errorf("%s or its cgroup is left", dir)
			}
			return nil
		})
	})
}
