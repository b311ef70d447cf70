package build

import (
	"context"
	"io"
	"iter"
	"slices"

	"github.com/yurt-sandbox/yurt/internal/control/claim"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/recipe"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// built is a stage whose steps are done.
type built struct {
	*stepRunner
	// began has the settings of its base.
	began guest.Settings
	// head is the snapshot that has its files. It is empty if no step has changed them, or if the stage is not cached.
	head string
}

// buildStages builds the stages before the last, and takes from each what later steps copy. It returns how many steps they have.
func (b *builder) buildStages(ctx context.Context) (steps int, _ error) {
	for _, stage := range b.recipe.Stages {
		base, err := b.findBase(ctx, stage.Base)
		if err != nil {
			return 0, err
		}
		reused, err := b.reuseStage(ctx, stage, base, steps)
		if err == nil && !reused {
			err = b.buildStage(ctx, stage, base, steps)
		}
		if err != nil {
			return 0, err
		}
		steps += len(stage.Steps)
	}
	b.report.Image = "" // which is the last stage's, if it has one
	return steps, nil
}

// copiesFrom yields the copies from a stage, each with the number of its step.
func (b *builder) copiesFrom(stage recipe.Stage) iter.Seq2[int, *recipe.Copy] {
	return func(yield func(int, *recipe.Copy) bool) {
		for i, step := range b.recipe.AllSteps() {
			if step.Copy != nil && step.Copy.Stage == stage.Name && !yield(i+1, step.Copy) {
				return
			}
		}
	}
}

// reuseStage reports whether the cache has an earlier stage's steps and all that is copied from it, so that it needs no sandbox.
// The last stage's sandbox has the same policy, so its secrets are still checked.
func (b *builder) reuseStage(ctx context.Context, stage recipe.Stage, base claim.Order, before int) (bool, error) {
	r := b.recipeOf(stage)
	cached, last, err := b.own.CachedSteps(ctx, b.cacheKeys(r, base)[:r.Cacheable()])
	if err != nil || cached < len(r.Steps) {
		return false, err
	}
	for _, c := range b.copiesFrom(stage) {
		if found, err := b.findTaken(ctx, last.ID, base.Build, c); !found || err != nil {
			return false, err
		}
	}
	b.note(func(r *snapshot.Record) { r.Cached += cached })
	for i, step := range r.Steps {
		b.announce(before+i+1, step, true)
	}
	return true, nil
}

func (b *builder) buildStage(ctx context.Context, stage recipe.Stage, base claim.Order, before int) error {
	done, err := b.runSteps(ctx, stage, base, before, 0)
	if err != nil {
		return err
	}
	for number, c := range b.copiesFrom(stage) {
		b.enter(PhaseStep, number)
		if err := b.take(ctx, done, base.Build, c); err != nil {
			return err
		}
	}
	b.discard(ctx)
	return nil
}

func (b *builder) announce(number int, step recipe.Step, cached bool) {
	b.enter(PhaseStep, number)
	mark := "run"
	if cached {
		mark = "cached"
	}
	b.log.say("info", "Step %d/%d (%s): %s", number, b.current().Steps, mark, step)
}

// recipeOf returns the recipe of one stage, in which a copy from an earlier one is a copy of what was taken for it.
func (b *builder) recipeOf(stage recipe.Stage) recipe.Recipe {
	stage.Steps = slices.Clone(stage.Steps)
	for i, step := range stage.Steps {
		if upload, found := b.taken[step.Copy]; found {
			files := *step.Copy
			files.Upload, files.Sources = upload, []string{recipe.EveryItem}
			stage.Steps[i].Copy, stage.Steps[i].Text = &files, step.String()
		}
	}
	return b.recipe.Only(stage)
}

// cacheKeys returns each step's key in the cache. A build from a sandbox has none, since no later build has the same base.
func (b *builder) cacheKeys(r recipe.Recipe, base claim.Order) []string {
	if r.Base.Sandbox != "" {
		return nil
	}
	origin := []any{base.Build, base.Shape, b.pool.PoolName, b.pool.Revision}
	if len(r.Egress.Credentials) > 0 {
		origin = append(origin, b.caller.KeyID) // what a secret fetched is for the key that used it
	}
	digests := map[recipe.Upload]string{}
	for name, upload := range b.uploads {
		digests[name] = upload.Digest
	}
	return r.Keys(origin, digests)
}

// resume gives the build a sandbox that has done as many steps as the cache has, and returns that number and its snapshot.
// The node checks the policy's secrets as for any create, so a cache hit needs the same rights as a miss.
func (b *builder) resume(ctx context.Context, base claim.Order, keys []string) (done int, head string, _ error) {
	done, last, err := b.own.CachedSteps(ctx, keys)
	if err != nil {
		return 0, "", err
	}
	if last.ID == "" {
		return done, "", b.claim(ctx, base)
	}
	order := claim.OrderFrom(b.caller.Tenant, last)
	order.From.Afresh = true
	switch err := b.claim(ctx, order); fault.CodeOf(err) {
	case fault.SnapshotNotFound, fault.SnapshotDamaged, fault.Conflict, fault.Unsupported, fault.NoCapacity:
		b.log.say("warn", "The cache cannot be used, so all steps run: %s", fault.Public(err).Message)
		return 0, "", b.claim(ctx, base)
	default:
		return done, last.ID, err
	}
}

// runSteps leaves the build's sandbox as a stage's last step does. The stages before it have that many steps.
// This build has been through the first seen of its steps already, so those may come from the cache even if they are forced.
func (b *builder) runSteps(ctx context.Context, stage recipe.Stage, base claim.Order, before, seen int) (built, error) {
	r := b.recipeOf(stage)
	keys := b.cacheKeys(r, base)
	cached, head, err := b.resume(ctx, base, keys[:min(len(keys), max(seen, r.Cacheable()))])
	if err != nil {
		return built{}, err
	}
	b.note(func(r *snapshot.Record) { r.Cached += max(0, cached-seen) })
	w, err := b.beginIn(ctx, r, b.vm().ID)
	if err != nil {
		return w, err
	}
	w.head, w.guest, w.output = head, b.service.Traffic.Envd(tracker.RefOf(b.vm())), b.log.output
	w.open = func(ctx context.Context, name recipe.Upload) io.Reader { return b.own.OpenUpload(ctx, b.uploads[name]) }
	for i, step := range r.Steps {
		if i >= seen {
			b.announce(before+i+1, step, i < cached)
		} else {
			b.enter(PhaseStep, before+i+1)
		}
		changed, err := w.do(ctx, step, i < cached)
		if fault.CodeOf(err) == fault.Invalid && step.Run != nil && step.Run.Optional {
			b.log.say("warn", "The build goes on without step %d (%s): %s", b.step, step, fault.Public(err).Message)
			b.discard(ctx) // with whatever the step has half done
			return b.runSteps(ctx, stage.Without(i), base, before, i+1)
		}
		if err == nil && i >= cached && keys != nil {
			err = b.cache(ctx, &w, keys[i], changed)
		}
		if err != nil {
			return w, err
		}
	}
	if slices.ContainsFunc(r.Steps, func(s recipe.Step) bool { return s.Run != nil && len(s.Run.Caches) > 0 }) {
		err = w.guest.Remove(ctx, superuser, cachesDir)
	}
	return w, err
}

// cache notes that a step has left the sandbox as it is now.
func (b *builder) cache(ctx context.Context, w *built, key string, changed bool) error {
	if vm := b.vm(); changed {
		_, info, err := tracker.Call(ctx, b.service.Tracker, vm, func(n nodeapi.Node) (snapshot.Info, error) {
			return n.Snapshot(ctx, nodeapi.SnapshotRequest{ID: vm.ID, Kind: snapshot.Step, Kept: true})
		})
		if err != nil {
			return err
		}
		w.head = info.ID
	}
	return b.own.CacheStep(ctx, key, w.head)
}
