package build

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"strings"

	"golang.org/x/sync/semaphore"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/chores"
	"github.com/yurt-sandbox/yurt/internal/control/claim"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/control/quota"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/hexid"
	"github.com/yurt-sandbox/yurt/internal/image/reference"
	"github.com/yurt-sandbox/yurt/internal/recipe"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/spec"
	"github.com/yurt-sandbox/yurt/vault"
)

// StartBuild starts a waiting build on this replica, and returns at once. The recipe's uploads must be there. login may be nil.
func (s *Service) StartBuild(ctx context.Context, c auth.Caller, id string, r recipe.Recipe, login *RegistryLogin) (Build, error) {
	if err := cmp.Or(r.Validate(), checkBuildSize(r.Size)); err != nil {
		return Build{}, err
	}
	for _, stage := range r.AllStages() {
		// Refuse a malformed image name early: it may be a URL with a password, which the log and the stored recipe would show.
		if _, err := reference.Registry(stage.Base.Image); err != nil && stage.Base.InRegistry() {
			return Build{}, err
		}
	}
	if login != nil && (!r.Base.InRegistry() || r.Base.RegistrySecret != "" || len(r.Stages) > 0) {
		return Build{}, fault.Invalidf("a registry's user and password need an image as the only base, and no secret beside them")
	}
	b, err := s.newBuilder(ctx, c, id, r)
	if err != nil {
		return Build{}, err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), spec.FinishTimeout)
	defer cancel()
	if err = b.admit(ctx); err == nil {
		err = s.StartingBuild(ctx, c.Tenant, id, func() error { return b.begin(ctx, login) })
	}
	if err != nil {
		b.grant.Release()
		return Build{}, err
	}
	started := Build{Record: b.record, Shared: b.shared, Report: b.report}
	s.builds.Go(func() {
		defer b.grant.Release()
		b.run(s.building)
	})
	return started, nil
}

// newBuilder refuses all that can be seen to be wrong before the build starts.
func (s *Service) newBuilder(ctx context.Context, c auth.Caller, id string, r recipe.Recipe) (_ *builder, err error) {
	build, repo, err := s.findBuild(ctx, c, id)
	if err == nil {
		_, err = s.repoToChange(c, build.Shared)
	}
	if err != nil {
		return nil, err
	}
	b := &builder{
		service: s, grant: s.Quotas.NewGrant(c), caller: c, recipe: r, shared: build.Shared, repo: repo, scope: s.Index.Of(c.Tenant, build.Shared), record: build.Record,
		report: Report{Recipe: &r}, phase: PhaseBase, saving: semaphore.NewWeighted(1),
		uploads: map[recipe.Upload]snapshot.Upload{}, taken: map[*recipe.Copy]recipe.Upload{},
	}
	if b.safe, err = s.Safes.On(ctx, c, repo); err != nil {
		return nil, err
	}
	b.log = &buildLog{safe: b.safe, build: id}
	if b.own, err = s.Safes.Own(ctx, c); err != nil {
		return nil, err
	}
	for _, name := range r.Uploads() {
		var found bool
		if b.uploads[name], found, err = b.own.FindUpload(ctx, string(name)); err != nil || !found {
			return nil, cmp.Or(err, fault.Invalidf("the upload %s was never sent, or has expired; send it, and start the build again", name))
		}
	}
	p, err := s.Claimer.Choose(ctx, claim.Order{Tenant: c.Tenant, Pool: r.Pool, Grant: quota.Unlimited()}, false)
	if err != nil {
		return nil, err
	}
	b.pool, b.poolShape = p.Kind, p.Shape
	return b, b.safe.Prepare(ctx) // this may wait for a VM, which the build's later writes must not
}

// admit reserves quota for one sandbox, which the build keeps until it ends.
func (b *builder) admit(ctx context.Context) error {
	auth.NoteSecrets(ctx, b.recipe.Egress.Credentials)
	for _, stage := range b.recipe.AllStages() {
		if name := stage.Base.RegistrySecret; name != "" {
			auth.NoteSecrets(ctx, []policy.Credential{{Secret: name}})
		}
	}
	if err := b.service.Quotas.CheckStoreRoom(ctx, b.caller); err != nil {
		return err
	}
	return b.grant.Reserve(ctx, cmp.Or(b.recipe.Size.MemoryMiB, b.record.MemoryMiB, b.poolShape.MemoryMiB))
}

// begin makes the record say that this replica runs the build.
func (b *builder) begin(ctx context.Context, login *RegistryLogin) error {
	now, _, err := b.service.findBuild(ctx, b.caller, b.record.ID)
	if err != nil {
		return err
	} else if now.Status != snapshot.Waiting {
		return fault.New(fault.Conflict, "build %s is %s, and cannot be started; ask for a new one", now.ID, now.Status)
	}
	var binding vault.Binding
	if login != nil {
		registry, _ := reference.Registry(b.recipe.Base.Image) // StartBuild has checked the name
		binding = vault.Binding{Hosts: []string{registry}, Scheme: vault.SchemeBasic, Username: login.User}
		b.record.Login = snapshot.LoginPrefix + strings.ToLower(rand.Text())
	}
	if err := b.safe.PutReport(ctx, b.record.ID, b.report); err != nil {
		return err
	}
	if err := b.scope.StartBuild(ctx, b.record); err != nil {
		return err
	}
	// The record names the secret first, so that it is deleted even if this replica dies.
	if err := b.save(ctx, func(r *snapshot.Record) { r.Status, r.Steps = snapshot.Building, len(b.recipe.AllSteps()) }); err != nil || login == nil {
		return err
	}
	if _, err = b.service.Vault.PutSecret(ctx, b.caller.Tenant, b.record.Login, login.Password, binding); err != nil {
		b.finish(ctx, err)
	}
	return err
}

// StartsPrefix holds a Variable for each build that is being started, since the store has no check-and-set.
const StartsPrefix = "yurt/build-starts/"

// StartingBuild runs start under a lock on the build, across replicas. It gives fault.Conflict if the lock is taken.
func (s *Service) StartingBuild(ctx context.Context, tenant, id string, start func() error) error {
	at := nomadvar.Path{Namespace: tenant, Name: StartsPrefix + id}
	index, err := nomadvar.Save(ctx, s.Nomad, at, 0, chores.Chore{Nonce: hexid.Random(8)})
	if errors.Is(err, nomadvar.ErrChanged) {
		return fault.New(fault.Conflict, "build %s is already being started", id)
	} else if err != nil {
		return err
	}
	defer func() {
		ctx, cancel := nomadcall.Detach(ctx)
		defer cancel()
		if err := nomadvar.Erase(ctx, s.Nomad, at, index); err != nil {
			s.Log.Warn("a build's start stays in Nomad", "build", id, "error", err)
		}
	}()
	return start()
}
