package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/cli/cmdline"
	"github.com/yurt-sandbox/yurt/internal/cli/format"
	"github.com/yurt-sandbox/yurt/internal/cli/operator"
	"github.com/yurt-sandbox/yurt/internal/install"
	"github.com/yurt-sandbox/yurt/internal/plan"
	"github.com/yurt-sandbox/yurt/vault"
)

// clusterFindings are those that take an operator's tokens. They do without the API, which may be what is broken.
func clusterFindings(ctx context.Context, a *cmdline.App, namespace string) []finding {
	if a.Getenv("NOMAD_ADDR") == "" {
		return []finding{warned("nomad", "NOMAD_ADDR is not set, so the nodes and the set-up of Nomad and Vault were not checked")}
	}
	client, err := operator.NomadClient(a)
	if err != nil {
		return []finding{failed("nomad", err)}
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	brief, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	ofNomad, management := nomadFinding(brief, client)
	var ofVault finding
	cluster, err := operator.NewCluster(a, namespace)
	if err != nil {
		cluster, ofVault = install.Cluster{Nomad: client, Namespace: namespace}, warned("vault", "not checked, nor is the set-up: "+err.Error())
	} else {
		ofVault = vaultFinding(ctx, cluster)
	}
	if ofNomad.failure() {
		return []finding{ofNomad, ofVault}
	}
	findings := slices.Concat([]finding{ofNomad, ofVault}, nodeFindings(ctx, client))

	settings, err := cluster.Settings(ctx)
	if err != nil {
		return append(findings, warned("set-up", "not checked: "+err.Error()))
	}
	for _, job := range cluster.Jobs(settings) {
		findings = append(findings, jobFinding(ctx, client, namespace, job.Name))
	}
	if ofVault.Status == statusOK {
		findings = append(findings, setupFindings(ctx, cluster, settings, management)...)
	}
	return findings
}

func vaultFinding(ctx context.Context, cluster install.Cluster) finding {
	const name = "vault"
	admin, err := cluster.Admin(install.Settings{})
	if err != nil {
		return failed(name, err)
	}
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	version, err := admin.Health(ctx)
	if err != nil {
		return failed(name, err)
	}
	return passed(name, "version "+version+", unsealed")
}

func jobFinding(ctx context.Context, c *nomad.Client, namespace, id string) finding {
	name, status := "job "+id, fmt.Sprintf("`nomad job status -namespace %s %s` says why", namespace, id)
	q := (&nomad.QueryOptions{Namespace: namespace, Prefix: id}).WithContext(ctx)
	jobs, _, err := c.Jobs().List(q)
	if err != nil {
		return warned(name, "not checked: "+err.Error())
	}
	i := slices.IndexFunc(jobs, func(job *nomad.JobListStub) bool { return job.ID == id })
	if i < 0 || jobs[i].Stop || jobs[i].JobSummary == nil {
		return failed(name, errors.New("it is not registered, or was stopped; run `yurt install --update`"))
	}
	running, waiting := 0, 0
	for _, group := range jobs[i].JobSummary.Summary {
		running, waiting = running+group.Running, waiting+group.Queued+group.Starting
	}
	switch {
	case running == 0:
		return failed(name, errors.New("none of its allocations runs; "+status))
	case waiting > 0:
		return warned(name, fmt.Sprintf("%d running, and %d not yet; %s", running, waiting, status))
	}
	return passed(name, fmt.Sprintf("%d running", running))
}

// setupFindings compare Nomad and Vault with what `yurt install` would write, for every tenant.
func setupFindings(ctx context.Context, cluster install.Cluster, settings install.Settings, management bool) []finding {
	const inVault, inNomad = "vault set-up", "nomad set-up"
	if !management {
		steps, err := vaultPlan(ctx, cluster, settings)
		return []finding{judgePlan(inVault, steps, err), warned(inNomad, "not checked, since only a management token can read ACL policies")}
	}
	steps, err := cluster.Plan(ctx, settings)
	if err != nil {
		return []finding{judgePlan(inVault, nil, err)}
	}
	var ofVault, ofNomad plan.Plan
	for _, step := range steps {
		if strings.HasPrefix(step.Name, "Nomad ") {
			ofNomad = append(ofNomad, step)
		} else {
			ofVault = append(ofVault, step)
		}
	}
	return []finding{judgePlan(inVault, ofVault, nil), judgePlan(inNomad, ofNomad, nil)}
}

func vaultPlan(ctx context.Context, cluster install.Cluster, settings install.Settings) (plan.Plan, error) {
	admin, err := cluster.Admin(settings)
	if err != nil {
		return nil, err
	}
	steps, err := admin.PlanSetup(ctx, vault.SetupOptions{KeepTrust: true, SystemNamespace: cluster.Namespace, LinkTTL: settings.LinkTTL})
	if err != nil {
		return nil, err
	}
	tenants, err := cluster.Tenants(ctx)
	for _, tenant := range tenants {
		more, err := admin.PlanTenant(ctx, tenant.Name)
		if err != nil {
			return nil, err
		}
		steps = append(steps, more...)
	}
	return steps, err
}

// judgePlan fails what is missing. What differs may be an operator's own choice, or be from another release.
func judgePlan(name string, steps plan.Plan, err error) finding {
	if err != nil {
		return failed(name, fmt.Errorf("%w; VAULT_TOKEN needs the policy %s, and `yurt install` makes what is missing", err, vault.OperatorPolicy))
	}
	var missing, different, revoked []string
	var fixedKeys string
	for _, step := range steps {
		switch {
		case step.Action == plan.Create:
			missing = append(missing, step.Name)
		case step.Action == plan.Update:
			different = append(different, step.Name)
		case strings.HasPrefix(step.Note, "was deleted"):
			revoked = append(revoked, step.Name)
		case strings.HasPrefix(step.Note, vault.FixedKeysNote):
			fixedKeys = step.Name + " " + step.Note
		}
	}
	switch {
	case missing != nil:
		return failed(name, fmt.Errorf("missing: %s; run `yurt install --update`", format.Some(missing)))
	case revoked != nil:
		return warned(name, fmt.Sprintf("deleted, which revokes a tenant's snapshots and sandboxes: %s; if that was not meant, restore it from a backup", format.Some(revoked)))
	case fixedKeys != "":
		return warned(name, fixedKeys)
	case different != nil:
		return warned(name, fmt.Sprintf("not what this release writes: %s; `yurt install --plan` shows what it would write", format.Some(different)))
	}
	return passed(name, fmt.Sprintf("all %d objects are as this release writes them", len(steps)))
}
