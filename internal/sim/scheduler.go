package sim

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/pool"
)

// job has the fields of a job's stub that the control plane reads.
type job struct {
	ID, Namespace, Status       string
	Meta                        map[string]string
	ParameterizedJob            bool
	CreateIndex, JobModifyIndex uint64
	JobSummary                  *nomad.JobSummary // only once it has completed
	SubmitTime                  int64

	spec   *nomad.Job
	placed bool
}

// alloc is the same for an allocation.
type alloc struct {
	ID, Namespace, JobID, NodeID string
	DesiredStatus, ClientStatus  string
	CreateIndex                  uint64

	meta   map[string]string
	diskMB int
}

func (a *alloc) over() bool {
	return a.ClientStatus == nomad.AllocClientStatusComplete || a.ClientStatus == nomad.AllocClientStatusFailed
}

// nodeStub is the same for a node.
type nodeStub struct {
	ID, Status string
	Drain      bool
	Drivers    json.RawMessage
}

func (n *fakeNomad) listAllocs(match func(*alloc) bool) []*alloc {
	return slices.DeleteFunc(slices.Clone(n.allocs), func(a *alloc) bool { return !match(a) })
}

// pageOf takes allocations oldest first. Its token is the creation index at which the next page begins.
func pageOf(allocs []*alloc, query url.Values) (page []*alloc, next string) {
	if query.Get("reverse") == "true" {
		slices.Reverse(allocs)
	}
	token := func(a *alloc) string { return strconv.FormatUint(a.CreateIndex, 10) }
	if from := query.Get("next_token"); from != "" {
		allocs = allocs[max(0, slices.IndexFunc(allocs, func(a *alloc) bool { return token(a) == from })):]
	}
	if size, _ := strconv.Atoi(query.Get("per_page")); size < len(allocs) {
		return allocs[:size], token(allocs[size])
	}
	return allocs, ""
}

func (n *fakeNomad) job(id string) *job {
	if at := slices.IndexFunc(n.jobs, func(j *job) bool { return j.ID == id }); at >= 0 {
		return n.jobs[at]
	}
	return nil
}

// serveJobs gives each evaluation the id of its job.
func (n *fakeNomad) serveJobs(method, rest string, query url.Values, body []byte) (status int, _ any) {
	var request struct {
		Job              *nomad.Job
		Meta             map[string]string
		IdPrefixTemplate string
	}
	id, verb := strings.TrimSuffix(folderOf(rest), "/"), rest[len(folderOf(rest)):]
	if verb == "plan" {
		return http.StatusOK, fields{}
	}
	_ = json.Unmarshal(body, &request) // only a write has one
	switch {
	case rest == "" && method == http.MethodGet:
		return http.StatusOK, n.jobs
	case rest == "":
		return http.StatusOK, fields{"EvalID": n.register(request.Job, false)}
	case verb == "dispatch":
		child := *n.job(id).spec
		child.ID = new(strings.Replace(fmt.Sprintf("%s/dispatch-%s-%d", id, request.IdPrefixTemplate, n.index), "--", "-", 1))
		child.Meta = maps.Clone(child.Meta)
		maps.Copy(child.Meta, request.Meta)
		return http.StatusOK, fields{"EvalID": n.register(&child, true), "DispatchedJobID": child.ID}
	case verb == "evaluate":
		return http.StatusOK, fields{"EvalID": id}
	case verb == "allocations":
		return http.StatusOK, n.listAllocs(func(a *alloc) bool { return a.JobID == id })
	case verb == "evaluations":
		return http.StatusOK, n.purges[id]
	case method == http.MethodDelete:
		priority := json.Number(cmp.Or(query.Get("eval_priority"), "50"))
		n.purges[rest] = append(n.purges[rest], fields{"TriggeredBy": "job-deregister", "Priority": priority})
		n.jobs = slices.DeleteFunc(n.jobs, func(j *job) bool { return j.ID == rest })
		n.stopAllocs(nomad.AllocDesiredStatusStop, func(a *alloc) bool { return a.JobID == rest })
		n.allocs = n.listAllocs(func(a *alloc) bool { return a.JobID != rest }) // Nomad deletes them, and their clients stop them
		n.touch("jobs", "allocations")
		return http.StatusOK, fields{}
	case n.job(rest) == nil:
		return http.StatusNotFound, nil
	}
	return http.StatusOK, n.job(rest).spec
}

func (n *fakeNomad) register(spec *nomad.Job, dispatched bool) (id string) {
	if n.job(*spec.ID) == nil {
		index := n.touch("jobs")
		spec.Stop, spec.JobModifyIndex, spec.Dispatched = new(false), &index, dispatched
		isPool := spec.ParameterizedJob != nil && !dispatched
		n.jobs = append(n.jobs, &job{
			ID: *spec.ID, Namespace: tenant, Status: "pending", Meta: spec.Meta, ParameterizedJob: isPool,
			CreateIndex: index, JobModifyIndex: index, SubmitTime: time.Now().UnixNano(), spec: spec, placed: isPool,
		})
		n.schedule()
	}
	return *spec.ID
}

func (n *fakeNomad) evaluation(jobID string) fields {
	eval := fields{"Status": nomad.EvalStatusComplete}
	if j := n.job(jobID); j != nil && !j.placed {
		eval["FailedTGAllocs"] = fields{"sandbox": fields{}}
	}
	return eval
}

// slotPlaced counts the allocations that were made.
const slotPlaced = "slot placed"

// schedule places the jobs that wait. A node that is up and not draining always has room.
func (n *fakeNomad) schedule() {
	for _, j := range n.jobs {
		if j.placed {
			continue
		}
		fit := slices.DeleteFunc(slices.Clone(n.w.machines), func(m *machine) bool {
			return m.stub.Status != nomad.NodeStatusReady || m.stub.Drain ||
				slices.ContainsFunc(j.spec.Constraints, func(c *nomad.Constraint) bool { return !strings.Contains(c.RTarget, m.name) })
		})
		if len(fit) == 0 {
			continue
		}
		m, index := fit[n.w.dice(j.ID).IntN(len(fit))], n.touch("jobs", "allocations")
		a := &alloc{
			ID: fmt.Sprint("alloc", index), Namespace: tenant, JobID: j.ID, NodeID: m.name, CreateIndex: index, meta: j.Meta,
			DesiredStatus: nomad.AllocDesiredStatusRun, ClientStatus: nomad.AllocClientStatusPending,
			diskMB: pool.Number(pool.VMTask(j.spec).Config["disk_mb"]),
		}
		n.allocs, j.placed, j.Status = append(n.allocs, a), true, "running"
		n.w.result.Counts[slotPlaced]++
		go m.runTask(a)
	}
}

func (n *fakeNomad) stopAllocs(how string, match func(*alloc) bool) {
	for _, a := range n.allocs {
		if match(a) && !a.over() && a.DesiredStatus == nomad.AllocDesiredStatusRun {
			a.DesiredStatus = how
			n.touch("allocations")
		}
	}
}

func (n *fakeNomad) setClientStatus(a *alloc, status string) {
	a.ClientStatus = status
	n.touch("allocations")
	if j := n.job(a.JobID); j != nil && j.placed && len(n.listAllocs(func(b *alloc) bool { return b.JobID == j.ID && !b.over() })) == 0 {
		if j.Status = "dead"; status == nomad.AllocClientStatusComplete {
			j.JobSummary = &nomad.JobSummary{Summary: map[string]nomad.TaskGroupSummary{"sandbox": {Complete: 1}}}
		}
		n.touch("jobs")
	}
}

// setNodeUp also has the node's allocations follow, as the pool's disconnect block asks.
func (n *fakeNomad) setNodeUp(m *machine, up bool) {
	status, from, to := nomad.NodeStatusReady, nomad.AllocClientStatusUnknown, nomad.AllocClientStatusRunning
	if !up {
		status, from, to = nomad.NodeStatusDisconnected, to, from
	}
	if m.stub.Status == status {
		return
	}
	m.stub.Status = status
	n.touch("nodes")
	for _, a := range n.listAllocs(func(a *alloc) bool { return a.NodeID == m.name && a.ClientStatus == from }) {
		n.setClientStatus(a, to)
	}
	n.schedule()
}
