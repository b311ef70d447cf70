package install

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/plan"
)

// The meta of the namespaces that yurt has set up.
const (
	roleMeta   = "yurt"
	systemMeta = "system"
	tenantMeta = "tenant"
)

const madeByYurt = "made by yurt"

// planner compares Nomad with what yurt needs. After its first error it reads no more.
type planner struct {
	Cluster
	ctx   context.Context
	steps plan.Plan
	err   error
}

// try makes one call to Nomad, unless an earlier one has failed. "Not found" is an answer, and no failure.
func (p *planner) try(action string, call func() error) {
	if p.err != nil {
		return
	}
	if err := call(); err != nil && nomadcall.Status(err) != http.StatusNotFound {
		p.err = fmt.Errorf("%s in Nomad: %w", action, explain(err))
	}
}

// read gets the object of a kind and a name from Nomad. It returns nil if there is none.
func read[T any](p *planner, kind, namespace, name string, get func(string, *nomad.QueryOptions) (*T, *nomad.QueryMeta, error)) (have *T) {
	p.try("read the "+kind+" "+name, func() (err error) {
		have, _, err = get(name, nomadcall.Query(p.ctx, namespace))
		return err
	})
	return have
}

func (p *planner) refuse(format string, args ...any) {
	if p.err == nil {
		p.err = fmt.Errorf(format, args...)
	}
}

func (p *planner) add(step plan.Step) {
	step.Name = "Nomad " + step.Name
	p.steps = append(p.steps, step)
}

func (p *planner) namespace(name string) *nomad.Namespace {
	return read(p, "namespace", "", name, p.Nomad.Namespaces().Info)
}

func (p *planner) putNamespace(step plan.Step, want nomad.Namespace, role string) {
	meta := map[string]string{}
	maps.Copy(meta, want.Meta)
	meta[roleMeta], want.Meta = role, meta
	step.Apply = func(ctx context.Context) error {
		_, err := p.Nomad.Namespaces().Register(&want, nomadcall.Write(ctx, ""))
		return err
	}
	p.add(step)
}

// policy plans rules, which are written for the namespace "default", for another. If jobACL is
// not nil, the workload identities of those jobs have the policy.
func (p *planner) policy(name, rules, namespace string, jobACL *nomad.JobACL) {
	want := nomad.ACLPolicy{
		Name: name, Description: madeByYurt, JobACL: jobACL,
		Rules: strings.ReplaceAll(rules, `namespace "default"`, `namespace "`+namespace+`"`),
	}
	have := read(p, "ACL policy", "", name, p.Nomad.ACLPolicies().Info)
	same := have != nil && have.Rules == want.Rules && reflect.DeepEqual(have.JobACL, jobACL)
	step := plan.Step{Action: plan.Decide(have != nil, same), Name: "ACL policy " + name, Text: want.Rules, Apply: func(ctx context.Context) error {
		_, err := p.Nomad.ACLPolicies().Upsert(&want, nomadcall.Write(ctx, ""))
		return err
	}}
	switch {
	case jobACL == nil:
	case jobACL.JobID == "":
		step.Note = "held by the jobs in " + jobACL.Namespace
	default:
		step.Note = "held by the job " + jobACL.JobID
	}
	p.add(step)
}

// join plans a policy's place in a role, which is made if need be, and keeps its other policies.
func (p *planner) join(role, policy string) {
	have := read(p, "ACL role", "", role, p.Nomad.ACLRoles().GetByName)
	step := plan.Step{
		Action: plan.Decide(hasPolicy(have, policy), true), Name: "ACL role " + role + " with " + policy,
		Apply: func(ctx context.Context) error { return p.addToRole(ctx, role, policy) },
	}
	if step.Action == plan.Create && have != nil && have.Description != madeByYurt {
		step.Action, step.Note = plan.Update, "the role was not made by yurt, and its tokens would get this policy"
	}
	p.add(step)
}

func hasPolicy(role *nomad.ACLRole, policy string) bool {
	return role != nil && slices.ContainsFunc(role.Policies, func(link *nomad.ACLRolePolicyLink) bool { return link.Name == policy })
}

// addToRole has no check-and-set to lean on, since Nomad offers none for roles. So it also adds every
// policy that belongs there, and looks again: of two that race, the later one completes the role.
func (c Cluster) addToRole(ctx context.Context, name, policy string) error {
	for {
		role, _, err := c.Nomad.ACLRoles().GetByName(name, nomadcall.Query(ctx, ""))
		if nomadcall.Status(err) == http.StatusNotFound {
			role, err = &nomad.ACLRole{Name: name}, nil
		}
		if err != nil {
			return err
		}
		all, _, err := c.Nomad.ACLPolicies().List(nomadcall.Query(ctx, ""))
		if err != nil {
			return err
		}
		before := len(role.Policies)
		for _, other := range all {
			belongs := other.Name == policy || (strings.HasPrefix(other.Name, tenantPolicy(name, "")) && other.Description == madeByYurt)
			if belongs && !hasPolicy(role, other.Name) {
				role.Policies = append(role.Policies, &nomad.ACLRolePolicyLink{Name: other.Name})
			}
		}
		if len(role.Policies) == before {
			return nil
		}
		// Nomad refuses to save a link to a policy that was deleted.
		role.Policies = slices.DeleteFunc(role.Policies, func(link *nomad.ACLRolePolicyLink) bool {
			return !slices.ContainsFunc(all, func(other *nomad.ACLPolicyListStub) bool { return other.Name == link.Name })
		})
		if role.Description = madeByYurt; role.ID == "" {
			_, _, err = c.Nomad.ACLRoles().Create(role, nomadcall.Write(ctx, ""))
		} else {
			_, _, err = c.Nomad.ACLRoles().Update(role, nomadcall.Write(ctx, ""))
		}
		if err != nil {
			return err
		}
	}
}
