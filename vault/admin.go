package vault

import (
	"cmp"
	"context"
	"errors"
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

// keysTokenTTL is how long a node uses one login.
const keysTokenTTL = 15 * time.Minute

func snapshotKey(tenant string) string    { return "snapshots." + tenant }
func snapshotsRole(tenant string) string  { return "yurt-snapshots-" + tenant }
func locationPolicy(tenant string) string { return "yurt-key-location-" + tenant }

// snapshotKey plans the key and its policy only for a new tenant. Deleting either is a
// revocation, which a repeated set-up must not undo. The role comes last, and marks the work as done.
func (p *planner) snapshotKey(tenant string) {
	name := snapshotsRole(tenant)
	known := p.read(p.rolePath(name)) != nil
	unlessRevoked := func() {
		if step := &p.steps[len(p.steps)-1]; known && step.Action == plan.Create {
			step.Action, step.Note = plan.Keep, "was deleted, and stays so"
		}
	}
	p.key(snapshotKey(tenant))
	unlessRevoked()
	p.policy(name, "snapshots.hcl", tenant)
	unlessRevoked()
	p.policy(locationPolicy(tenant), "key-location.hcl", tenant)
	p.role(name, jwtRole(KeysIdentityName, KeysIdentityAudience, object{"nomad_namespace": tenant}, object{
		"user_claim":     sharedClaim,
		"token_policies": []string{name, locationPolicy(tenant)},
		// Vault stores nothing for a batch token, so a login for each slot and each refusal leaves nothing behind.
		"token_type": "batch",
		"token_ttl":  seconds(keysTokenTTL),
	}))
}

// Health returns Vault's version, or why it cannot serve, with the fix. It needs no token.
func (a *Admin) Health(ctx context.Context) (string, error) {
	status, err := a.client.WithNamespace("").Sys().SealStatusWithContext(ctx)
	switch {
	case err != nil:
		return "", fmt.Errorf("%w; start Vault, or correct VAULT_ADDR and VAULT_CACERT", err)
	case !status.Initialized:
		return "", errors.New("Vault is not initialized; run `vault operator init`")
	case status.Sealed:
		return "", errors.New("Vault is sealed, so nothing can be created or resumed; run `vault operator unseal`")
	}
	return status.Version, nil
}
