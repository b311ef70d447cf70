// Package checks is the API's part of `yurt doctor`: a replica tries Nomad, Vault, the nodes and the store with its own credentials.
package checks

import (
	"context"
	"log/slog"
	"sync"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/vault"
)

// Checker runs the checks.
type Checker struct {
	Nomad *nomad.Client
	Nodes *cluster.Nodes
	Store *snapshot.Store
	Vault *vault.API
	Log   *slog.Logger
}

// checkWithin lets a hung part show as a failed check, and not as a hung request.
const checkWithin = 25 * time.Second

// Check is what a replica found of one part that it needs.
type Check struct {
	Name string
	// Detail is what was found. With a Code, it is what is wrong and how to mend it.
	Detail string
	Code   fault.Code
}

// Run tries, with this replica's own credentials, each part that serving the caller's tenant needs.
func (ch *Checker) Run(ctx context.Context, c auth.Caller) []Check {
	ctx, cancel := context.WithTimeout(ctx, checkWithin)
	defer cancel()
	tries := []struct {
		name string
		try  func(context.Context, string) (string, error)
	}{
		{"api to nomad", ch.checkRights},
		{"api to vault", ch.checkVault},
		{"link", func(ctx context.Context, _ string) (string, error) { return ch.checkLink(ctx) }},
		{"store", ch.CheckStore},
	}
	checks := make([]Check, len(tries))
	var trying sync.WaitGroup
	for i, t := range tries {
		trying.Go(func() {
			found, err := t.try(ctx, c.Tenant)
			if err != nil {
				found = fault.Public(err).Message
				ch.Log.Warn("a check failed", "check", t.name, "tenant", c.Tenant, "error", err)
			}
			checks[i] = Check{Name: t.name, Detail: found, Code: fault.CodeOf(err)}
		})
	}
	trying.Wait()
	return checks
}

// checkVault bypasses the replica's cache of token keys, which would hide a broken Vault until the next restart.
func (ch *Checker) checkVault(ctx context.Context, tenant string) (string, error) {
	_, err := ch.Vault.TokenKey(ctx, tenant)
	if err == nil {
		_, err = ch.Vault.DescribeSecret(ctx, tenant, "yurt-doctor")
	}
	if err != nil && fault.CodeOf(err) != fault.NotFound {
		return "", fault.Wrap(err, fault.CodeOf(err), "%s; see that Vault is up and unsealed, and run `yurt install` and `yurt tenant create %s` again",
			fault.Public(err).Message, tenant)
	}
	return "the API can derive the tenant's tokens and look up its secrets", nil
}
