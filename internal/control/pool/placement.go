package pool

import (
	"slices"
	"strings"

	nomad "github.com/hashicorp/nomad/api"
)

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
