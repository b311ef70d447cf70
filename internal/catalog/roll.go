package catalog

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// The slots of a template that is not built in are pinned to a build, and their revision is the job's, a mark and
// that build. So slots of two builds are of two kinds, and a node needs to know nothing of a roll.
const (
	poolMark = "@"
	copyMark = "="
)

// resolveWithin keeps a slow Nomad from holding up warm creates, and the keeper.
const resolveWithin = 3 * time.Second

// pinLifetime is how late a pool follows its tag if the keeper was not told of the move.
const pinLifetime = 5 * time.Minute

// stored is a build, and where it is.
type stored struct {
	build  string
	shared bool
}

// shortReference leaves out the default tag, so that equal references compare equal.
func shortReference(template string) string {
	return strings.TrimSuffix(template, ":"+snapshot.DefaultTag)
}

// BuiltIn returns the templates that the nodes have of themselves.
func (c *Catalog) BuiltIn(ctx context.Context) ([]string, error) {
	hosts, err := c.hosts.fresh(ctx)
	return templates(hosts), err
}

func (c *Catalog) knownBuiltIn(template string) bool {
	return c.store == nil || template == "" || slices.Contains(templates(c.hosts.cached()), template)
}

// hasPool reports, from memory, whether the tenant has a pool of the template, and of that name if one is given.
func (c *Catalog) hasPool(tenant, name, template string) bool {
	for id, p := range c.jobs.cached().pools {
		if id.tenant == tenant && p.shape.Template == template && cmp.Or(name, id.name) == id.name {
			return true
		}
	}
	return false
}

// resolve finds the build that a template leads to. While Nomad is away, a pool's template leads where it last did.
func (c *Catalog) resolve(ctx context.Context, tenant, template string) (found stored, err error) {
	ctx, cancel := context.WithTimeout(ctx, resolveWithin)
	defer cancel()
	found.build, found.shared, err = c.Index.Resolve(ctx, tenant, template)
	switch key := (jobID{tenant, template}); {
	case err == nil && c.hasPool(tenant, "", template):
		c.resolved.Store(key, found)
	case err == nil || fault.CodeOf(err) == fault.TemplateNotFound:
		c.resolved.Delete(key)
	default:
		if last, known := c.resolved.Load(key); known {
			return last.(stored), nil
		}
	}
	return found, err
}

// locate finds the build that an order's template stands for. Where no pool has that template, the build gives the default size.
func (c *Catalog) locate(ctx context.Context, o Order) (Order, error) {
	o.Shape.Template = shortReference(o.Shape.Template)
	if o.From != nil || o.Build != "" || c.knownBuiltIn(o.Shape.Template) {
		return o, nil
	}
	found, err := c.resolve(ctx, o.Tenant, o.Shape.Template)
	if fault.CodeOf(err) == fault.TemplateNotFound {
		builtIn, unknown := c.BuiltIn(ctx)
		if unknown != nil || len(builtIn) == 0 || slices.Contains(builtIn, o.Shape.Template) {
			return o, unknown
		}
		err = fault.New(fault.TemplateNotFound, "%v (built in are %s)", err, listOf(builtIn))
	}
	if o.latest = found; err != nil || c.hasPool(o.Tenant, o.Pool, o.Shape.Template) {
		return o, err
	}
	record, err := c.readyRecord(ctx, o.Tenant, o.Shape.Template, found)
	if snapshot.IsBuild(o.Shape.Template) {
		o.Shape.Template, o.Build = record.Template, found.build
	}
	o.Shape = o.Shape.Or(Shape{VCPUs: record.VCPUs, MemoryMiB: record.MemoryMiB, DiskMiB: record.DiskMiB})
	return o, err
}

// pinFor pins the pool that was chosen for an order.
func (c *Catalog) pinFor(ctx context.Context, p *pool, o Order) (_ *pool, err error) {
	found := o.latest
	switch {
	case o.Build != "" && p.custom:
		return p.ofBuild(o.Build), nil
	case c.knownBuiltIn(p.shape.Template):
		return p, nil
	case found.build == "" || o.Build != "":
		found, err = c.resolve(ctx, o.Tenant, p.shape.Template)
	}
	switch {
	case o.Build != "" && o.Build != found.build:
		// As one of the pool's own slots, it could be taken for one of the build before.
		return p.copyIn(p.shape).ofBuild(o.Build), nil
	case fault.CodeOf(err) == fault.TemplateNotFound:
		return p, nil // the node has the last word on its own templates
	case err != nil:
		return nil, err
	}
	return p.ofBuild(found.build).serve(Shape{})
}

// ofBuild returns the pool as it is while its template leads to a build.
func (p *pool) ofBuild(build string) *pool {
	pinned := *p
	pinned.build, pinned.revision = build, p.revision+poolMark+build
	switch {
	case p.custom:
		pinned.revision = p.revision + copyMark + build
	case p.problem == "" && !slices.Contains(p.job.ParameterizedJob.MetaOptional, buildMeta):
		pinned.warm, pinned.problem = 0, `for a template that is not built in, its parameterized block must have meta_optional = ["`+buildMeta+`"]`
	}
	return &pinned
}

func (p *pool) jobRevision() string {
	revision, _, _ := strings.Cut(p.revision, poolMark)
	return revision
}

// outgoing reports whether slots of a kind differ from the pool's own only in their build.
func (p *pool) outgoing(k kind) bool {
	return !p.custom && k != p.kind && k.tenant == p.tenant && k.pool == p.pool && strings.HasPrefix(k.revision, p.jobRevision()+poolMark)
}

// claimOutgoing takes a warm slot of an earlier build, while the pool rolls and has no warm slot of the new one.
func (h *hunt) claimOutgoing(ctx context.Context, capable []string) (*Claimed, error) {
	if h.pool.build == "" || h.order.Build != "" {
		return nil, nil
	}
	tried := map[kind]bool{}
	for _, job := range h.jobs.cached().slots {
		if k := kindOf(job); h.pool.outgoing(k) && !tried[k] {
			tried[k] = true
			earlier := &hunt{Catalog: h.Catalog, pool: &pool{kind: k}, order: h.order}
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
func (k *keeper) pinAll(ctx context.Context, s *survey) *survey {
	ctx, cancel := context.WithTimeout(ctx, 2*resolveWithin)
	defer cancel()
	pinned := *s
	pinned.pools = make(map[jobID]*pool, len(s.pools))
	for id, p := range s.pools {
		if pinned.pools[id] = p; p.problem != "" || k.knownBuiltIn(p.shape.Template) {
			continue
		}
		if build, err := k.pin(ctx, id.tenant, p.shape.Template); err != nil {
			pinned.pools[id] = new(*p)
			pinned.pools[id].unresolved = true
		} else if build != "" {
			pinned.pools[id] = p.ofBuild(build)
		}
	}
	return &pinned
}

// pins are the builds that templates led to, by tenant and template. Whoever moves a tag leaves a chore, which drops them.
type pins struct {
	builds map[jobID]string
	since  time.Time
}

// pin gives "" for a template that does not exist. It asks Nomad once in pinLifetime.
func (k *keeper) pin(ctx context.Context, tenant, template string) (string, error) {
	if time.Since(k.pins.since) > pinLifetime {
		k.pins = pins{map[jobID]string{}, time.Now()}
	}
	key := jobID{tenant, template}
	// A create asks each time, and so may have learnt of a move first.
	latest, resolved := k.resolved.Load(key)
	if build, known := k.pins.builds[key]; known && resolved {
		return latest.(stored).build, nil
	} else if known && build == "" {
		return "", nil
	}
	found, err := k.resolve(ctx, tenant, template)
	if err != nil && fault.CodeOf(err) != fault.TemplateNotFound {
		return "", err
	}
	k.pins.builds[key] = found.build
	return found.build, nil
}

// keepOutgoing makes the warm slots of earlier builds wanted, as many as the pool lacks of warm ones.
func (k *keeper) keepOutgoing(p *pool, free map[kind][]*slot, wanted map[kind]int) {
	count := func(of kind, is func(*slot) bool) (n int) {
		for _, sl := range free[of] {
			if is(sl) {
				n++
			}
		}
		return n
	}
	isWarm := func(sl *slot) bool { return sl.stage == stageWarm }
	var kinds []kind
	old := 0
	for of := range free {
		if p.outgoing(of) {
			kinds, old = append(kinds, of), old+count(of, isWarm)
		}
	}
	keep := min(old, p.warm-count(p.kind, isWarm))
	// Where the cluster has no room for both, the old ones make way one at a time.
	stuck := count(p.kind, func(sl *slot) bool { return sl.stage == stageUnplaced && k.age(sl) > 2*lookEvery })
	if stuck > 0 && stuck+count(p.kind, isWarm) == len(free[p.kind]) && time.Since(k.madeWay) > 2*lookEvery && keep == old && old > 0 {
		keep, k.madeWay = keep-1, time.Now()
	}
	slices.SortFunc(kinds, func(a, b kind) int { return cmp.Compare(a.revision, b.revision) })
	for _, of := range kinds {
		wanted[of] = max(0, min(keep, count(of, isWarm)))
		keep -= wanted[of]
	}
}
