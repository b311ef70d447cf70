package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/api/client"
	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/e2e/stack"
)

// countScript counts in a shell's memory, and tells the outside each number and the mark of the VM that it runs in.
const countScript = `n=0
while sleep 0.5; do
	n=$((n + 1))
	echo $n >>/tmp/count
	(exec 3<>/dev/tcp/count.example.com/80 && printf 'GET /%s/%s HTTP/1.0\r\nHost: count.example.com\r\n\r\n' "$(</proc/sys/kernel/hostname)" $n >&3 && read -rt 5 <&3) 2>/dev/null
done`

// clusterRig has three nodes, and a server that hears the sandboxes count.
type clusterRig struct {
	travelRig
	heard *counts
}

type counts struct {
	sync.Mutex
	byHost map[string][]int
}

func newClusterRig(t testing.TB, pool ...string) clusterRig {
	r := clusterRig{newTravelRig(t, stack.Cluster(t)), &counts{byHost: map[string][]int{}}}
	stack.Net(t).Serve(t, http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		host, number, _ := strings.Cut(request.URL.Path[1:], "/")
		n, _ := strconv.Atoi(number)
		r.heard.Lock()
		defer r.heard.Unlock()
		r.heard.byHost[host] = append(r.heard.byHost[host], n)
	}), "count.example.com")
	r.stack.RunPool(t, pool...)
	return r
}

// counter starts a sandbox that counts. With every above 0 it takes rolling snapshots.
func (r clusterRig) counter(every int) string {
	id := r.create(model.CreateRequest{Lifecycle: model.LifecycleRequest{SnapshotEverySeconds: &every}}).ID
	_, err := r.api.StartBackground(r.ctx(), id, model.CommandRequest{Command: []string{"bash", "-c", countScript}})
	r.check(err)
	r.awaitCount(id, 0)
	return id
}

func (r clusterRig) counted(id string) []int {
	r.heard.Lock()
	defer r.heard.Unlock()
	return slices.Clone(r.heard.byHost[id])
}

// awaitCount waits until the server has heard two more numbers than that many.
func (r clusterRig) awaitCount(id string, heard int) {
	r.Helper()
	stack.Eventually(r, id+" to count", func() error {
		if now := len(r.counted(id)); now < heard+2 {
			return fmt.Errorf("%d numbers were heard", now)
		}
		return nil
	})
}

// wantUnbroken checks that the sandbox counts on, and that its own file has no gap or repeat.
func (r clusterRig) wantUnbroken(id string) {
	r.Helper()
	r.awaitCount(id, len(r.counted(id)))
	for i, number := range strings.Fields(r.output(id, "cat", "/tmp/count")) {
		if number != strconv.Itoa(i+1) {
			r.Fatalf("line %d of the count of %s is %s", i+1, id, number)
		}
	}
}

// setbacks counts the times that the numbers heard went back. Each fall to an older snapshot makes one, and two copies make many.
func setbacks(numbers []int) (count int) {
	for i := 1; i < len(numbers); i++ {
		// The request that was under way at a snapshot may come again.
		if numbers[i] < numbers[i-1] {
			count++
		}
	}
	return count
}

// awaitAway waits until the sandbox runs on another node.
func (r clusterRig) awaitAway(id string, from *stack.Node) (sandbox model.Sandbox) {
	r.Helper()
	stack.Eventually(r, id+" to leave "+from.Name, func() (err error) {
		if sandbox, err = r.api.Get(r.ctx(), id); err == nil && (sandbox.State != model.StateRunning || sandbox.NodeID == from.ID) {
			return fmt.Errorf("it is %s on %.8s", sandbox.State, sandbox.NodeID)
		}
		return err
	})
	return sandbox
}

// awaitRolling waits for a rolling snapshot that was begun after the call.
func (r clusterRig) awaitRolling(id string) {
	r.Helper()
	since := time.Now()
	stack.Eventually(r, "a rolling snapshot of "+id, func() error {
		history, err := r.api.History(r.ctx(), id)
		if err == nil && !slices.ContainsFunc(history.Snapshots, func(s model.Snapshot) bool { return s.CreatedAt.After(since) }) {
			return fmt.Errorf("it has only %d older ones", len(history.Snapshots))
		}
		return err
	})
}

// wantEvents waits until the sandbox's events are of those types, and returns them.
func (r poolRig) wantEvents(id string, types ...string) (events []model.SandboxEvent) {
	r.Helper()
	stack.Eventually(r, "the events of "+id, func() error {
		var got []string
		events = nil
		err := r.api.Events(r.ctx(), client.EventsRequest{After: client.OldestEvent, Sandbox: id}, func(e model.SandboxEvent) error {
			events, got = append(events, e), append(got, e.Type)
			return nil
		})
		if err == nil && !slices.Equal(got, types) {
			return fmt.Errorf("they are %q, want %q", got, types)
		}
		return err
	})
	return events
}

func (r clusterRig) awaitEmpty(n *stack.Node) {
	r.Helper()
	stack.Eventually(r, n.Name+" to run no VM", func() error {
		if vms := n.VMs(); len(vms) > 0 {
			return fmt.Errorf("it has %v", vms)
		}
		return nil
	})
}

// only runs start while the other nodes take no sandbox.
func (r clusterRig) only(n *stack.Node, start func()) {
	for _, eligible := range []bool{false, true} {
		for _, other := range r.stack.Nodes {
			_, err := r.stack.Nomad.Nodes().ToggleEligibility(other.ID, eligible || other == n, nil)
			r.check(err)
		}
		if !eligible {
			start()
		}
	}
}
