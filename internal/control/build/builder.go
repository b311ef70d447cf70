package build

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/pool"
	"github.com/yurt-sandbox/yurt/internal/control/quota"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/recipe"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/spec"
	"github.com/yurt-sandbox/yurt/internal/tagindex"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

const (
	beatEvery = 2 * time.Second
	// giveUpAfter is how long a build goes on while its record cannot be written. It is well within the lease,
	// so a build that others report as failed moves no tag.
	giveUpAfter = snapshot.BuildLease / 2
)

var (
	errCancelled   = fault.New(fault.Invalid, "the build was cancelled")
	errReplicaEnds = fault.New(fault.Unavailable, "the API replica that ran the build was stopped; build again, and the steps that were done come from the cache")
	errLeaseLost   = fault.New(fault.Unavailable, "the snapshot store took no write for %s; build again once it is back", giveUpAfter)
	errBuildLate   = fault.New(fault.Invalid, "the build took longer than %s", snapshot.MaxBuildTime)
)

// builder runs one build, on the replica that was asked to start it.
type builder struct {
	service *Service
	grant   *quota.Grant // quota for one sandbox, since a build runs only one at a time
	caller  auth.Caller
	recipe  recipe.Recipe
	shared  bool
	// repo and safe are where the build goes. own has the uploads and the cache.
	repo      *snapshot.Repository
	safe, own *snapshot.Safe
	scope     tagindex.Scope
	uploads   map[recipe.Upload]snapshot.Upload
	taken     map[*recipe.Copy]recipe.Upload // what each copy from a stage is to copy, once that stage is built
	pool      pool.Kind
	poolShape spec.Shape
	policy    policy.Policy // the recipe's within the pool's, once the build has had a sandbox

	log    *buildLog
	report Report
	phase  Phase
	step   int
	// cleanups delete, at the end, the builds that were only a means to this one, or this one if it failed.
	cleanups []func(context.Context) error

	// saving is held while the record is written, so that an older form cannot land on top of a newer one. It guards saved.
	saving *semaphore.Weighted
	saved  time.Time

	mu      sync.Mutex // the fields below are shared with the beat
	record  snapshot.Record
	sandbox lifecycle.Record // zero while there is none
}

// run does the build, and leaves its outcome in the store.
func (b *builder) run(ctx context.Context) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	defer time.AfterFunc(snapshot.MaxBuildTime, func() { stop(errBuildLate) }).Stop()
	beside, done := context.WithCancel(context.WithoutCancel(ctx))
	var helpers sync.WaitGroup
	helpers.Go(func() { wait.Every(beside, beatEvery, func() { b.beat(beside, stop) }) })
	helpers.Go(func() { wait.Every(beside, buildTimeout/4, func() { b.keepSandbox(beside) }) })
	helpers.Go(func() { b.log.stream(beside) })

	err := b.build(ctx)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	b.discard(ctx)
	done()
	helpers.Wait()
	b.finish(ctx, err)
}

// beat renews the build's lease, and stops the build if it has lost the lease or was cancelled.
func (b *builder) beat(ctx context.Context, stop context.CancelCauseFunc) {
	// Do not cancel the write with ctx: it could still land, on top of the record that finish writes.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), giveUpAfter)
	defer cancel()
	if err := b.save(ctx, func(*snapshot.Record) {}); errors.Is(err, errLeaseLost) {
		stop(err)
	}
	if cancelled, _ := b.repo.Builds.Cancelled(ctx, b.log.build); cancelled { // the next beat asks again
		stop(errCancelled)
	}
}

// save changes the record and writes it. Once the lease is lost, it writes only that the build has ended.
func (b *builder) save(ctx context.Context, change func(*snapshot.Record)) error {
	if err := b.saving.Acquire(ctx, 1); err != nil {
		return err
	}
	defer b.saving.Release(1)
	if ended := b.note(change).Ended(); !ended && !b.saved.IsZero() && time.Since(b.saved) > giveUpAfter {
		return errLeaseLost
	}
	now := time.Now()
	err := b.repo.Builds.PutRecord(ctx, b.note(func(r *snapshot.Record) { r.Heartbeat = now.UTC() }))
	if err == nil {
		b.saved = now
	}
	return err
}

// note changes the record, which the next beat writes.
func (b *builder) note(change func(*snapshot.Record)) snapshot.Record {
	b.mu.Lock()
	defer b.mu.Unlock()
	change(&b.record)
	return b.record
}

func (b *builder) current() snapshot.Record { return b.note(func(*snapshot.Record) {}) }

func (s *Service) deleteLogin(ctx context.Context, r snapshot.Record) error {
	if r.LoginSecret() == "" {
		return nil
	}
	if err := s.Vault.DeleteSecret(ctx, r.Tenant, r.Login); fault.CodeOf(err) != fault.NotFound {
		return err
	}
	return nil
}

// dropLogin deletes the registry login from Vault. If that fails, the record goes on naming it, and the leader deletes it.
func (b *builder) dropLogin(ctx context.Context) {
	if b.service.deleteLogin(ctx, b.current()) == nil {
		b.note(func(r *snapshot.Record) { r.Login = "" })
	}
}

// finish writes the log, the report and last the record, so that whoever sees the end sees all.
func (b *builder) finish(ctx context.Context, outcome error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), spec.FinishTimeout)
	defer cancel()
	b.dropLogin(ctx)
	r, status := b.current(), snapshot.Ready
	log := b.service.Log.With("build", r.ID, "template", r.Template, "tenant", r.Tenant, "key", b.caller.KeyID, "took", time.Since(r.Created))
	if outcome != nil {
		status, b.report.Failure = snapshot.Failed, b.failure(outcome)
		b.log.say("error", "%s", b.report.Failure.Message)
		// Log only the cause, which yurt's own failures have. The message may quote the tenant's files.
		log.Info("a build failed", "phase", b.phase, "step", b.step, "code", fault.CodeOf(outcome), "cause", causeOf(outcome))
	} else {
		b.log.say("info", "Build %s is ready", r.ID)
		log.Info("built a template")
	}
	for _, write := range []func() error{
		func() error { return b.log.close(ctx) },
		func() error { return b.safe.PutReport(ctx, r.ID, b.report) },
		func() error { return b.save(ctx, func(r *snapshot.Record) { r.Status = status }) },
	} {
		for err := write(); err != nil; err = write() {
			if wait.For(ctx, time.Second) != nil {
				log.Error("a build's end could not be stored, so it will count as failed", "error", err)
				return
			}
		}
	}
	for _, remove := range b.cleanups {
		_ = remove(ctx) // or it expires
	}
}

func causeOf(err error) error {
	if known, ok := errors.AsType[*fault.Error](err); ok {
		return known.Unwrap()
	}
	return err
}

func (b *builder) failure(err error) *Failure {
	public := fault.Public(err)
	f := &Failure{Phase: b.phase, Code: public.Code}
	switch b.phase {
	case PhaseBase:
		f.Message = "the build's base could not be had: " + public.Message
	case PhaseStep:
		f.Step, f.Output = b.step, b.log.tail()
		f.Message = fmt.Sprintf("step %d (%s) failed: %s", b.step, b.recipe.AllSteps()[b.step-1], public.Message)
	case PhaseFinalize:
		f.Message = "the build could not be finished: " + public.Message
	}
	return f
}
