package refill

import (
	"context"
	"slices"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/pool"
	"github.com/yurt-sandbox/yurt/internal/control/templates"
	"github.com/yurt-sandbox/yurt/internal/fault"
)

// PinLifetime is how long the leader caches where a tag leads, and so how late a pool rolls if the chore was lost.
const PinLifetime = 5 * time.Minute

// pinAll returns the overview with each pool pinned to the build that its template leads to now.
func (rf *Refiller) pinAll(ctx context.Context, s *pool.Overview) *pool.Overview {
	ctx, cancel := context.WithTimeout(ctx, 2*templates.ResolveWithin)
	defer cancel()
	pinned := *s
	pinned.Pools = make(map[cluster.JobID]*pool.Pool, len(s.Pools))
	for id, p := range cluster.ByJob(s.Pools) {
		if pinned.Pools[id] = p; p.Problem != "" || rf.Templates.KnownBuiltIn(p.Shape.Template) {
			continue
		}
		if build, err := rf.Pin(ctx, id.Tenant, p.Shape.Template); err != nil {
			pinned.Pools[id] = new(*p)
			pinned.Pools[id].Unresolved = true
		} else if build != "" {
			pinned.Pools[id] = p.OfBuild(build)
		}
	}
	return &pinned
}

// pins are the builds that templates led to, by tenant and template. Whoever moves a tag leaves a chore, which drops them.
type pins struct {
	builds map[cluster.JobID]string
	since  time.Time
}

// Pin returns the build that a template leads to, or "" if there is no such template. It asks Nomad once in PinLifetime.
func (rf *Refiller) Pin(ctx context.Context, tenant, template string) (string, error) {
	if rf.Stages.Time().Sub(rf.pins.since) > PinLifetime {
		rf.pins = pins{map[cluster.JobID]string{}, rf.Stages.Time()}
	}
	key := cluster.JobID{Tenant: tenant, Name: template}
	// Each create resolves the template anew, so Templates may know of a moved tag before rf.pins does.
	latest, resolved := rf.Templates.LastResolved(tenant, template)
	if build, known := rf.pins.builds[key]; known && resolved {
		return latest.Build, nil
	} else if known && build == "" {
		return "", nil
	}
	found, err := rf.Templates.Resolve(ctx, tenant, template)
	if err != nil && fault.CodeOf(err) != fault.TemplateNotFound {
		return "", err
	}
	rf.pins.builds[key] = found.Build
	return found.Build, nil
}

// keepOutgoing keeps one warm slot of an earlier build for each warm slot that the new build still lacks.
func (rf *Refiller) keepOutgoing(p *pool.Pool, free map[pool.Kind][]*pool.Slot, wanted map[pool.Kind]int) {
	count := func(of pool.Kind, is func(*pool.Slot) bool) (n int) {
		for _, sl := range free[of] {
			if is(sl) {
				n++
			}
		}
		return n
	}
	isWarm := func(sl *pool.Slot) bool { return sl.Stage == cluster.StageWarm }
	var kinds []pool.Kind
	old := 0
	for of := range free {
		if p.Outgoing(of) {
			kinds, old = append(kinds, of), old+count(of, isWarm)
		}
	}
	keep := min(old, p.Warm-count(p.Kind, isWarm))
	// Where the cluster has no room for both, the old ones make way one at a time.
	stuck := count(p.Kind, func(sl *pool.Slot) bool { return sl.Stage == cluster.StageUnplaced && rf.Age(sl) > 2*LookEvery })
	if stuck > 0 && stuck+count(p.Kind, isWarm) == len(free[p.Kind]) && time.Since(rf.madeWay) > 2*LookEvery && keep == old && old > 0 {
		keep, rf.madeWay = keep-1, time.Now()
	}
	slices.SortFunc(kinds, pool.Kind.Compare)
	for _, of := range kinds {
		wanted[of] = max(0, min(keep, count(of, isWarm)))
		keep -= wanted[of]
	}
}
