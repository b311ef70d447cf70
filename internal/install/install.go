// Package install sets yurt up on a Nomad and a Vault that already run. It plans first, by
// reading only, so that an operator can see each change before it is made.
package install

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/plan"
	"github.com/yurt-sandbox/yurt/jobs"
	"github.com/yurt-sandbox/yurt/vault"
)

const (
	// DefaultNamespace holds yurt's own jobs, its settings and the leader's lock.
	DefaultNamespace = vault.SystemNamespace
	// APIRole is the Nomad ACL role of an API that runs outside Nomad, with a token. Every tenant joins it.
	APIRole = "yurt-api"
	// OperatorRole is the Nomad ACL role for operators' verbs. Every tenant joins it too.
	OperatorRole = "yurt-operator"
)

// Cluster is an operator's way to Nomad and Vault.
type Cluster struct {
	Nomad *nomad.Client // changing ACLs takes a management token
	// Vault's mounts are taken from the installation's Settings.
	Vault      vault.Config
	VaultToken string
	Namespace  string // of yurt's own jobs; DefaultNamespace if empty
}

// Install applies Plan, and so replaces those of yurt's policies, roles and jobs that differ.
func (c Cluster) Install(ctx context.Context, s Settings) error {
	steps, err := c.Plan(ctx, s)
	if err != nil {
		return err
	}
	return steps.Apply(ctx, nil)
}

// Plan returns what it takes for the cluster, and the tenants that it has, to match the settings and this release.
func (c Cluster) Plan(ctx context.Context, s Settings) (plan.Plan, error) {
	s = c.Complete(s)
	if err := s.check(); err != nil {
		return nil, err
	}
	admin, err := c.Admin(s)
	if err != nil {
		return nil, err
	}
	if err := c.checkVersions(ctx, admin); err != nil {
		return nil, err
	}
	p := &planner{Cluster: c, ctx: ctx}
	tenants := p.tenants()
	if p.err != nil {
		return nil, p.err
	}
	p.steps, err = admin.PlanSetup(ctx, vault.SetupOptions{
		JWKSURL: s.JWKSURL, JWKSCACert: s.JWKSCA, KeepTrust: !s.Repoint, SystemNamespace: c.system(), LinkTTL: s.LinkTTL,
	})
	if err != nil {
		return nil, err
	}
	p.systemNamespace()
	p.policy(APIRole, jobs.KeeperPolicy, c.system(), c.apiJob())
	p.policy(OperatorRole, jobs.OperatorPolicy, c.system(), nil)
	p.join(APIRole, APIRole)
	p.join(OperatorRole, OperatorRole)
	p.variable(settingsPath, s, "remembers these settings")
	for _, tenant := range tenants {
		p.tenant(admin, tenant)
	}
	for _, job := range c.Jobs(s) {
		p.job(job)
	}
	return p.steps, p.err
}

// Admin returns the operator's way to the mounts that the settings name.
func (c Cluster) Admin(s Settings) (*vault.Admin, error) {
	config := c.Vault
	config.JWTMount, config.KVMount, config.PKIMount = s.JWTMount, s.KVMount, s.PKIMount
	return vault.NewAdmin(config, c.VaultToken)
}

func (c Cluster) system() string { return cmp.Or(c.Namespace, DefaultNamespace) }

func (c Cluster) apiJob() *nomad.JobACL {
	return &nomad.JobACL{Namespace: c.system(), JobID: vault.APIJob}
}

// systemNamespace must be yurt's alone: whoever submits a job there can be the API, or a node.
func (p *planner) systemNamespace() {
	name := p.system()
	have := p.namespace(name)
	want := nomad.Namespace{Name: name, Description: "yurt's own jobs"}
	if have != nil {
		want = *have
	}
	step := plan.Step{Action: plan.Decide(have != nil, want.Meta[roleMeta] == systemMeta), Name: "namespace " + name}
	if step.Action == plan.Update {
		step.Note = "was not made by yurt; whoever can submit jobs in it could pass for the API or a node"
	}
	if want.Meta[roleMeta] == tenantMeta {
		p.refuse("the namespace %s is a tenant, and cannot hold yurt's own jobs", name)
	}
	p.putNamespace(step, want, systemMeta)
}

// explain adds the fix to Nomad's refusal.
func explain(err error) error {
	if slices.Contains([]int{http.StatusForbidden, http.StatusUnauthorized}, nomadcall.Status(err)) {
		return fmt.Errorf("%w; only a management token in NOMAD_TOKEN can set up namespaces and ACLs", err)
	}
	return err
}

// release is a major, minor and patch version.
type release [3]int

var (
	// leastNomad is the first that binds an ACL policy to all of a namespace's jobs.
	leastNomad = release{1, 10, 2}
	// brokenNomad denies its clients the allocations of a job in the node pool "all", such as yurt-node.
	brokenNomad = release{2, 0, 1}
	// leastVault is the first whose PKI engine has issuers.
	leastVault = release{1, 11, 0}
)

// parseRelease ignores what follows the numbers, such as "+ent". It fails for a version that its server hides.
func parseRelease(text string) (r release, ok bool) {
	_, err := fmt.Sscanf(text, "%d.%d.%d", &r[0], &r[1], &r[2])
	return r, err == nil
}

func (r release) before(other release) bool { return slices.Compare(r[:], other[:]) < 0 }

func (r release) String() string { return fmt.Sprintf("%d.%d.%d", r[0], r[1], r[2]) }

// CheckNomad fails if one of the region's servers runs a release on which yurt cannot work.
func CheckNomad(ctx context.Context, client *nomad.Client) error {
	servers, err := client.Agent().MembersOpts(nomadcall.Query(ctx, ""))
	if err != nil {
		return fmt.Errorf("list Nomad's servers: %w", err)
	}
	for _, server := range servers.Members {
		switch runs, known := parseRelease(server.Tags["build"]); {
		case !known || server.Status != "alive" || server.Tags["region"] != servers.ServerRegion:
		case runs.before(leastNomad):
			return fmt.Errorf("the server %s runs Nomad %s, which cannot give a policy to all of a namespace's jobs; upgrade it to %s or later", server.Name, runs, leastNomad)
		case runs == brokenNomad:
			return fmt.Errorf(`the server %s runs Nomad %s, which cannot run a job in the node pool "all", so no node would get its certificate; upgrade it`, server.Name, runs)
		}
	}
	return nil
}

func (c Cluster) checkVersions(ctx context.Context, admin *vault.Admin) error {
	if err := CheckNomad(ctx, c.Nomad); err != nil {
		return explain(err)
	}
	version, err := admin.Health(ctx)
	if runs, known := parseRelease(version); known && runs.before(leastVault) {
		return fmt.Errorf("Vault runs version %s, whose PKI engine has no issuers; upgrade it to %s or later", runs, leastVault)
	}
	return err
}
