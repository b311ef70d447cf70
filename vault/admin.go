package vault

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/hashicorp/vault/api"

	"github.com/yurt-sandbox/yurt/internal/plan"
)

const (
	// sessionPeriod is how long a sandbox's token, and so its leases, outlive a dead node.
	sessionPeriod   = 5 * time.Minute
	apiTokenPeriod  = 72 * time.Hour
	intermediateTTL = 24 * time.Hour
	rootTTL         = 10 * 365 * 24 * time.Hour
)

// Admin sets Vault up for yurt, with an operator's token. Its steps can be repeated: they bring
// policies and roles up to date, and keep keys, CAs and secrets.
type Admin struct {
	client *api.Client
	layout
}

// NewAdmin makes no call to Vault.
func NewAdmin(cfg Config, token string) (*Admin, error) {
	client, layout, err := cfg.connect()
	if err != nil {
		return nil, err
	}
	client.SetToken(token)
	return &Admin{client, layout}, nil
}

// SetupOptions say how Vault verifies Nomad's workload identities, and which of them are yurt's own.
type SetupOptions struct {
	// JWKSURL is NOMAD_ADDR/.well-known/jwks.json. Vault fetches it at once, so Nomad must be up.
	// Without it, the JWT auth method keeps the configuration that it has.
	JWKSURL    string
	JWKSCACert string // PEM; the CA of that address, if it is not a public one
	// KeepTrust leaves a configured auth method alone, whatever JWKSURL is.
	KeepTrust bool

	SystemNamespace string        // the Nomad namespace of yurt's own jobs; SystemNamespace if empty
	LinkTTL         time.Duration // LinkTTL if 0
}

// PlanSetup only reads. It plans what all tenants share: the JWT auth method, the KV and Transit
// engines, the CA of the link between API and nodes, and the roles and policies of yurt's own jobs.
func (a *Admin) PlanSetup(ctx context.Context, opts SetupOptions) (plan.Plan, error) {
	p := a.planner(ctx)
	p.kv()
	p.engine(transitMount, api.MountInput{Type: "transit"})
	p.trust(opts)
	p.link(cmp.Or(opts.LinkTTL, LinkTTL))
	p.policy(apiPolicy, "api.hcl", "")
	p.policy(nodePolicy, "node.hcl", "")
	p.policy(OperatorPolicy, "operator.hcl", "")
	for _, job := range []ownJob{apiJob, nodeJob} {
		p.role(job.name, job.role(cmp.Or(opts.SystemNamespace, SystemNamespace)))
	}
	return p.steps, p.err
}

// PlanTenant only reads. It plans a tenant's Transit keys, its interception CA, and the roles and
// policies of its sandboxes. The tenant is the name of a Nomad namespace.
func (a *Admin) PlanTenant(ctx context.Context, tenant string) (plan.Plan, error) {
	if err := checkTenant(tenant); err != nil {
		return nil, err
	}
	p := a.planner(ctx)
	p.key(tokenKey(tenant))
	p.key(sessionKey(tenant))
	p.ca(caMount(tenant), "yurt interception CA", tenant, 1)
	p.policy(egressRole(tenant), "egress.hcl", tenant)
	p.role(egressRole(tenant), gatewayRole(tenant))
	p.snapshotKey(tenant)
	return p.steps, p.err
}

// APIToken makes a token for NewAPI. It lasts while API.KeepAlive renews it.
func (a *Admin) APIToken(ctx context.Context) (string, error) {
	reply, err := a.client.Auth().Token().CreateOrphanWithContext(ctx, &api.TokenCreateRequest{
		DisplayName:     apiPolicy,
		Policies:        []string{apiPolicy},
		NoDefaultPolicy: true,
		Period:          apiTokenPeriod.String(),
	})
	if err != nil {
		return "", fmt.Errorf("make the API's Vault token: %w", err)
	}
	return reply.TokenID()
}

func gatewayRole(tenant string) object {
	return jwtRole(IdentityName, IdentityAudience, object{"nomad_namespace": tenant}, object{
		"user_claim": sharedClaim,
		// The second policy belongs to the owners of offered secrets. It need not exist.
		"token_policies": []string{egressRole(tenant), offersPolicy(tenant)},
		"token_type":     "service",
		"token_period":   seconds(sessionPeriod),
	})
}

// seconds is a duration as Vault reports it.
func seconds(d time.Duration) int { return int(d / time.Second) }
