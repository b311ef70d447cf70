package vault

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/vault/api"

	"github.com/yurt-sandbox/yurt/internal/plan"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

// madeByYurt is the description of the mounts that yurt enables.
const madeByYurt = "made by yurt"

// engine plans to enable an engine, unless one of the same kind is there.
func (p *planner) engine(path string, want api.MountInput) *plan.Step {
	have := p.mounts[path+"/"]
	switch {
	case have == nil:
	case have.Type != want.Type:
		p.refuse("%s/ in Vault is a %s engine, and yurt needs %s there", path, have.Type, want.Type)
	case have.Options["version"] != want.Options["version"]:
		p.refuse("%s/ in Vault is not KV version 2: name another mount, and yurt will make it", path)
	}
	want.Description = madeByYurt
	p.add(plan.Step{
		Action: plan.Decide(have != nil, true), Name: want.Type + " engine " + path + "/",
		Apply: func(ctx context.Context) error { return p.client.Sys().MountWithContext(ctx, path, &want) },
	})
	return &p.steps[len(p.steps)-1]
}

// suggest names the operator's own mounts that could serve in place of a new one.
func suggest(step *plan.Step, mounts map[string]*api.MountOutput, kind, version, flag string) {
	var others []string
	for _, path := range slices.Sorted(maps.Keys(mounts)) {
		if m := mounts[path]; m.Type == kind && m.Options["version"] == version && !strings.HasPrefix(path, "yurt-") {
			others = append(others, path)
		}
	}
	if step.Action == plan.Create && others != nil {
		step.Note = fmt.Sprintf("%s reuses one of yours instead: %s", flag, strings.Join(others, ", "))
	}
}

func (p *planner) kv() {
	step := p.engine(p.kvMount, api.MountInput{Type: "kv", Options: map[string]string{"version": "2"}})
	suggest(step, p.mounts, "kv", "2", "--vault-kv-mount")
	enable := step.Apply
	step.Apply = func(ctx context.Context) error {
		if err := enable(ctx); err != nil {
			return err
		}
		return p.awaitKV(ctx)
	}
}

// awaitKV waits while a new engine refuses requests, to upgrade its empty storage.
func (p *planner) awaitKV(ctx context.Context) error {
	for {
		_, err := p.client.Logical().ReadWithContext(ctx, p.kvMount+"/config")
		if !hasStatus(err, http.StatusBadRequest) || !mentions(err, "Upgrading") {
			return err
		}
		if err := wait.For(ctx, 20*time.Millisecond); err != nil {
			return err
		}
	}
}

// FixedKeysNote starts the note of a step that keeps an auth method which cannot follow Nomad's keys.
const FixedKeysNote = "trusts fixed public keys"

// mayLast judges an address for Nomad's keys that nobody chose. Vault needs it again whenever Nomad rotates its signing
// key, every 30 days. By then a server's own address, or an operator's tunnel, may be gone.
func mayLast(jwksURL, vaultAddress string) bool {
	host := func(address string) (named, loopback bool) {
		u, err := url.Parse(address)
		if err != nil {
			return false, false
		}
		ip, err := netip.ParseAddr(u.Hostname())
		loopback = ip.IsLoopback() || u.Hostname() == "localhost"
		return err != nil && !loopback && u.Hostname() != "", loopback
	}
	named, nomadIsHere := host(jwksURL)
	_, vaultIsHere := host(vaultAddress)
	return named || nomadIsHere && vaultIsHere
}

// trust plans the auth method that verifies Nomad's workload identities.
func (p *planner) trust(opts SetupOptions) {
	var methods map[string]*api.AuthMount
	p.try("list Vault's auth methods", func() (err error) {
		methods, err = p.client.Sys().ListAuthWithContext(p.ctx)
		return err
	})
	have := methods[p.jwtMount+"/"]
	if have != nil && have.Type != "jwt" && have.Type != "oidc" {
		p.refuse("the auth method %s/ in Vault is of the type %s, and yurt needs jwt", p.jwtMount, have.Type)
	}
	method := plan.Step{Action: plan.Decide(have != nil, true), Name: "auth method " + p.jwtMount + "/", Apply: func(ctx context.Context) error {
		return p.client.Sys().EnableAuthWithOptionsWithContext(ctx, p.jwtMount, &api.EnableAuthOptions{Type: "jwt", Description: madeByYurt})
	}}
	suggest(&method, methods, "jwt", "", "--vault-jwt-mount")
	p.add(method)

	path := "auth/" + p.jwtMount + "/config"
	current := p.read(path)
	if current == nil && opts.JWKSURL == "" {
		p.refuse("the auth method %s/ in Vault trusts no Nomad yet: give the URL of Nomad's JWKS", p.jwtMount)
	}
	if current == nil && opts.KeepTrust && !mayLast(opts.JWKSURL, p.client.Address()) {
		p.refuse("Vault fetches Nomad's keys anew whenever they rotate, and %s may not reach Nomad by then: "+
			"give --jwks-url an address that outlasts any one server, or this one if it does", opts.JWKSURL)
	}
	// A write replaces every setting, and other jobs may rely on one such as default_role.
	config := object{"jwt_supported_algs": []string{"RS256", "EdDSA"}}
	maps.Copy(config, current)
	for _, otherSource := range []string{"jwt_validation_pubkeys", "jwks_pairs", "oidc_discovery_url", "oidc_discovery_ca_pem"} {
		delete(config, otherSource)
	}
	config["jwks_url"], config["jwks_ca_pem"] = opts.JWKSURL, opts.JWKSCACert
	same := opts.KeepTrust || opts.JWKSURL == "" || (current["jwks_url"] == opts.JWKSURL && current["jwks_ca_pem"] == opts.JWKSCACert)
	step := plan.Step{Action: plan.Decide(current != nil, same), Name: "setting " + path, Note: "trusts " + opts.JWKSURL, Apply: p.writer(path, config)}
	if fixed, _ := current["jwt_validation_pubkeys"].([]any); step.Action == plan.Keep && len(fixed) > 0 {
		step.Note = FixedKeysNote + ", so logins fail once Nomad rotates its own, by default every 30 days; `yurt install --update --jwks-url URL` replaces them"
	} else if step.Action == plan.Keep {
		fields := textFields(current)
		step.Note = "trusts " + cmp.Or(fields["jwks_url"], fields["oidc_discovery_url"], "the owner of its keys") + ", which must be this Nomad"
	}
	p.add(step)
}

// ca plans a root whose key stays in Vault, with room for that many CAs below it.
func (p *planner) ca(mount, name, unit string, intermediates int) {
	// An empty ttl gets past a policy's allowed_parameters and means the default, so that is short too.
	p.engine(mount, api.MountInput{Type: "pki", Config: api.MountConfigInput{DefaultLeaseTTL: intermediateTTL.String(), MaxLeaseTTL: rootTTL.String()}})
	tidy := p.writer(mount+"/config/auto-tidy", object{"enabled": true, "tidy_cert_store": true})
	generate := p.writer(mount+"/root/generate/internal", object{
		"common_name":          name,
		"ou":                   unit,
		"exclude_cn_from_sans": true,
		"key_type":             "ec",
		"key_bits":             256,
		"max_path_length":      intermediates,
		"ttl":                  rootTTL.String(),
		"not_before_duration":  "1h",
	})
	p.add(plan.Step{Action: plan.Decide(p.hasIssuer(mount), true), Name: "CA in " + mount + "/", Apply: func(ctx context.Context) error {
		if err := tidy(ctx); err != nil {
			return err
		}
		return generate(ctx)
	}})
}

func (p *planner) hasIssuer(mount string) bool {
	return p.mounts[mount+"/"] != nil && len(p.list(mount+"/issuers")) > 0
}
