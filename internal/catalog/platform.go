package catalog

import (
	"slices"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

// capableNodes returns, in order, the nodes that can load a snapshot of a platform. It gives nil if all can.
func capableNodes(hosts map[string]host, platform string) (capable []string, _ error) {
	var others []string
	for id, h := range hosts {
		switch {
		case platform == "" || h.platform == "" || !h.up:
		case h.canLoad(platform):
			capable = append(capable, id)
		default:
			others = append(others, h.platform)
		}
	}
	switch {
	case len(others) == 0:
		return nil, nil
	case len(capable) == 0:
		return nil, fault.New(fault.NoCapacity, "the snapshot needs a node with %s, and those that are up have %s; add such a node, or boot it with --from-disk", platform, listOf(others))
	}
	return slices.Sorted(slices.Values(capable)), nil
}

// likelyAmong is likelyNodes within the result of capableNodes.
func (h *hunt) likelyAmong(capable []string) []string {
	return slices.DeleteFunc(h.likelyNodes(), func(id string) bool { return capable != nil && !slices.Contains(capable, id) })
}

// pin returns a copy of the pool whose slots are placed only on some nodes.
func (p *pool) pin(nodes []string) *pool {
	job := convert[*nomad.Job](p.job)
	job.ParameterizedJob = nil
	job.Constrain(nomad.NewConstraint("${node.unique.id}", nomad.ConstraintSetContainsAny, strings.Join(nodes, ",")))
	placed := &pool{kind: kind{p.tenant, p.pool, revisionOf(job)}, job: job, shape: p.shape, custom: true}
	if p.build != "" {
		return placed.ofBuild(p.build)
	}
	return placed
}
