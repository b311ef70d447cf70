package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/api/client"
	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/e2e/stack"
)

// TestCluster takes one turn among the parallel tests, since its parts share a cluster, and mostly wait.
func TestCluster(t *testing.T) {
	t.Parallel()
	t.Run("yurt dev runs several nodes", testDevRunsSeveralNodes)
	t.Run("creates spread and resumes stay near their data", testPlacement)
	t.Run("a kill while the store is away leaves no hold", testKillWithoutTheStore)
	t.Run("a counter survives drains", testDrains)
	t.Run("a counter survives preemption and a stopped allocation", testPreemption)
	t.Run("a killed VMM's disk waits for the plugin and the store", testKilledVMM)
	t.Run("a counter survives its node", testNodeDeath)
	t.Run("a stale copy stops before its successor starts", testPartition)
}

func testPlacement(t *testing.T) {
	r := newClusterRig(t, "size=3")
	stack.Eventually(t, "a warm slot on each node", func() error {
		pool, err := r.api.Pool(r.ctx(), "yurt-base")
		if err == nil && pool.Warm != 3 {
			return fmt.Errorf("%+v", pool)
		}
		return err
	})
	for _, n := range r.stack.Nodes {
		if vms := n.VMs(); len(vms) != 1 {
			t.Errorf("%s has %d of the three warm slots", n.Name, len(vms))
		}
	}
	stack.Eventually(t, "the keeper to call each node prepared", func() error {
		if list := r.stack.Must(t, "yurt", "node", "list"); strings.Count(list, " ready ") != 3 {
			return fmt.Errorf("yurt node list printed:\n%s", list)
		}
		return nil
	})
	stack.Eventually(t, "the gauge of free capacity", func() error {
		var free float64
		for i := range r.stack.Replicas {
			free += stack.Scrape(t, r.stack.ReplicaMetricsURL(t, i)).Sum("yurt_pool_free_sandboxes", `pool="yurt-base"`)
		}
		if free <= 3 {
			return fmt.Errorf("it says %v", free)
		}
		return nil
	})

	sandbox := r.create(model.CreateRequest{})
	r.pause(sandbox.ID)
	r.resume(sandbox.ID, 600)
	if fork := r.started(r.fork(sandbox.ID, 1)[0]); r.get(sandbox.ID).NodeID != sandbox.NodeID || r.get(fork).NodeID != sandbox.NodeID {
		t.Errorf("the resume or the fork left node %.8s, which has the data", sandbox.NodeID)
	}
	if status := r.stack.Must(t, "yurt", "pool", "status", "yurt-base"); !strings.Contains(status, "starts were warm") {
		t.Errorf("yurt pool status printed:\n%s", status)
	}
}

func testKillWithoutTheStore(t *testing.T) {
	r := newClusterRig(t)
	id := r.create(model.CreateRequest{}).ID
	r.stack.Must(t, "yurt", "snapshot", id)
	holds := func() []string { return r.stack.Store.Keys(t, r.stack.Tenant+"/holds/"+id) }
	r.stack.Store.Stop(t)
	r.check(r.api.Destroy(r.ctx(), id))
	stack.Eventually(t, "the node to fail at its first try", func() error {
		if !r.stack.Store.Refused("DELETE " + r.stack.Tenant + "/holds/" + id) {
			return errors.New("it has not asked the store")
		}
		return nil
	})
	if len(holds()) != 1 {
		t.Fatalf("its holds are %q", holds())
	}
	r.stack.Store.Start()
	stack.Eventually(t, "the node to release the hold", func() error {
		if left := holds(); len(left) > 0 {
			return fmt.Errorf("%q is left", left)
		}
		return nil
	})
}

func testDrains(t *testing.T) {
	r := newClusterRig(t)
	id := r.counter(0)
	deadline := r.get(id).ExpiresAt
	moved := func(from *stack.Node) {
		t.Helper()
		sandbox := r.awaitAway(id, from)
		if m := sandbox.Moved; m == nil || m.FromNodeID != from.ID || m.LostSeconds != 0 || sandbox.ExpiresAt.Sub(deadline).Abs() > 10*time.Second {
			t.Errorf("moved is %+v; its deadline was %s, and is %s", m, deadline, sandbox.ExpiresAt)
		}
		r.wantUnbroken(id)
		r.awaitEmpty(from)
		r.stack.Must(t, "yurt", "node", "drain", "--undo", from.Name)
	}

	t.Log("Nomad's own drain, with no deadline.")
	from := r.stack.NodeOf(t, id)
	r.stack.Must(t, "nomad", "node", "drain", "-enable", "-no-deadline", "-ignore-system", "-yes", from.ID)
	moved(from)

	t.Log("yurt's verb for the same.")
	from = r.stack.NodeOf(t, id)
	r.stack.Must(t, "yurt", "node", "drain", from.Name)
	moved(from)

	t.Log("A drain that stops the task at once, and an upload that outlasts max_kill_timeout.")
	from = r.stack.NodeOf(t, id)
	release := r.stack.Store.HoldUploads(t)
	r.stack.Must(t, "nomad", "node", "drain", "-enable", "-force", "-detach", "-yes", from.ID)
	time.Sleep(stack.MaxKillTimeout + 5*time.Second)
	release()
	moved(from)

	r.wantEvents(id, "created", "paused", "moved", "paused", "moved", "paused", "moved")
	if numbers := r.counted(id); setbacks(numbers) > 0 {
		t.Errorf("the server heard %v", numbers)
	}
}

func testPreemption(t *testing.T) {
	r := newClusterRig(t)
	id := r.counter(0)
	from := r.stack.NodeOf(t, id)
	leave := from.Preempt(t)
	moved := r.awaitAway(id, from)
	r.wantUnbroken(id)
	leave()

	r.stack.Must(t, "nomad", "alloc", "stop", "-detach", moved.AllocID)
	events := r.wantEvents(id, "created", "paused", "moved", "paused", "moved")
	r.wantUnbroken(id)
	// An earlier test's drain of that node may still count as the cause.
	if events[1].ReasonCode != "preempted" || !slices.Contains([]string{"stopped", "drained"}, events[3].ReasonCode) || setbacks(r.counted(id)) > 0 {
		t.Errorf("the events are %+v, and the server heard %v", events, r.counted(id))
	}
}

func testNodeDeath(t *testing.T) {
	r := newClusterRig(t, "recover_after=10s")
	dead := r.stack.Nodes[1]
	var id, doomed string
	r.only(dead, func() { id, doomed = r.counter(5), r.counter(0) })
	r.output(id, "touch", "/tmp/before")
	r.awaitRolling(id)
	narrowed := model.Egress{Allow: []string{"count.example.com"}}
	release := r.stack.Store.HoldUploads(t) // so that no snapshot has what follows
	_, err := r.api.SetEgress(r.ctx(), id, narrowed)
	r.check(err)
	extended, err := r.api.SetTimeout(r.ctx(), id, model.TimeoutRequest{TimeoutSeconds: 7200})
	r.check(err)
	dead.Die(t)
	died := time.Now()
	release()

	sandbox := r.awaitAway(id, dead)
	t.Logf("recovered after %s: %+v", time.Since(died).Round(time.Second), sandbox.Moved)
	if m := sandbox.Moved; m == nil || m.Cause != "node_down" || m.LostSeconds <= 0 {
		t.Fatalf("moved is %+v", m)
	}
	if fmt.Sprint(sandbox.Egress.Allow) != fmt.Sprint(narrowed.Allow) || sandbox.ExpiresAt.Sub(extended.ExpiresAt).Abs() > 10*time.Second {
		t.Errorf("it came back with the policy %v and the deadline %s", sandbox.Egress, sandbox.ExpiresAt)
	}
	r.output(id, "test", "-e", "/tmp/before")
	r.wantUnbroken(id)
	if events := r.wantEvents(id, "created", "paused", "recovered"); events[2].LostSeconds != sandbox.Moved.LostSeconds {
		t.Errorf("the event is %+v", events[2])
	}

	t.Log("One without a snapshot is reported lost, by a replica that never saw it too, and can be destroyed.")
	r.wantEvents(doomed, "created", "lost")
	other := r.stack.Via(t, 1).Client(t)
	for _, api := range []*client.Client{r.api, other} {
		_, err := api.Get(r.ctx(), doomed)
		r.wantError(err, model.CodeSandboxLost, "--snapshot-every")
	}
	if list := r.stack.Must(t, "yurt", "list"); !strings.Contains(list, doomed+"  lost") {
		t.Errorf("yurt list printed:\n%s", list)
	}
	r.check(other.Destroy(r.ctx(), doomed))
	r.wantEvents(doomed, "created", "lost", "ended")

	t.Log("The dead node's return changes nothing, and a restart that Nomad does not notice is a death too.")
	dead.Revive(t)
	second := r.stack.NodeOf(t, id)
	second.Die(t)
	second.Revive(t)
	r.wantEvents(id, "created", "paused", "recovered", "paused", "recovered")
	r.wantUnbroken(id)
}

func testPartition(t *testing.T) {
	r := newClusterRig(t, "recover_after=10s")
	cut := r.stack.Nodes[2]
	var id, plain string
	r.only(cut, func() { id, plain = r.counter(5), r.counter(0) })
	r.awaitRolling(id)
	cut.Partition(t)

	r.awaitAway(id, cut)
	r.wantUnbroken(id)
	r.wantEvents(plain, "created", "lost")
	r.awaitCount(plain, len(r.counted(plain))) // nothing can replace it, so it runs on
	cut.Heal(t)
	r.wantEvents(plain, "created", "lost", "found")
	r.wantUnbroken(plain)
	r.check(r.api.Destroy(r.ctx(), plain))
	r.awaitEmpty(cut)

	r.wantUnbroken(id)
	if numbers := r.counted(id); setbacks(numbers) != 1 {
		t.Errorf("the server heard %v, want one step back to the snapshot", numbers)
	}
}

func TestMovingNeedsASharedStore(t *testing.T) {
	t.Parallel()
	s := stack.Start(t, stack.Options{Template: "slim"})
	box := s.Sandbox(t)
	// To the API, a store without the node's data key is another store.
	store := s.DataDir + "/store"
	s.Must(t, "mv", store, store+"-of-the-node")
	s.Must(t, "mkdir", store)
	result := s.Run(t, "yurt", "node", "drain", s.Nodes[0].Name)
	if result.Code == 0 || !strings.Contains(result.Stderr, "the same s3:// URL or shared directory") {
		t.Errorf("yurt node drain: %s", result)
	}
	box.Sh(t, "true")
}
