package install

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/plan"
	"github.com/yurt-sandbox/yurt/jobs"
	"github.com/yurt-sandbox/yurt/vault"
)

const (
	driverName = "yurt"
	// tenantsPrefix holds a Variable for each tenant whose set-up is complete.
	tenantsPrefix = "yurt-install/tenants/"
	// maxTenantName leaves room in the 128 characters of a policy's name and of a Variable's path.
	maxTenantName = 64
)

type Tenant struct {
	Name      string    `json:"name"`
	CreatedAt time.Time `json:"created_at"`
}

func tenantPolicy(role, tenant string) string { return role + "-" + tenant }

// Tenants returns the tenants in the order of their names.
func (c Cluster) Tenants(ctx context.Context) ([]Tenant, error) {
	marks, _, err := c.Nomad.Variables().PrefixList(tenantsPrefix, nomadcall.Query(ctx, c.system()))
	if err != nil {
		return nil, fmt.Errorf("list the tenants: %w", err)
	}
	tenants := []Tenant{}
	for _, mark := range marks {
		tenants = append(tenants, Tenant{strings.TrimPrefix(mark.Path, tenantsPrefix), time.Unix(0, mark.CreateTime).UTC()})
	}
	return tenants, nil
}

// tenants passes over those whose namespace has been deleted, so that an upgrade does not bring them back.
func (p *planner) tenants() (names []string) {
	var all []Tenant
	p.try("look for tenants", func() (err error) {
		all, err = p.Tenants(p.ctx)
		return err
	})
	for _, tenant := range all {
		if p.namespace(tenant.Name) != nil {
			names = append(names, tenant.Name)
		}
	}
	return names
}

// CreateTenant applies PlanTenant, and so replaces what differs.
func (c Cluster) CreateTenant(ctx context.Context, name string) error {
	steps, err := c.PlanTenant(ctx, name)
	if err != nil {
		return err
	}
	return steps.Apply(ctx, nil)
}

// PlanTenant returns what it takes for a namespace to be a tenant.
func (c Cluster) PlanTenant(ctx context.Context, name string) (plan.Plan, error) {
	switch {
	case name == c.system():
		return nil, fmt.Errorf("the namespace %s holds yurt's own jobs, and cannot be a tenant", name)
	case len(name) > maxTenantName:
		return nil, fmt.Errorf("a tenant's name has at most %d characters", maxTenantName)
	}
	s, err := c.Settings(ctx)
	if err != nil {
		return nil, err
	}
	admin, err := c.Admin(s)
	if err != nil {
		return nil, err
	}
	p := &planner{Cluster: c, ctx: ctx}
	p.tenant(admin, name)
	return p.steps, p.err
}

func (p *planner) tenant(admin *vault.Admin, name string) {
	if p.err != nil {
		return
	}
	var inVault plan.Plan
	inVault, p.err = admin.PlanTenant(p.ctx, name)
	p.steps = append(p.steps, inVault...)

	p.tenantNamespace(name)
	p.policy(tenantPolicy("yurt-sandbox", name), jobs.SandboxPolicy, name, &nomad.JobACL{Namespace: name})
	p.policy(tenantPolicy("yurt-shared", name), jobs.SandboxSharedPolicy, p.system(), &nomad.JobACL{Namespace: name})
	p.policy(tenantPolicy(APIRole, name), jobs.APIPolicy, name, p.apiJob())
	p.policy(tenantPolicy(OperatorRole, name), jobs.TenantOperatorPolicy, name, nil)
	p.join(APIRole, tenantPolicy(APIRole, name))
	p.join(OperatorRole, tenantPolicy(OperatorRole, name))
	// This write also ends the API's waiting queries, whose successors have the new rights.
	p.variable(tenantsPrefix+name, struct{}{}, "lists the tenant")
}

// tenantNamespace allows no other driver, whose tasks could read a sandbox's identities or the node's disk.
func (p *planner) tenantNamespace(name string) {
	have := p.namespace(name)
	want := nomad.Namespace{Name: name, Description: "a tenant of yurt"}
	if have != nil {
		want = *have
	}
	if want.Meta[roleMeta] == systemMeta {
		p.refuse("the namespace %s holds the jobs of another installation of yurt", name)
	}
	if want.Capabilities == nil {
		want.Capabilities = &nomad.NamespaceCapabilities{}
	}
	only := []string{driverName}
	same := slices.Equal(want.Capabilities.EnabledTaskDrivers, only) && want.Meta[roleMeta] == tenantMeta
	want.Capabilities.EnabledTaskDrivers = only
	step := plan.Step{Action: plan.Decide(have != nil, same), Name: "namespace " + name, Note: "allows only the driver yurt"}
	if step.Action == plan.Update {
		step.Note = "would allow only the driver yurt"
		p.refuseOtherDrivers(name)
	}
	p.putNamespace(step, want, tenantMeta)
}

// refuseOtherDrivers keeps yurt from locking somebody else's jobs out of their namespace.
func (p *planner) refuseOtherDrivers(namespace string) {
	var stubs []*nomad.JobListStub
	p.try("list the jobs of "+namespace, func() (err error) {
		stubs, _, err = p.Nomad.Jobs().List(nomadcall.Query(p.ctx, namespace))
		return err
	})
	for _, stub := range stubs {
		if stub.ParentID != "" || stub.Status == "dead" {
			continue
		}
		job := read(p, "job", namespace, stub.ID, p.Nomad.Jobs().Info)
		if job == nil {
			continue
		}
		for _, group := range job.TaskGroups {
			for _, task := range group.Tasks {
				if task.Driver != driverName {
					p.refuse("the namespace %s has the job %s, which uses the driver %s, and a tenant's may use only yurt: choose another name", namespace, stub.ID, task.Driver)
				}
			}
		}
	}
}
