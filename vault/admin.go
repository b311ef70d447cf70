package vault

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"text/template"
	"time"

	"github.com/hashicorp/vault/api"
)

const (
	// sessionPeriod is how long a sandbox's token, and so its leases, outlive a dead node.
	sessionPeriod   = 5 * time.Minute
	apiTokenPeriod  = 72 * time.Hour
	intermediateTTL = 24 * time.Hour
	rootTTL         = 10 * 365 * 24 * time.Hour
)

//go:embed policies/*.hcl
var policyFiles embed.FS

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

// SetupOptions say how Vault verifies Nomad's workload identities. With no JWKSURL, the JWT auth
// method keeps the configuration that it has.
type SetupOptions struct {
	JWKSURL    string // NOMAD_ADDR/.well-known/jwks.json. Vault fetches it at once, so Nomad must be up.
	JWKSCACert string // PEM; the CA of that address, if it is not a public one
}

// step is one named part of a set-up.
type step struct {
	name string
	run  func() error
}

func runSteps(steps ...step) error {
	for _, s := range steps {
		if err := s.run(); err != nil {
			return fmt.Errorf("set up %s in Vault: %w", s.name, err)
		}
	}
	return nil
}

// Setup makes what all tenants share: the JWT auth method, the KV and Transit engines, the CA of
// the link between API and nodes, and the API's policy.
func (a *Admin) Setup(ctx context.Context, opts SetupOptions) error {
	return runSteps(
		step{"the KV engine", func() error { return a.setupKV(ctx) }},
		step{"the Transit engine", func() error { return a.mount(ctx, transitMount, api.MountInput{Type: "transit"}) }},
		step{"the JWT auth method", func() error { return a.setupJWT(ctx, opts) }},
		step{"the link's CA", func() error { return a.setupLink(ctx) }},
		step{"the API's policy", func() error { return a.putPolicy(ctx, apiPolicy, "api.hcl", "") }},
	)
}

// SetupTenant makes a tenant's Transit keys, its interception CA, and the role and policy of its
// gateways. The tenant is the name of a Nomad namespace.
func (a *Admin) SetupTenant(ctx context.Context, tenant string) error {
	if err := checkTenant(tenant); err != nil {
		return err
	}
	return runSteps(
		step{"the token key", func() error { return a.write(ctx, transitMount+"/keys/"+tokenKey(tenant), nil) }},
		step{"the session key", func() error { return a.write(ctx, transitMount+"/keys/"+sessionKey(tenant), nil) }},
		step{"the interception CA", func() error { return a.setupCA(ctx, caMount(tenant), "yurt interception CA", tenant, 1) }},
		step{"the gateways' policy", func() error { return a.putPolicy(ctx, egressRole(tenant), "egress.hcl", tenant) }},
		step{"the gateways' role", func() error { return a.putEgressRole(ctx, tenant) }},
		step{"the snapshot key", func() error { return a.setupSnapshotKey(ctx, tenant) }},
	)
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

func (a *Admin) putEgressRole(ctx context.Context, tenant string) error {
	return a.write(ctx, "auth/"+a.jwtMount+"/role/"+egressRole(tenant), object{
		"role_type":       "jwt",
		"user_claim":      "sub", // a shorter claim could name the entity of another role's job
		"bound_audiences": []string{IdentityAudience},
		// A job may give the identity of its vault block any audience, but not this name, which
		// ends the subject. So Nomad never holds such a token, and no template reads with one.
		"bound_claims_type": "glob",
		"bound_claims":      object{"nomad_namespace": tenant, "sub": "*:" + IdentityName},
		"claim_mappings":    object{"nomad_allocation_id": "nomad_allocation_id"}, // for Vault's audit log
		// The second policy belongs to the owners of offered secrets. It need not exist.
		"token_policies":          []string{egressRole(tenant), offersPolicy(tenant)},
		"token_no_default_policy": true,
		"token_type":              "service",
		"token_period":            sessionPeriod.String(),
	})
}

func (a *Admin) setupKV(ctx context.Context) error {
	if err := a.mount(ctx, a.kvMount, api.MountInput{Type: "kv", Options: map[string]string{"version": "2"}}); err != nil {
		return err
	}
	// A new engine refuses requests for a moment, while it upgrades its empty storage.
	for {
		_, err := a.client.Logical().ReadWithContext(ctx, a.kvMount+"/config")
		if !hasStatus(err, http.StatusBadRequest) || !mentions(err, "Upgrading") {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(20 * time.Millisecond):
		}
	}
}

func (a *Admin) setupJWT(ctx context.Context, opts SetupOptions) error {
	methods, err := a.client.Sys().ListAuthWithContext(ctx)
	if err != nil {
		return err
	}
	if _, ok := methods[a.jwtMount+"/"]; !ok {
		if err := a.client.Sys().EnableAuthWithOptionsWithContext(ctx, a.jwtMount, &api.EnableAuthOptions{Type: "jwt"}); err != nil {
			return err
		}
	}
	path := "auth/" + a.jwtMount + "/config"
	current, err := a.client.Logical().ReadWithContext(ctx, path)
	switch {
	case err != nil:
		return err
	case opts.JWKSURL == "" && current == nil:
		return errors.New("it trusts no Nomad yet: give the URL of Nomad's JWKS")
	case opts.JWKSURL == "":
		return nil
	}
	// A write replaces every setting, and other jobs may rely on one such as default_role.
	config := object{"jwt_supported_algs": []string{"RS256", "EdDSA"}}
	if current != nil {
		config = current.Data
	}
	config["jwks_url"], config["jwks_ca_pem"] = opts.JWKSURL, opts.JWKSCACert
	return a.write(ctx, path, config)
}

// setupCA makes a root whose key stays in Vault, with room for that many CAs below it.
func (a *Admin) setupCA(ctx context.Context, mount, name, unit string, intermediates int) error {
	// An empty ttl gets past a policy's allowed_parameters and means the default, so that is short too.
	engine := api.MountInput{Type: "pki", Config: api.MountConfigInput{DefaultLeaseTTL: intermediateTTL.String(), MaxLeaseTTL: rootTTL.String()}}
	if err := a.mount(ctx, mount, engine); err != nil {
		return err
	}
	if err := a.write(ctx, mount+"/config/auto-tidy", object{"enabled": true, "tidy_cert_store": true}); err != nil {
		return err
	}
	if issuers, err := a.client.Logical().ListWithContext(ctx, mount+"/issuers"); err != nil || issuers != nil {
		return err
	}
	return a.write(ctx, mount+"/root/generate/internal", object{
		"common_name":          name,
		"ou":                   unit,
		"exclude_cn_from_sans": true,
		"key_type":             "ec",
		"key_bits":             256,
		"max_path_length":      intermediates,
		"ttl":                  rootTTL.String(),
		"not_before_duration":  "1h",
	})
}

// mount enables an engine, unless one of the same kind is there.
func (a *Admin) mount(ctx context.Context, path string, want api.MountInput) error {
	mounts, err := a.client.Sys().ListMountsWithContext(ctx)
	if err != nil {
		return err
	}
	have, ok := mounts[path+"/"]
	switch {
	case !ok:
		return a.client.Sys().MountWithContext(ctx, path, &want)
	case have.Type != want.Type:
		return fmt.Errorf("%s/ is a %s engine, and yurt needs %s there", path, have.Type, want.Type)
	case have.Options["version"] != want.Options["version"]:
		return fmt.Errorf("%s/ is not KV version 2: name another mount, and yurt will make it", path)
	}
	return nil
}

func (a *Admin) putPolicy(ctx context.Context, name, file, tenant string) error {
	policy, err := template.ParseFS(policyFiles, "policies/"+file)
	if err != nil {
		return err
	}
	var text strings.Builder
	if err := policy.Execute(&text, object{"KV": a.kvMount, "Tenant": tenant, "IntermediateTTL": intermediateTTL}); err != nil {
		return err
	}
	return a.client.Sys().PutPolicyWithContext(ctx, name, text.String())
}

func (a *Admin) write(ctx context.Context, path string, data object) error {
	_, err := a.client.Logical().WriteWithContext(ctx, path, data)
	return err
}
