package catalog

import (
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

func (n *tenancy) choose(o Order) (*pool, error) {
	o.Tenant = n.name
	return n.replica().choose(n.Context(), o, true)
}

// slotJobs returns the tenancy's slots as Nomad has them.
func (n *tenancy) slotJobs() map[jobID]*nomad.JobListStub {
	return must(n.replica().jobs.fresh(n.Context()))(n).slots
}

func TestRevisionFollowsWhatMakesASlot(t *testing.T) {
	n := newTenancy(t)
	revision := func(variables ...string) string {
		n.register(n.parsePool(variables...))
		return must(n.choose(Order{}))(t).revision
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
	slotOf := func(shape Shape) (*pool, *nomad.Job) {
		p := must(n.choose(Order{Shape: shape}))(t)
		id, _, err := n.replica().makeSlot(t.Context(), p, coldPrefix)
		check(t, err)
		if stub := n.slotJobs()[id]; kindOf(stub) != p.kind || !(&slot{kind: p.kind, id: id}).ordered() {
			t.Errorf("the slot's job is %+v, want an ordered one of %+v", stub, p.kind)
		}
		job, _, err := server.root.Jobs().Info(id.name, query(t.Context(), n.name))
		check(t, err)
		return p, job
	}

	p, child := slotOf(Shape{Template: "base", VCPUs: 1, MemoryMiB: 512, DiskMiB: 4096})
	if p.custom || revisionOf(child) != p.revision {
		t.Errorf("the pool's own shape gives custom = %v and revision %s, want %s", p.custom, revisionOf(child), p.revision)
	}

	other, job := slotOf(Shape{Template: "slim", VCPUs: 3, MemoryMiB: 1024})
	task := vmTask(job)
	if other.revision == p.revision || task.Config["template"] != "slim" || number(task.Config["vcpus"]) != 3 ||
		number(task.Config["disk_mb"]) != 4096 || *task.Resources.MemoryMB != 1024 || *task.Resources.CPU != 600 {
		t.Errorf("the copy has config %v and resources %s", task.Config, encode(task.Resources))
	}
	if group := job.TaskGroups[0]; *group.RestartPolicy.Attempts != 0 || *group.ReschedulePolicy.Attempts != 0 ||
		*group.Disconnect.Replace || !*task.LogConfig.Disabled || len(task.Identities) != 2 || task.Config["egress"] == nil {
		t.Errorf("the copy lost a guard: %s", encode(group))
	}
}

func TestChoiceOfPool(t *testing.T) {
	n := newTenancy(t)
	_, err := n.choose(Order{})
	wantFault(t, err, fault.Unavailable, "has no pool")

	n.register(n.parsePool())
	n.register(n.parsePool(`name = "big"`, "memory = 2048"))
	n.register(n.parsePool(`name = "web"`, `template = "node"`, "memory = 1024"))
	for _, test := range []struct {
		order  Order
		pool   string
		custom bool
	}{
		{Order{}, "yurt-base", false},
		{Order{Shape: Shape{Template: "base"}}, "yurt-base", false},
		{Order{Shape: Shape{MemoryMiB: 2048}}, "big", false},
		{Order{Shape: Shape{MemoryMiB: 1024}}, "yurt-base", true},
		{Order{Shape: Shape{Template: "node"}}, "web", false},
		{Order{Shape: Shape{Template: "node", VCPUs: 2}}, "web", true},
		{Order{Shape: Shape{Template: "slim"}}, "yurt-base", true},
		{Order{Pool: "web"}, "web", false},
		{Order{Pool: "big", Shape: Shape{Template: "slim"}}, "big", true},
	} {
		if p := must(n.choose(test.order))(t); p.pool != test.pool || p.custom != test.custom {
			t.Errorf("%+v chooses %s (custom: %v), want %s (%v)", test.order, p.pool, p.custom, test.pool, test.custom)
		}
	}
	_, err = n.choose(Order{Shape: Shape{Template: "${attr.kernel.name}"}})
	wantFault(t, err, fault.TemplateNotFound, "base, node, slim")
	_, err = n.choose(Order{Pool: "nope"})
	wantFault(t, err, fault.NotFound, "big, web, yurt-base")
}

func TestJobThatCannotBeAPoolSaysWhy(t *testing.T) {
	n := newTenancy(t)
	for text, spoil := range map[string]func(*nomad.Job){
		`yurt_warm is "many"`: func(j *nomad.Job) { j.Meta[warmMeta] = "many" },
		"meta_required":       func(j *nomad.Job) { j.ParameterizedJob.MetaRequired = nil },
		"no command":          func(j *nomad.Job) { j.TaskGroups[0].Tasks[0].Config["command"] = "true" },
		"count of 1":          func(j *nomad.Job) { j.TaskGroups[0].Count = new(2) },
	} {
		job := n.parsePool()
		spoil(job)
		n.register(job)
		_, err := n.choose(Order{})
		wantFault(t, err, fault.StartFailed, text)
	}
}

func TestCreateWithNowhereToRunSaysSoAndLeavesNoJob(t *testing.T) {
	n := newTenancy(t)
	n.register(n.parsePool())
	for _, shape := range []Shape{{}, {MemoryMiB: 700}} {
		_, err := n.replica().Claim(t.Context(), Order{Tenant: n.name, Shape: shape})
		wantFault(t, err, fault.NoCapacity, "no node in the pool's datacenters is ready")
	}
	if left := n.slotJobs(); len(left) != 0 {
		t.Errorf("jobs are left: %v", left)
	}
}
