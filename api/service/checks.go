package service

import (
	"context"
	"sync"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

// checkWithin lets a hung part show as a failed check, and not as a hung request.
const checkWithin = 25 * time.Second

// Check is what a replica found of one part that it needs.
type Check struct {
	Name string
	// Detail is what was found. With a Code, it is what is wrong and how to mend it.
	Detail string
	Code   fault.Code
}

// Checks tries, with this replica's own credentials, each part that serving the caller's tenant needs.
func (s *Service) Checks(ctx context.Context, c Caller) []Check {
	ctx, cancel := context.WithTimeout(ctx, checkWithin)
	defer cancel()
	tries := []struct {
		name string
		try  func(context.Context, string) (string, error)
	}{
		{"api to nomad", s.catalog.CheckRights},
		{"api to vault", s.checkVault},
		{"link", func(ctx context.Context, _ string) (string, error) { return s.catalog.CheckLink(ctx) }},
		{"store", s.catalog.CheckStore},
	}
	checks := make([]Check, len(tries))
	var trying sync.WaitGroup
	for i, t := range tries {
		trying.Go(func() {
			found, err := t.try(ctx, c.Tenant)
			if err != nil {
				found = fault.Public(err).Message
				s.log.Warn("a check failed", "check", t.name, "tenant", c.Tenant, "error", err)
			}
			checks[i] = Check{Name: t.name, Detail: found, Code: fault.CodeOf(err)}
		})
	}
	trying.Wait()
	return checks
}

// checkVault asks anew for what the replica may well have in memory, and so would miss only after its next start.
func (s *Service) checkVault(ctx context.Context, tenant string) (string, error) {
	_, err := s.vault.TokenKey(ctx, tenant)
	if err == nil {
		_, err = s.vault.DescribeSecret(ctx, tenant, "yurt-doctor")
	}
	if err != nil && fault.CodeOf(err) != fault.NotFound {
		return "", fault.Wrap(err, fault.CodeOf(err), "%s; see that Vault is up and unsealed, and run `yurt install` and `yurt tenant create %s` again",
			fault.Public(err).Message, tenant)
	}
	return "the API can derive the tenant's tokens and look up its secrets", nil
}
