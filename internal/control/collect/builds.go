package collect

import (
	"context"
	"errors"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/build"
	"github.com/yurt-sandbox/yurt/internal/control/chores"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/tagindex"
)

// expireBuilds ends the builds whose replicas have died, and deletes what builds have left and nobody uses.
func (c *Collector) expireBuilds(ctx context.Context, tenants []string) error {
	uses, complete, err := c.Builds.Uses(ctx)
	if err != nil {
		return err
	}
	inUse := map[string]bool{}
	for _, use := range uses {
		inUse[use.Build] = true
	}
	errs := []error{build.SweepTickets(ctx, c.Nomad, time.Now())}
	expire := func(scope tagindex.Scope, repo *snapshot.Repository) {
		if errs = append(errs, c.EndAbandoned(ctx, repo)); complete {
			errs = append(errs, c.ExpireRepo(ctx, scope, repo, time.Now(), inUse))
		}
	}
	expire(c.Index.Of("", true), c.Store.Shared())
	for _, tenant := range tenants {
		// Lists leave out a namespace that the API's token may not read, and so its pools.
		if _, err := c.Chores.Table.Read(ctx, tenant, chores.Name); err == nil {
			expire(c.Index.Of(tenant, false), c.Store.Repository(tenant))
		}
	}
	return errors.Join(errs...)
}

// ExpireRepo deletes a repository's unused builds. It first adds to inUse the builds that scope has tagged, since the store's copy
// of a tag may lead to another build.
func (c *Collector) ExpireRepo(ctx context.Context, scope tagindex.Scope, repo *snapshot.Repository, now time.Time, inUse map[string]bool) error {
	tags, err := scope.Tags(ctx, "")
	if err != nil {
		return err
	}
	for _, tag := range tags {
		inUse[tag.Build] = true
	}
	if err := c.of(repo).Expire(ctx, now, inUse); err != nil {
		return err
	}
	return scope.Expire(ctx, repo, now, inUse)
}

// EndAbandoned marks the builds of dead replicas as failed, and deletes their registry logins and start locks. There is no
// hurry, since readers already report an abandoned build as failed.
func (c *Collector) EndAbandoned(ctx context.Context, repo *snapshot.Repository) error {
	records, err := c.of(repo).Records(ctx, func(r snapshot.Record) bool { return r.Abandoned(time.Now()) || r.Ended() && r.Login != "" })
	for _, r := range records {
		var failure error
		if r.LoginSecret() != "" {
			failure = c.Vault.DeleteSecret(ctx, r.Tenant, r.Login)
		}
		if failure == nil || fault.CodeOf(failure) == fault.NotFound {
			_, failure = c.Nomad.Variables().Delete(build.StartsPrefix+r.ID, nomadcall.Write(ctx, r.Tenant))
		}
		if r.Login = ""; !r.Ended() {
			r.Status = snapshot.Failed
		}
		if failure == nil {
			failure = repo.Builds.PutRecord(ctx, r)
		}
		err = errors.Join(err, failure)
	}
	return err
}
