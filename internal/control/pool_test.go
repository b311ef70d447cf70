package control

import (
	"context"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/claim"
	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/pool"
	"github.com/yurt-sandbox/yurt/internal/control/quota"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/interpreter"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

func TestTheInterpreterGetsEnoughMemory(t *testing.T) {
	n := newTenancy(t)
	n.register(n.parsePool())
	n.register(n.parsePool(`name = "big"`, "memory = 2048"))
	expect := func(name string, asked, want int) {
		t.Helper()
		order := claim.Order{Tenant: n.name, Pool: name, Grant: quota.Unlimited(), Shape: spec.Shape{Template: interpreter.Template, MemoryMiB: asked}}
		jobs := must(n.replica().Pools.Current.Fresh(t.Context()))(t)
		if p := must(claim.ChoosePool(jobs, []string{interpreter.Template}, order))(t); p.Shape.MemoryMiB != want {
			t.Errorf("%+v gets %d MiB, want %d", order, p.Shape.MemoryMiB, want)
		}
	}
	expect("", 0, interpreter.MemoryMiB)
	expect("", 600, 600)
	expect("big", 0, 2048)
	n.register(n.parsePool(`name = "own"`, `template = "code-interpreter-v1"`, "memory = 700"))
	expect("", 0, 700)
}

func (n *tenancy) choose(o claim.Order) (*pool.Pool, error) {
	o.Tenant, o.Grant = n.name, quota.Unlimited()
	return n.replica().Claimer.Choose(n.Context(), o, true)
}

// slotJobs returns the tenancy's slots as Nomad has them.
func (n *tenancy) slotJobs() map[cluster.JobID]*nomad.JobListStub {
	return must(n.replica().Pools.Current.Fresh(n.Context()))(n).Slots
}

func TestRevisionFollowsWhatMakesASlot(t *testing.T) {
	n := newTenancy(t)
	revision := func(variables ...string) string {
		n.register(n.parsePool(variables...))
		return must(n.choose(claim.Order{}))(t).Revision
	}
	first := revision()
	if revision("size = 9") != first {
		t.Error("the warm count changes the revision")
	}
	for _, change := range []string{`template = "slim"`, "memory = 256", "cpu = 300", "vcpus = 2", "disk = 100", "allow = []"} {
		if revision(change) == first {
			t.Errorf("%s leaves the revision as it was", change)
		}
	}
	if revision() != first {
		t.Error("the same job has another revision the second time")
	}
}

func TestSlotsCarryTheirPoolsRevisionAndShape(t *testing.T) {
	n := newTenancy(t)
	n.register(n.parsePool())
	slotOf := func(shape spec.Shape) (*pool.Pool, *nomad.Job) {
		p := must(n.choose(claim.Order{Shape: shape}))(t)
		id, _, err := n.replica().Pools.MakeSlot(t.Context(), p, pool.ColdPrefix)
		check(t, err)
		if stub := n.slotJobs()[id]; pool.KindOf(stub) != p.Kind || !(&pool.Slot{Kind: p.Kind, ID: id}).Ordered() {
			t.Errorf("the slot's job is %+v, want an ordered one of %+v", stub, p.Kind)
		}
		job, _, err := server.root.Jobs().Info(id.Name, nomadcall.Query(t.Context(), n.name))
		check(t, err)
		return p, job
	}

	p, child := slotOf(spec.Shape{Template: "base", VCPUs: 1, MemoryMiB: 512, DiskMiB: 4096})
	if p.Custom || pool.RevisionOf(child) != p.Revision {
		t.Errorf("the pool's own shape gives custom = %v and revision %s, want %s", p.Custom, pool.RevisionOf(child), p.Revision)
	}

	other, job := slotOf(spec.Shape{Template: "slim", VCPUs: 3, MemoryMiB: 1024})
	task := pool.VMTask(job)
	if other.Revision == p.Revision || task.Config["template"] != "slim" || pool.Number(task.Config["vcpus"]) != 3 ||
		pool.Number(task.Config["disk_mb"]) != 4096 || *task.Resources.MemoryMB != 1024 || *task.Resources.CPU != 600 {
		t.Errorf("the copy has config %v and resources %s", task.Config, encode(task.Resources))
	}
	if group := job.TaskGroups[0]; *group.RestartPolicy.Attempts != 0 || *group.ReschedulePolicy.Attempts != 0 ||
		*group.Disconnect.Replace || !*task.LogConfig.Disabled || len(task.Identities) != 2 || task.Config["egress"] == nil {
		t.Errorf("the copy lost a guard: %s", encode(group))
	}
}

func TestChoiceOfPool(t *testing.T) {
	n := newTenancy(t)
	_, err := n.choose(claim.Order{})
	wantFault(t, err, fault.Unavailable, "has no pool")

	n.register(n.parsePool())
	n.register(n.parsePool(`name = "big"`, "memory = 2048"))
	n.register(n.parsePool(`name = "web"`, `template = "node"`, "memory = 1024"))
	for _, test := range []struct {
		order  claim.Order
		pool   string
		custom bool
	}{
		{claim.Order{}, "yurt-base", false},
		{claim.Order{Shape: spec.Shape{Template: "base"}}, "yurt-base", false},
		{claim.Order{Shape: spec.Shape{MemoryMiB: 2048}}, "big", false},
		{claim.Order{Shape: spec.Shape{MemoryMiB: 1024}}, "yurt-base", true},
		{claim.Order{Shape: spec.Shape{Template: "node"}}, "web", false},
		{claim.Order{Shape: spec.Shape{Template: "node", VCPUs: 2}}, "web", true},
		{claim.Order{Shape: spec.Shape{Template: "slim"}}, "yurt-base", true},
		{claim.Order{Pool: "web"}, "web", false},
		{claim.Order{Pool: "big", Shape: spec.Shape{Template: "slim"}}, "big", true},
	} {
		if p := must(n.choose(test.order))(t); p.PoolName != test.pool || p.Custom != test.custom {
			t.Errorf("%+v chooses %s (custom: %v), want %s (%v)", test.order, p.PoolName, p.Custom, test.pool, test.custom)
		}
	}
	_, err = n.choose(claim.Order{Shape: spec.Shape{Template: "${attr.kernel.name}"}})
	wantFault(t, err, fault.TemplateNotFound, "base, node, slim")
	_, err = n.choose(claim.Order{Pool: "nope"})
	wantFault(t, err, fault.NotFound, "big, web, yurt-base")
}

func TestJobThatCannotBeAPoolSaysWhy(t *testing.T) {
	n := newTenancy(t)
	for text, spoil := range map[string]func(*nomad.Job){
		`yurt_warm is "many"`: func(j *nomad.Job) { j.Meta[pool.WarmMeta] = "many" },
		"meta_required":       func(j *nomad.Job) { j.ParameterizedJob.MetaRequired = nil },
		"no command":          func(j *nomad.Job) { j.TaskGroups[0].Tasks[0].Config["command"] = "true" },
		"count of 1":          func(j *nomad.Job) { j.TaskGroups[0].Count = new(2) },
	} {
		job := n.parsePool()
		spoil(job)
		n.register(job)
		_, err := n.choose(claim.Order{})
		wantFault(t, err, fault.StartFailed, text)
	}
}

func TestCreateWithNowhereToRunSaysSoAndLeavesNoJob(t *testing.T) {
	n := newTenancy(t)
	n.register(n.parsePool())
	for _, shape := range []spec.Shape{{}, {MemoryMiB: 700}} {
		_, err := n.replica().Claimer.Claim(t.Context(), claim.Order{Grant: quota.Unlimited(), Tenant: n.name, Shape: shape})
		wantFault(t, err, fault.NoCapacity, "no node in the pool's datacenters is ready")
	}
	if left := n.slotJobs(); len(left) != 0 {
		t.Errorf("jobs are left: %v", left)
	}
}

func TestACreateDoesNotGetTheFailureOfAPoolThatWasJustMended(t *testing.T) {
	w := newWorld(t)
	c, broken := w.replica(), *w.pool
	broken.Revision = brokenRevision
	c.Pools.Current.Value = pool.Set{Pools: map[cluster.JobID]*pool.Pool{{Tenant: w.name, Name: broken.PoolName}: &broken}, Slots: map[cluster.JobID]*nomad.JobListStub{
		{Tenant: w.name, Name: "n1"}: {Namespace: w.name, Meta: map[string]string{pool.PoolMeta: broken.PoolName, pool.RevisionMeta: brokenRevision}},
	}}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	must(c.Claimer.Claim(ctx, claim.Order{Tenant: w.name, Options: spec.Options{Timeout: time.Hour}, Grant: quota.Unlimited()}))(t)
}
