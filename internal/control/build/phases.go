package build

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/claim"
	"github.com/yurt-sandbox/yurt/internal/control/sandboxes"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/interpreter"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/recipe"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

// buildTimeout is how long a build's sandbox outlives its replica.
const buildTimeout = 2 * time.Minute

// build goes through the phases. The tags move only once a sandbox of the new build has started.
func (b *builder) build(ctx context.Context) error {
	first, err := b.buildStages(ctx)
	if err != nil {
		return err
	}
	from := b.recipe.Base.Sandbox
	base, err := b.findBase(ctx, b.recipe.Base)
	if err != nil {
		return err
	}
	r := b.note(func(r *snapshot.Record) {
		r.VCPUs, r.MemoryMiB, r.DiskMiB = base.Shape.VCPUs, base.Shape.MemoryMiB, base.Shape.DiskMiB
	})
	var last built
	if from != "" && len(b.recipe.Steps) == 0 {
		last, err = b.beginIn(ctx, b.recipe, from)
	} else if last, err = b.runSteps(ctx, recipe.Stage{Base: b.recipe.Base, Steps: b.recipe.Steps}, base, first, 0); err == nil {
		from = b.vm().ID
	}
	if err != nil {
		return err
	}

	b.enter(PhaseFinalize, 0)
	b.report.Settings = interpreter.Keep(last.began, last.Final())
	if b.report.Settings.Systemd, err = b.bootsSystemd(ctx, from); err != nil {
		return err
	}
	b.log.say("info", "Storing the build")
	cleanups := b.cleanups
	b.cleanups = append(b.cleanups, func(ctx context.Context) error {
		return errors.Join(b.scope.RemoveBuild(ctx, r.ID), b.repo.Builds.Delete(ctx, r.ID))
	})
	stored, err := b.store(ctx, from, r.ID)
	if err == nil {
		err = b.scope.MarkStored(ctx, r, stored.Manifest)
	}
	if err == nil && last.guest != nil {
		err = b.checkCanRun(ctx, last.stepRunner)
	}
	if err != nil {
		return err
	}
	b.discard(ctx)
	if err := b.try(ctx, r); err != nil {
		return err
	}
	if err := cmp.Or(b.save(ctx, func(r *snapshot.Record) { r.Stored = stored.Stored }), ctx.Err()); err != nil {
		return err
	}
	b.cleanups = cleanups // keep the build from here on: a tag may lead to it even if moveTags fails
	return b.service.moveTags(ctx, b.caller, b.repo, b.shared, r, r.Tags)
}

// enter begins a phase. step is its number in PhaseStep, and otherwise 0.
func (b *builder) enter(phase Phase, step int) {
	b.phase, b.step = phase, step
	b.log.enter(step)
}

// store makes a sandbox's files the build, with the policy for its start and ready commands.
func (b *builder) store(ctx context.Context, from, id string) (nodeapi.Built, error) {
	request := nodeapi.Publish{ID: from, Build: id, Settings: b.report.Settings, Shared: b.shared}
	// A sandbox may have had less than the pool allows, and its guest chose the programs that will run.
	unasked := b.recipe.Base.Sandbox != "" && b.recipe.Egress.Allow == nil && len(b.recipe.Egress.Credentials) == 0
	if !request.Settings.Launches() || unasked {
		return b.publish(ctx, request)
	}
	// No step has run. Only a node can say what the recipe's policy is in the pool, and whether the caller may have it.
	if b.vm().ID == "" {
		if err := b.claim(ctx, claim.Order{}); err != nil {
			return nodeapi.Built{}, err
		}
	}
	if request.Egress = b.policy; b.shared && len(b.policy.Credentials) > 0 {
		b.log.say("warn", "The start and ready commands of a shared template get none of the build's credentials")
	}
	stored, err := b.publish(ctx, request)
	if fault.CodeOf(err) != fault.Unsupported {
		return stored, err
	}
	request.Egress = policy.Policy{}
	if stored, err = b.publish(ctx, request); err == nil {
		b.log.say("warn", "The build's node has not been upgraded, so this build's start and ready commands have no network")
	}
	return stored, err
}

func shapeOf(r snapshot.Record) spec.Shape {
	return spec.Shape{VCPUs: r.VCPUs, MemoryMiB: r.MemoryMiB, DiskMiB: r.DiskMiB}
}

// try starts a sandbox of the new build, for which its node boots it and runs the start command and the readiness check.
func (b *builder) try(ctx context.Context, r snapshot.Record) error {
	if settings := b.report.Settings; len(settings.Start)+len(settings.Ready) > 0 {
		b.log.say("info", "Booting the build, running its start command and waiting until it is ready")
	} else {
		b.log.say("info", "Booting the build")
	}
	order := claim.Order{
		Tenant: r.Tenant, Pool: b.pool.PoolName, Build: r.ID, Shape: spec.Shape{Template: r.Template}.Or(shapeOf(r)),
		Egress: policy.Request{Allow: []string{}}, Grant: b.grant, NoRetry: true,
	}
	_, err := claim.WithTempVM(ctx, b.service.Claimer, order, func(nodeapi.Node, string) (struct{}, error) { return struct{}{}, nil })
	return err
}

func (b *builder) settingsOf(ctx context.Context, id string) (lifecycle.Record, guest.Settings, error) {
	return tracker.CallAs(ctx, b.service.Tracker, b.caller, id, func(n nodeapi.Node) (guest.Settings, error) { return n.Settings(ctx, id) })
}

// beginIn returns the state before a recipe's first step, for the template that a sandbox began with.
func (b *builder) beginIn(ctx context.Context, r recipe.Recipe, id string) (built, error) {
	_, settings, err := b.settingsOf(ctx, id)
	return built{stepRunner: &stepRunner{State: r.Begin(settings)}, began: settings}, err
}

func (b *builder) publish(ctx context.Context, request nodeapi.Publish) (nodeapi.Built, error) {
	_, built, err := tracker.CallAs(ctx, b.service.Tracker, b.caller, request.ID, func(n nodeapi.Node) (nodeapi.Built, error) { return n.Publish(ctx, request) })
	return built, err
}

// claim gives the build a sandbox, under the recipe's policy. Its record keeps the leader from ending it.
func (b *builder) claim(ctx context.Context, order claim.Order) error {
	order.Tenant, order.Pool, order.Timeout = b.caller.Tenant, b.pool.PoolName, buildTimeout
	order.Egress, order.Lifecycle, order.Grant, order.NoRetry = b.recipe.Egress, spec.NoLifecycle(), b.grant, true
	claimed, err := b.service.Claimer.Claim(ctx, order)
	if err != nil {
		return err
	}
	r := tracker.NewRecord(claimed.Sandbox, claimed.NodeID)
	r.KeyID, r.Building, r.Timeout = b.caller.KeyID, b.log.build, buildTimeout
	r.Ingress.Private, r.Egress = true, sandboxes.EgressRecord(claimed.Egress, "", b.caller.KeyID)
	b.mu.Lock()
	b.sandbox = r
	b.mu.Unlock()
	b.policy = claimed.Egress
	b.log.say("info", "Using sandbox %s", r.ID)
	return b.service.Tracker.Insert(ctx, r)
}

func (b *builder) vm() lifecycle.Record {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.sandbox
}

func (b *builder) keepSandbox(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, spec.FinishTimeout)
	defer cancel()
	if id := b.vm().ID; id != "" {
		if _, err := b.service.Sandboxes.Extend(ctx, b.caller, id, buildTimeout); err != nil && fault.CodeOf(err) != fault.SandboxNotFound && ctx.Err() == nil {
			b.service.Log.Warn("a build's sandbox was not given more time", "sandbox", id, "error", err)
		}
	}
}

func (b *builder) discard(ctx context.Context) {
	b.mu.Lock()
	r := b.sandbox
	b.sandbox = lifecycle.Record{}
	b.mu.Unlock()
	if r.ID != "" {
		b.service.Nodes.Discard(ctx, r.NodeID, r.ID)
	}
}
