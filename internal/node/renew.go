package node

import (
	"context"
	"time"

	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/node/sandbox"
)

const (
	// renewalShare is the part of a pool's slots on a node that one round replaces: one in so many, and at least one.
	renewalShare = 4
	// renewalBackoff is the wait after a template could not be made again.
	renewalBackoff = 5 * time.Minute
)

// renewal replaces the warm slots that an upgrade of the VMM, kernel, image or agent has outdated.
type renewal struct {
	table *table
	// failed has when the snapshot in a directory could last not be replaced.
	failed map[string]time.Time
}

// round ends some outdated slots of each pool, which the leader then refills. It makes their template
// first, so the slots that follow start at once, and an upgrade that cannot boot leaves the pool warm.
func (n *renewal) round(ctx context.Context) {
	warm := func(s *sandbox.Sandbox) bool { return s.Record().Status.Is(lifecycle.VMWarm) }
	pools := map[[2]string][]*sandbox.Sandbox{}
	for _, s := range n.table.all() {
		if key := [2]string{s.Spec().Tenant, s.Spec().Pool}; warm(s) {
			pools[key] = append(pools[key], s)
		}
	}
	failed, outdated := map[string]time.Time{}, map[string]bool{}
	for _, slots := range pools {
		quota := max(1, len(slots)/renewalShare)
		for _, s := range slots {
			dir := s.Record().Template.Dir
			if _, asked := outdated[dir]; !asked {
				outdated[dir] = s.Builder.Outdated(ctx)
			}
			if when := n.failed[dir]; time.Since(when) < renewalBackoff {
				failed[dir] = when
			}
			// An earlier slot's boot may have taken minutes, in which this one was claimed.
			if _, resting := failed[dir]; resting || !warm(s) || quota == 0 || !outdated[dir] {
				continue
			}
			if s.Builder.RemakeTemplate() == nil {
				quota--
				s.Slot.Retire("its template has been made again")
			} else if warm(s) {
				failed[dir] = time.Now()
			}
		}
	}
	n.failed = failed
}
