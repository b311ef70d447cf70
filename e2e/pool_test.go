package e2e

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/api/client"
	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/e2e/stack"
	"github.com/yurt-sandbox/yurt/internal/control"
	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
)

// TestPool runs on a node with room for 8 of the smallest sandboxes. Each step sets the pool as it
// needs it, and ends with no sandbox running.
func TestPool(t *testing.T) {
	t.Parallel()
	rig := newPoolRig(t, stack.Options{NodeMemoryMiB: 8 * 192})
	for _, step := range []struct {
		name string
		run  func(poolRig)
	}{
		{"a create takes a warm slot and the pool refills", poolRig.testRefill},
		{"20 creates with room for 8", poolRig.testOverload},
		{"warm slots make way for another size", poolRig.testOddSize},
		{"a replica of a large cluster follows the slots", poolRig.testVacancies},
		{"two replicas", poolRig.testReplicas},
		{"a changed pool leaves claimed sandboxes alone", poolRig.testChange},
		{"a sandbox times out while the API is stopped", poolRig.testTimeout},
		{"a retry joins the boot of a cancelled create", poolRig.testCancel},
		{"a plain job's sandbox is served", poolRig.testPlainJob},
		{"errors name their cause", poolRig.testErrors},
	} {
		t.Run(step.name, func(t *testing.T) {
			r := rig
			r.TB = t
			t.Cleanup(r.destroyAll)
			step.run(r)
		})
	}
}

func (r poolRig) testRefill() {
	r.runPool("size=2")
	warm := r.awaitWarm(2, "slim")
	sandbox := r.create(model.CreateRequest{Env: map[string]string{"WORD": "canary-in-env"}})
	if !sandbox.Start.Warm || !slices.Contains(warm, sandbox.ID) {
		r.Errorf("the create gave %s with %+v, and the warm slots were %v", sandbox.ID, sandbox.Start, warm)
	}
	if got := r.output(sandbox.ID, "printenv", "WORD"); got != "canary-in-env" {
		r.Errorf("WORD is %q", got)
	}
	for _, stored := range []string{
		r.stack.Must(r, "nomad", "var", "get", "-out", "json", "yurt/sandboxes/"+sandbox.ID),
		r.stack.Must(r, "nomad", "job", "inspect", sandbox.JobID),
	} {
		if strings.Contains(stored, "canary-in-env") {
			r.Errorf("Nomad holds a value of the environment: %s", stored)
		}
	}
	r.awaitWarm(2, "slim")

	_, err := r.api.ExplainEgress(r.ctx(), sandbox.ID, "GET", "https://example.com/")
	r.check(err)
	r.output(sandbox.ID, "sh", "-c", "getent hosts nowhere.invalid; true")
	r.check(r.api.Destroy(r.ctx(), sandbox.ID))
	r.awaitNothingBut(2)
	if decisions, err := r.api.EgressLog(r.ctx(), sandbox.ID); err != nil || len(decisions) == 0 {
		r.Errorf("once the record is gone, the egress log is %v, %v", decisions, err)
	}
}

func (r poolRig) testOverload() {
	r.runPool("size=4")
	r.awaitWarm(4, "slim")
	ctx := r.ctx()
	ids, errs := r.race(20, func(int) (model.Sandbox, error) {
		return r.api.Create(ctx, model.CreateRequest{TimeoutSeconds: 1800}, "")
	})
	for _, err := range errs {
		r.wantError(err, "no_capacity", "no node has enough memory left")
	}
	if len(slices.Compact(slices.Clone(ids))) != 8 || len(errs) != 12 {
		r.Fatalf("got the sandboxes %v and %d errors, want 8 different ones and 12", ids, len(errs))
	}
	if listed := r.listed(r.api); !slices.Equal(listed, ids) {
		r.Errorf("the list has %v, want %v", listed, ids)
	}
	for _, id := range ids {
		if hostname := r.output(id, "hostname"); hostname != id {
			r.Errorf("%s calls itself %s", id, hostname)
		}
	}

	// Room that was freed a moment ago serves the next create, whether or not a refill waits for it.
	for i, size := range []string{"size=4", "size=0"} {
		r.runPool(size)
		r.check(r.api.Destroy(r.ctx(), ids[i]))
		r.create(model.CreateRequest{})
	}
	r.destroyAll()
	r.awaitNothingBut(0)
}

func (r poolRig) testOddSize() {
	r.runPool("size=8")
	warm := r.awaitWarm(8, "slim")
	_, err := r.api.Create(r.ctx(), model.CreateRequest{MemoryMB: 4096}, "")
	r.wantError(err, "no_capacity", "4096 MiB")
	if now := r.awaitWarm(8, "slim"); slices.ContainsFunc(now, func(id string) bool { return !slices.Contains(warm, id) }) {
		r.Errorf("slots were given up in vain: had %v, have %v", warm, now)
	}

	sandbox := r.create(model.CreateRequest{VCPUs: 2, MemoryMB: 384, DiskMB: 256})
	if sandbox.MemoryMB != 384 || sandbox.DiskMB != 256 || sandbox.Start.Warm || !strings.Contains(sandbox.Start.ColdReason, "size") {
		r.Errorf("got %+v with %+v", sandbox, sandbox.Start)
	}
	var cpus, memory, disk int
	seen := r.output(sandbox.ID, "sh", "-c", `echo $(nproc) $(free -m | awk '/Mem/ { print $2 }') $(df -m --output=size / | tail -1)`)
	// The guest's kernel and file system keep a part for themselves.
	if _, err := fmt.Sscan(seen, &cpus, &memory, &disk); err != nil || cpus != 2 || memory < 240 || memory > 320 || disk < 200 || disk > 256 {
		r.Errorf("the guest's CPUs, memory and disk are %q", seen)
	}
	if now := r.awaitWarm(6, "slim"); slices.ContainsFunc(now, func(id string) bool { return !slices.Contains(warm, id) }) {
		r.Errorf("more slots were given up than needed: had %v, have %v", warm, now)
	}
	r.runPool("size=0")
	r.destroyAll()
	r.awaitNothingBut(0)
}

// testVacancies tries on the real Nomad the two queries that stand in for full lists in a large cluster.
func (r poolRig) testVacancies() {
	r.runPool("size=0")
	replica := control.New(control.Config{Nomad: r.stack.Nomad, Log: slog.New(slog.DiscardHandler)})
	replica.Pools.FewSlots = -1
	pollAllocs, pollRecords := replica.Pools.AllocPoller(), replica.Records.TenantPoller(r.stack.Tenant)
	jobs, err := replica.Pools.Current.Fresh(r.ctx())
	r.check(err)
	kind := jobs.Pools[cluster.JobID{Tenant: r.stack.Tenant, Name: "yurt-base"}].Kind
	want := func(poll nomadcall.Poller, count int) {
		var index uint64
		stack.Eventually(r, fmt.Sprint(count, " vacancies"), func() (err error) {
			index, err = poll(r.ctx(), index)
			if got := slices.Collect(maps.Values(replica.Pools.Vacancies(kind))); !slices.Equal(got, []int{count}) {
				return errors.Join(fmt.Errorf("there are %v", got), err)
			}
			return err
		})
	}
	r.runPool("size=5") // more than one page
	r.awaitWarm(5, "slim")
	want(pollAllocs, 5)
	r.create(model.CreateRequest{})
	want(pollRecords, 4)
	want(pollAllocs, 5)
}

func (r poolRig) testReplicas() {
	r.runPool("size=1")
	r.awaitWarm(1, "slim")
	addr, ctx := r.replica(), r.ctx()
	replicas := []*client.Client{r.api, r.clientOf(addr, r.stack.Key)}
	request := model.CreateRequest{TimeoutSeconds: 1800}
	ids, errs := r.race(6, func(i int) (model.Sandbox, error) { return replicas[i%2].Create(ctx, request, "one key") })
	if ids = slices.Compact(ids); len(ids) != 1 || len(errs) != 0 || !slices.Equal(r.listed(replicas[1]), ids) {
		r.Fatalf("creates with one key gave %v and %v, and the list has %v", ids, errs, r.listed(replicas[1]))
	}
	_, err := replicas[1].Create(ctx, model.CreateRequest{TimeoutSeconds: 60}, "one key")
	r.wantError(err, "conflict", "different request")

	// What is done through one shows at once through the other.
	id := r.create(model.CreateRequest{}).ID
	moved, err := replicas[1].SetTimeout(ctx, id, model.TimeoutRequest{TimeoutSeconds: 3600})
	r.check(err)
	if seen, err := r.api.Get(ctx, id); err != nil || !seen.ExpiresAt.Equal(moved.ExpiresAt) {
		r.Errorf("one replica set the deadline %s and the other has %s, %v", moved.ExpiresAt, seen.ExpiresAt, err)
	}
	r.check(replicas[1].Destroy(ctx, id))
	_, err = r.api.Get(ctx, id)
	r.wantError(err, "sandbox_not_found", id)

	key, err := auth.CreateKey(ctx, r.stack.Nomad, r.stack.Tenant, "short-lived")
	r.check(err)
	_, err = r.clientOf(addr, key).Whoami(ctx)
	r.check(err)
	r.check(auth.RevokeKey(ctx, r.stack.Nomad, r.stack.Tenant, key))
	stack.Eventually(r, "the revoked key to be refused", func() error {
		if _, err := r.clientOf(addr, key).Whoami(ctx); client.Code(err) != "unauthenticated" {
			return fmt.Errorf("it gives %w", err)
		}
		return nil
	})

	// With the first replica stopped, the second takes over the pool.
	r.awaitWarm(1, "slim")
	resume := r.stack.Suspend(r, stack.API)
	_, err = replicas[1].Create(ctx, request, "")
	r.check(err)
	r.awaitWarm(1, "slim")
	resume()
	r.destroyAll()
	r.awaitNothingBut(1)
}

func (r poolRig) testChange() {
	r.runPool("size=1")
	claimed := r.create(model.CreateRequest{})
	r.output(claimed.ID, "sh", "-c", "echo kept >/tmp/mark")
	first := r.awaitWarm(1, "slim")

	r.runPool("size=3")
	if grown := r.awaitWarm(3, "slim"); !slices.Contains(grown, first[0]) {
		r.Errorf("growing the pool replaced its slot: had %v, have %v", first, grown)
	}
	r.runPool("size=1", "template=base", "memory=512") // the shape whose snapshot other tests have made
	r.awaitWarm(1, "base")
	if fresh := r.create(model.CreateRequest{}); fresh.Template != "base" || !fresh.Start.Warm {
		r.Errorf("after the change a create gives %s with %+v", fresh.Template, fresh.Start)
	}
	// The old template has no pool now, and is still to be had.
	if old := r.create(model.CreateRequest{Template: "slim", MemoryMB: 192}); old.Template != "slim" || old.Start.Warm {
		r.Errorf("a create of slim gives %s with %+v", old.Template, old.Start)
	}

	r.stack.Must(r, "nomad", "job", "stop", "-detach", "yurt-base")
	r.awaitWarm(0, "base")
	_, err := r.api.Create(r.ctx(), model.CreateRequest{}, "")
	r.wantError(err, "unavailable", "has no pool")
	if got := r.output(claimed.ID, "cat", "/tmp/mark"); got != "kept" {
		r.Errorf("the claimed sandbox has %q", got)
	}
}

func (r poolRig) testTimeout() {
	r.runPool("size=0")
	sandbox := r.create(model.CreateRequest{})
	if !strings.Contains(sandbox.Start.ColdReason, "keeps no sandbox warm") {
		r.Errorf("the start was %+v", sandbox.Start)
	}
	_, err := r.api.SetTimeout(r.ctx(), sandbox.ID, model.TimeoutRequest{TimeoutSeconds: 2})
	r.check(err)
	resume := r.stack.Suspend(r, stack.API)
	stack.Eventually(r, "the allocation to complete", func() error {
		alloc, _, err := r.stack.Nomad.Allocations().Info(sandbox.AllocID, nil)
		if err == nil && alloc.ClientStatus != nomad.AllocClientStatusComplete {
			return errors.New("it is " + alloc.ClientStatus)
		}
		return err
	})
	resume()
	if listed := r.listed(r.api); len(listed) != 0 {
		r.Errorf("the list has %v", listed)
	}
	_, err = r.api.Get(r.ctx(), sandbox.ID)
	r.wantError(err, "sandbox_not_found", "reached its timeout")
	r.awaitNothingBut(0)
}

// bootedShapes gives testCancel a new shape when it is repeated, since the stacks of one run share their snapshots.
var bootedShapes atomic.Int32

func (r poolRig) testCancel() {
	r.runPool("size=0")
	ctx, cancel := context.WithCancel(r.ctx())
	failed := make(chan error, 1)
	// No snapshot has this shape, so the create waits for a boot.
	request := model.CreateRequest{DiskMB: 777 + int(bootedShapes.Add(1))}
	go func() {
		_, err := r.api.Create(ctx, request, "cancelled")
		failed <- err
	}()
	var slot string
	awaitSlot := func(what string, is func(nodeapi.Sandbox) bool) {
		stack.Eventually(r, what, func() error {
			slots, err := r.node.List(r.ctx())
			if len(slots) != 1 || !is(slots[0]) {
				return errors.Join(fmt.Errorf("the node has %+v", slots), err)
			}
			slot = slots[0].ID
			return nil
		})
	}
	awaitSlot("the create to wait for a boot", func(s nodeapi.Sandbox) bool { return s.State == nodeapi.Claiming && s.Booting })
	if cancel(); <-failed == nil {
		r.Fatal("the create succeeded")
	}
	awaitSlot("the create to let go of its slot", func(s nodeapi.Sandbox) bool { return s.State != nodeapi.Claiming })
	retried := r.create(request)
	if retried.ID != slot {
		r.Errorf("the retry gave %s, and the boot was that of %s", retried.ID, slot)
	}
	r.check(r.api.Destroy(r.ctx(), retried.ID))
	r.awaitNothingBut(0)
	// The keeper judges a slot before it purges it, and a failure holds back the pool's refills.
	log, err := os.ReadFile(r.stack.LogFile(stack.API))
	if r.check(err); strings.Contains(string(log), "its pool no longer needs it") {
		r.Errorf("a slot that was given up counts as failed:\n%s", log)
	}
}

func (r poolRig) testPlainJob() {
	task := nomad.NewTask("vm", "yurt").SetConfig("template", "slim").SetConfig("command", "sleep").SetConfig("args", []string{"1800"}).
		Require(&nomad.Resources{CPU: new(50), MemoryMB: new(192)})
	job := nomad.NewBatchJob("plain", "plain", "", 50).AddTaskGroup(nomad.NewTaskGroup("plain", 1).AddTask(task))
	_, _, err := r.stack.Nomad.Jobs().Register(job, nil)
	r.check(err)
	var ids []string
	stack.Eventually(r, "the sandbox to be listed", func() error {
		if ids = r.listed(r.api); len(ids) != 1 {
			return fmt.Errorf("the list has %v", ids)
		}
		return nil
	})
	if hostname := r.output(ids[0], "hostname"); hostname != ids[0] {
		r.Errorf("%s calls itself %s", ids[0], hostname)
	}
	_, err = r.api.SetTimeout(r.ctx(), ids[0], model.TimeoutRequest{TimeoutSeconds: 60})
	r.wantError(err, "conflict", `job "plain"`)

	stranger := r.stack.NewTenant(r)
	_, err = r.clientOf(stranger.Addr, stranger.Key).Get(r.ctx(), ids[0])
	r.wantError(err, "sandbox_not_found", ids[0])
	r.stack.Must(r, "nomad", "job", "stop", "-purge", "-detach", "plain")
	stack.Eventually(r, "the sandbox to end with its job", func() error {
		if ids = r.listed(r.api); len(ids) != 0 {
			return fmt.Errorf("the list has %v", ids)
		}
		return nil
	})
}

func (r poolRig) testErrors() {
	create := func(request model.CreateRequest) error {
		_, err := r.api.Create(r.ctx(), request, "")
		return err
	}
	r.runPool("size=0", `allow=["example.com"]`)
	r.wantError(create(model.CreateRequest{Template: "nope"}), "template_not_found", "base, code-interpreter-v1, docker, slim")
	r.wantError(create(model.CreateRequest{Pool: "nope"}), "not_found", "yurt-base")
	r.wantError(create(model.CreateRequest{MemoryMB: 64}), "invalid_request", "192")
	r.wantError(create(model.CreateRequest{Egress: model.Egress{Allow: []string{"example.org"}}}), "forbidden", "example.org")
	_, err := r.clientOf(r.stack.Addr, "e2b_"+strings.Repeat("0", 40)).Whoami(r.ctx())
	r.wantError(err, "unauthenticated", "key is wrong")

	r.runPool("size=2", "template=nope")
	r.wantError(create(model.CreateRequest{}), "template_not_found", `"nope"`)
	r.runPool("size=2", "memory=64")
	r.wantError(create(model.CreateRequest{}), "start_failed", "too little")
	r.runPool("size=0")
	r.awaitNothingBut(0)
}
