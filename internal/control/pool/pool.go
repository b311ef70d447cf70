package pool

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

const (
	WarmMeta      = "yurt_warm"
	retentionMeta = "yurt_retention"
	PoolMeta      = "yurt_pool"
	RevisionMeta  = "yurt_revision"
	BuildMeta     = "yurt_build"
)

const (
	// DefaultPool wins among pools that fit an order equally well.
	DefaultPool = "yurt-base"
	MaxWarm     = 1000

	// DefaultTemplate and defaultDiskMiB are what the driver assumes where a task does not say.
	DefaultTemplate = "base"
	defaultDiskMiB  = 4096
)

// Kind names the slots that can stand in for each other.
type Kind struct{ Tenant, PoolName, Revision string }

func (k Kind) Compare(other Kind) int {
	return cmp.Or(cmp.Compare(k.Tenant, other.Tenant), cmp.Compare(k.PoolName, other.PoolName), cmp.Compare(k.Revision, other.Revision))
}

// Pool is one version of a pool's job, or a copy of it in another shape.
type Pool struct {
	Kind
	Job     *nomad.Job // shared, and never changed in place
	Warm    int
	Shape   spec.Shape
	Build   string // the build that its slots are pinned to; see OfBuild
	Custom  bool   // a copy, which is registered and not dispatched
	steered bool   // its job also says where the slot is to go; see placed
	Problem string // why the job cannot serve as a pool
	// Retention is nil if the job does not give one.
	Retention *time.Duration
	// Unresolved is set while the store cannot say which build the template leads to.
	Unresolved bool
}

func readPool(job *nomad.Job) *Pool {
	p := &Pool{Kind: Kind{*job.Namespace, *job.ID, RevisionOf(job)}, Job: job}
	task := VMTask(job)
	if task == nil {
		p.Problem = "it must have one group, with a count of 1 and one task whose driver is yurt"
		return p
	}
	template, _ := task.Config["template"].(string)
	p.Shape = spec.Shape{
		Template:  cmp.Or(snapshot.ShortReference(template), DefaultTemplate),
		VCPUs:     Number(task.Config["vcpus"]),
		MemoryMiB: *task.Resources.MemoryMB,
		DiskMiB:   cmp.Or(Number(task.Config["disk_mb"]), defaultDiskMiB),
	}
	accepted := slices.Concat(job.ParameterizedJob.MetaRequired, job.ParameterizedJob.MetaOptional)
	command, _ := task.Config["command"].(string)
	var badRetention error
	if text, given := job.Meta[retentionMeta]; given {
		retention, err := lifecycle.ParseRetention(text)
		if badRetention = err; err == nil {
			p.Retention = &retention
		}
	}
	switch warm, err := strconv.Atoi(job.Meta[WarmMeta]); {
	case err != nil || warm < 0 || warm > MaxWarm:
		p.Problem = fmt.Sprintf("its meta %s is %q and must be a number from 0 to %d", WarmMeta, job.Meta[WarmMeta], MaxWarm)
	case !slices.Contains(accepted, PoolMeta) || !slices.Contains(accepted, RevisionMeta):
		p.Problem = fmt.Sprintf("its parameterized block must have meta_required = [%q, %q]", PoolMeta, RevisionMeta)
	case badRetention != nil:
		p.Problem = fmt.Sprintf("in its meta %s, %v", retentionMeta, badRetention)
	case command != "":
		p.Problem = "its task must have no command"
	default:
		p.Warm = warm
	}
	return p
}

// VMTask returns the job's one task that is a VM, or nil if the job does not make exactly one.
func VMTask(job *nomad.Job) *nomad.Task {
	if len(job.TaskGroups) != 1 || *job.TaskGroups[0].Count != 1 {
		return nil
	}
	tasks := slices.DeleteFunc(slices.Clone(job.TaskGroups[0].Tasks), func(t *nomad.Task) bool { return t.Driver != cluster.DriverName })
	if len(tasks) != 1 {
		return nil
	}
	return tasks[0]
}

// Number reads a value of a task's config, where HCL lets a number be quoted.
func Number(value any) int {
	n, _ := strconv.ParseFloat(fmt.Sprint(value), 64)
	return int(n)
}

// CopyIn returns a copy of the pool in a shape, with a revision of its own.
func (p *Pool) CopyIn(shape spec.Shape) *Pool {
	job := p.CopyJob()
	job.ParameterizedJob = nil
	task := VMTask(job)
	if task.Config == nil {
		task.Config = map[string]any{}
	}
	task.Config["template"], task.Config["disk_mb"] = shape.Template, shape.DiskMiB
	if shape.VCPUs != p.Shape.VCPUs {
		task.Config["vcpus"] = shape.VCPUs
		// Each vCPU gets the share that it has in the pool.
		*task.Resources.CPU = *task.Resources.CPU * shape.VCPUs / max(p.Shape.VCPUs, 1)
	}
	if shape.MemoryMiB != p.Shape.MemoryMiB {
		task.Resources.MemoryMB, task.Resources.MemoryMaxMB = &shape.MemoryMiB, nil
	}
	return &Pool{Kind: Kind{p.Tenant, p.PoolName, RevisionOf(job)}, Job: job, Shape: shape, Custom: true}
}

// Serve returns the pool in a shape, or the reason why its job cannot serve as a pool.
func (p *Pool) Serve(want spec.Shape) (*Pool, error) {
	if p.Problem != "" {
		return nil, fault.New(fault.StartFailed, "job %q cannot serve as a pool: %s", p.PoolName, p.Problem)
	}
	if shape := want.Or(p.Shape); shape != p.Shape {
		return p.CopyIn(shape), nil
	}
	return p, nil
}

func (p *Pool) CopyJob() *nomad.Job { return convert[*nomad.Job](p.Job) }

const (
	// maxAvoided bounds the size of a slot's job. Past that many nodes, slots are spread well enough.
	maxAvoided = 64
	// NodeIDAttribute is how a job's constraints and affinities name a node.
	NodeIDAttribute = "${node.unique.id}"
)

// placed returns the pool with its slots' job changed. A dispatch cannot say where a slot is to go, so such
// slots are registered as copies. They keep the pool's revision, and stand in for its other slots.
func (p *Pool) placed(change func(*nomad.Job)) *Pool {
	placed := *p
	placed.Job, placed.steered = p.CopyJob(), true
	change(placed.Job)
	return &placed
}

// Avoiding returns the pool with its slots steered away from nodes, which Nomad then uses only if no other will do.
// A pool that has affinities of its own is returned as it is.
func (p *Pool) Avoiding(nodes []string) *Pool {
	if len(nodes) == 0 || p.hasAffinities() {
		return p
	}
	list := strings.Join(nodes[:min(len(nodes), maxAvoided)], ",")
	return p.placed(func(job *nomad.Job) {
		job.AddAffinity(nomad.NewAffinity(NodeIDAttribute, nomad.ConstraintSetContainsAny, list, -100))
	})
}

func (p *Pool) hasAffinities() bool {
	return len(p.Job.Affinities) > 0 || slices.ContainsFunc(p.Job.TaskGroups, func(g *nomad.TaskGroup) bool {
		return len(g.Affinities) > 0 || slices.ContainsFunc(g.Tasks, func(t *nomad.Task) bool { return len(t.Affinities) > 0 })
	})
}

// On returns the pool with its slots constrained to one node.
func (p *Pool) On(nodeID string) *Pool {
	return p.placed(func(job *nomad.Job) { job.Constrain(nomad.NewConstraint(NodeIDAttribute, "=", nodeID)) })
}

// Among returns the pool with its slots constrained to some nodes.
func (p *Pool) Among(nodes []string) *Pool {
	return p.placed(func(job *nomad.Job) {
		job.Constrain(nomad.NewConstraint(NodeIDAttribute, nomad.ConstraintSetContainsAny, strings.Join(nodes, ",")))
	})
}

// Pin is Among with a revision of its own, so that no slot on another node can stand in for the copy's slots.
func (p *Pool) Pin(nodes []string) *Pool {
	job := p.Among(nodes).Job
	job.ParameterizedJob = nil
	placed := &Pool{Kind: Kind{p.Tenant, p.PoolName, RevisionOf(job)}, Job: job, Shape: p.Shape, Custom: true}
	if p.Build != "" {
		return placed.OfBuild(p.Build)
	}
	return placed
}
