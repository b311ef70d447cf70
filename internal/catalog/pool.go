package catalog

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
)

// The keys of job meta that pools and slots have.
const (
	warmMeta      = "yurt_warm"
	retentionMeta = "yurt_retention"
	poolMeta      = "yurt_pool"
	revisionMeta  = "yurt_revision"
	buildMeta     = "yurt_build"
)

const (
	defaultPool = "yurt-base"
	maxWarm     = 1000

	// What the driver assumes where a task does not say.
	defaultTemplate = "base"
	defaultDiskMiB  = 4096
)

// Shape is what a create may choose of a sandbox. A zero field leaves the choice to the pool.
type Shape struct {
	Template  string
	VCPUs     int
	MemoryMiB int
	DiskMiB   int
}

// Or fills in the zero fields of s.
func (s Shape) Or(other Shape) Shape {
	return Shape{
		Template:  cmp.Or(s.Template, other.Template),
		VCPUs:     cmp.Or(s.VCPUs, other.VCPUs),
		MemoryMiB: cmp.Or(s.MemoryMiB, other.MemoryMiB),
		DiskMiB:   cmp.Or(s.DiskMiB, other.DiskMiB),
	}
}

// jobID names a job in the whole cluster.
type jobID struct{ tenant, name string }

// kind names the slots that can stand in for each other.
type kind struct{ tenant, pool, revision string }

// pool is one version of a pool's job, or a copy of it in another shape.
type pool struct {
	kind
	job     *nomad.Job
	warm    int
	shape   Shape
	build   string // that its slots are pinned to; see ofBuild
	custom  bool   // a copy, which is registered and not dispatched
	steered bool   // its job also says where the slot is to go; see placed
	problem string // why the job cannot serve as a pool
	// retention is nil if the job does not give one.
	retention *time.Duration
	// unresolved is set while the store cannot say which build the template leads to.
	unresolved bool
}

// jobSet is the jobs of pools and of their slots.
type jobSet struct {
	pools map[jobID]*pool
	slots map[jobID]*nomad.JobListStub
}

func (c *Catalog) fetchJobs(q *nomad.QueryOptions, previous jobSet) (jobSet, uint64, error) {
	// A slot inherits its pool's meta.
	q.Filter = strconv.Quote(warmMeta) + " in Meta"
	stubs, meta, err := c.nomad.Jobs().ListOptions(&nomad.JobListOptions{Fields: &nomad.JobListFields{Meta: true}}, q)
	if err != nil {
		return jobSet{}, 0, nomadFailure(err, "list jobs")
	}
	set := jobSet{pools: map[jobID]*pool{}, slots: map[jobID]*nomad.JobListStub{}}
	for _, stub := range stubs {
		id := jobID{stub.Namespace, stub.ID}
		switch known := previous.pools[id]; {
		case !stub.ParameterizedJob:
			if stub.Meta[poolMeta] != "" {
				set.slots[id] = stub
			}
		case stub.Stop:
		case known != nil && *known.job.JobModifyIndex == stub.JobModifyIndex:
			set.pools[id] = known
		default:
			job, _, err := c.nomad.Jobs().Info(id.name, query(q.Context(), id.tenant))
			if statusOf(err) == http.StatusNotFound {
				continue
			} else if err != nil {
				return jobSet{}, 0, nomadFailure(err, "read job "+id.name)
			}
			p := readPool(job)
			if p.problem != "" {
				c.log.Error("a pool cannot be used", "tenant", id.tenant, "pool", id.name, "problem", p.problem)
			}
			set.pools[id] = p
		}
	}
	return set, meta.LastIndex, nil
}

func readPool(job *nomad.Job) *pool {
	p := &pool{kind: kind{*job.Namespace, *job.ID, revisionOf(job)}, job: job}
	task := vmTask(job)
	if task == nil {
		p.problem = "it must have one group, with a count of 1 and one task whose driver is yurt"
		return p
	}
	template, _ := task.Config["template"].(string)
	p.shape = Shape{
		Template:  cmp.Or(shortReference(template), defaultTemplate),
		VCPUs:     number(task.Config["vcpus"]),
		MemoryMiB: *task.Resources.MemoryMB,
		DiskMiB:   cmp.Or(number(task.Config["disk_mb"]), defaultDiskMiB),
	}
	accepted := slices.Concat(job.ParameterizedJob.MetaRequired, job.ParameterizedJob.MetaOptional)
	command, _ := task.Config["command"].(string)
	var badRetention error
	if text, given := job.Meta[retentionMeta]; given {
		retention, err := lifecycle.ParseRetention(text)
		if badRetention = err; err == nil {
			p.retention = &retention
		}
	}
	switch warm, err := strconv.Atoi(job.Meta[warmMeta]); {
	case err != nil || warm < 0 || warm > maxWarm:
		p.problem = fmt.Sprintf("its meta %s is %q and must be a number from 0 to %d", warmMeta, job.Meta[warmMeta], maxWarm)
	case !slices.Contains(accepted, poolMeta) || !slices.Contains(accepted, revisionMeta):
		p.problem = fmt.Sprintf("its parameterized block must have meta_required = [%q, %q]", poolMeta, revisionMeta)
	case badRetention != nil:
		p.problem = fmt.Sprintf("in its meta %s, %v", retentionMeta, badRetention)
	case command != "":
		p.problem = "its task must have no command"
	default:
		p.warm = warm
	}
	return p
}

// vmTask returns the job's one task that is a VM, or nil if the job does not make exactly one.
func vmTask(job *nomad.Job) *nomad.Task {
	if len(job.TaskGroups) != 1 || *job.TaskGroups[0].Count != 1 {
		return nil
	}
	tasks := slices.DeleteFunc(slices.Clone(job.TaskGroups[0].Tasks), func(t *nomad.Task) bool { return t.Driver != driverName })
	if len(tasks) != 1 {
		return nil
	}
	return tasks[0]
}

// number reads a value of a task's config, where HCL lets a number be quoted.
func number(value any) int {
	n, _ := strconv.ParseFloat(fmt.Sprint(value), 64)
	return int(n)
}

// revisionOf hashes all of a job that makes a slot what it is. A dispatched child has its parent's revision.
func revisionOf(job *nomad.Job) string {
	meta := maps.Clone(job.Meta)
	for _, key := range []string{warmMeta, retentionMeta, poolMeta, revisionMeta, buildMeta} {
		delete(meta, key)
	}
	parts := convert[any](map[string]any{
		"groups": job.TaskGroups, "meta": meta, "priority": job.Priority,
		"datacenters": job.Datacenters, "node_pool": job.NodePool,
		"constraints": job.Constraints, "affinities": job.Affinities, "spreads": job.Spreads,
	})
	return digest(string(encode(withoutZeros(parts))))[:16]
}

// withoutZeros drops the empty fields of decoded JSON. A newer Nomad library brings new empty
// fields, and replicas that differ only in that must agree on a revision.
func withoutZeros(value any) any {
	switch v := value.(type) {
	case map[string]any:
		for key, field := range v {
			if v[key] = withoutZeros(field); v[key] == nil {
				delete(v, key)
			}
		}
		if len(v) == 0 {
			return nil
		}
	case []any:
		for i := range v {
			v[i] = withoutZeros(v[i])
		}
		if len(v) == 0 {
			return nil
		}
	default:
		if v == "" || v == false || v == 0.0 {
			return nil
		}
	}
	return value
}

// reshape returns the pool itself if it has the shape, and otherwise a copy that has.
func (p *pool) reshape(want Shape) *pool {
	shape := want.Or(p.shape)
	if shape == p.shape {
		return p
	}
	return p.copyIn(shape)
}

func (p *pool) copyIn(shape Shape) *pool {
	job := convert[*nomad.Job](p.job)
	job.ParameterizedJob = nil
	task := vmTask(job)
	if task.Config == nil {
		task.Config = map[string]any{}
	}
	task.Config["template"], task.Config["disk_mb"] = shape.Template, shape.DiskMiB
	if shape.VCPUs != p.shape.VCPUs {
		task.Config["vcpus"] = shape.VCPUs
		// Each vCPU gets the share that it has in the pool.
		*task.Resources.CPU = *task.Resources.CPU * shape.VCPUs / max(p.shape.VCPUs, 1)
	}
	if shape.MemoryMiB != p.shape.MemoryMiB {
		task.Resources.MemoryMB, task.Resources.MemoryMaxMB = &shape.MemoryMiB, nil
	}
	return &pool{kind: kind{p.tenant, p.pool, revisionOf(job)}, job: job, shape: shape, custom: true}
}

// convert makes a deep copy, by way of JSON, of something that was read from JSON.
func convert[T any](from any) (to T) {
	if err := json.Unmarshal(encode(from), &to); err != nil {
		panic(err)
	}
	return to
}

func encode(value any) []byte {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return text
}
