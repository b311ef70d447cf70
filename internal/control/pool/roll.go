package pool

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/fault"
)

// A pool rolls when its template's tag moves to a new build. So that a node needs to know nothing of that, the slots of a
// template that is not built in have the revision JOB_REVISION + mark + BUILD, which makes each build a Kind of its own.
const (
	poolMark = "@"
	copyMark = "="
)

// PinLifetime is how long the leader caches where a tag leads, and so how late a pool rolls if the chore was lost.
const PinLifetime = 5 * time.Minute

// ofBuild returns the pool pinned to one build of its template.
func (p *Pool) ofBuild(build string) *Pool {
	pinned := *p
	pinned.build, pinned.Revision = build, p.Revision+poolMark+build
	switch {
	case p.Custom:
		pinned.Revision = p.Revision + copyMark + build
	case p.Problem == "" && !slices.Contains(p.job.ParameterizedJob.MetaOptional, buildMeta):
		pinned.Warm, pinned.Problem = 0, `for a template that is not built in, its parameterized block must have meta_optional = ["`+buildMeta+`"]`
	}
	return &pinned
}

func (p *Pool) jobRevision() string {
	revision, _, _ := strings.Cut(p.Revision, poolMark)
	return revision
}

// outgoing reports whether slots of a kind differ from the pool's own only in their build.
func (p *Pool) outgoing(k Kind) bool {
	return !p.Custom && k != p.Kind && k.Tenant == p.Tenant && k.PoolName == p.PoolName && strings.HasPrefix(k.Revision, p.jobRevision()+poolMark)
}

// claimOutgoing takes a warm slot of an earlier build, while the pool rolls and has no warm slot of the new one.
func (h *search) claimOutgoing(ctx context.Context, capable []string) (*Claimed, error) {
	if h.pool.build == "" || h.order.Build != "" {
		return nil, nil
	}
	tried := map[Kind]bool{}
	for _, job := range cluster.ByJob(h.claimer.Pools.Current.Cached().Slots) {
		if k := KindOf(job); h.pool.outgoing(k) && !tried[k] {
			tried[k] = true
			earlier := &search{claimer: h.claimer, pool: &Pool{Kind: k}, order: h.order}
			if claimed, err := earlier.claimAny(ctx, earlier.likelyAmong(capable), true); claimed != nil || err != nil {
				return claimed, err
			}
		}
	}
	if len(tried) == 0 {
		return nil, nil
	}
	// The last old slot may have gone just now, because a new one turned warm.
	return h.claimAny(ctx, h.likelyAmong(capable), true)
}

// pinAll returns the survey with each pool pinned to the build that its template leads to now.
func (rf *Refiller) pinAll(ctx context.Context, s *Survey) *Survey {
	ctx, cancel := context.WithTimeout(ctx, 2*resolveWithin)
	defer cancel()
	pinned := *s
	pinned.Pools = make(map[cluster.JobID]*Pool, len(s.Pools))
	for id, p := range cluster.ByJob(s.Pools) {
		if pinned.Pools[id] = p; p.Problem != "" || rf.Templates.KnownBuiltIn(p.Shape.Template) {
			continue
		}
		if build, err := rf.Pin(ctx, id.Tenant, p.Shape.Template); err != nil {
			pinned.Pools[id] = new(*p)
			pinned.Pools[id].unresolved = true
		} else if build != "" {
			pinned.Pools[id] = p.ofBuild(build)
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
	// Each create resolves the template anew, so Templates.resolved may know of a moved tag before rf.pins does.
	latest, resolved := rf.Templates.resolved.Load(key)
	if build, known := rf.pins.builds[key]; known && resolved {
		return latest.(Resolved).Build, nil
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
func (rf *Refiller) keepOutgoing(p *Pool, free map[Kind][]*Slot, wanted map[Kind]int) {
	count := func(of Kind, is func(*Slot) bool) (n int) {
		for _, sl := range free[of] {
			if is(sl) {
				n++
			}
		}
		return n
	}
	isWarm := func(sl *Slot) bool { return sl.Stage == cluster.StageWarm }
	var kinds []Kind
	old := 0
	for of := range free {
		if p.outgoing(of) {
			kinds, old = append(kinds, of), old+count(of, isWarm)
		}
	}
	keep := min(old, p.Warm-count(p.Kind, isWarm))
	// Where the cluster has no room for both, the old ones make way one at a time.
	stuck := count(p.Kind, func(sl *Slot) bool { return sl.Stage == cluster.StageUnplaced && rf.Age(sl) > 2*LookEvery })
	if stuck > 0 && stuck+count(p.Kind, isWarm) == len(free[p.Kind]) && time.Since(rf.madeWay) > 2*LookEvery && keep == old && old > 0 {
		keep, rf.madeWay = keep-1, time.Now()
	}
	slices.SortFunc(kinds, func(a, b Kind) int { return cmp.Compare(a.Revision, b.Revision) })
	for _, of := range kinds {
		wanted[of] = max(0, min(keep, count(of, isWarm)))
		keep -= wanted[of]
	}
}
