package vault

import (
	"context"
	"embed"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"text/template"

	"github.com/hashicorp/vault/api"

	"github.com/yurt-sandbox/yurt/internal/plan"
)

//go:embed policies/*.hcl
var policyFiles embed.FS

var policies = template.Must(template.ParseFS(policyFiles, "policies/*.hcl"))

// planner compares Vault with what yurt needs. After its first error it reads no more.
type planner struct {
	client *api.Client
	layout
	ctx    context.Context
	mounts map[string]*api.MountOutput
	steps  plan.Plan
	err    error
}

func (a *Admin) planner(ctx context.Context) *planner {
	p := &planner{client: a.client, layout: a.layout, ctx: ctx}
	p.try("list Vault's engines", func() (err error) {
		p.mounts, err = a.client.Sys().ListMountsWithContext(ctx)
		return err
	})
	return p
}

func (p *planner) try(action string, call func() error) {
	if p.err != nil {
		return
	}
	if err := call(); err != nil {
		p.err = fmt.Errorf("%s: %w", action, err)
	}
}

func (p *planner) refuse(format string, args ...any) {
	if p.err == nil {
		p.err = fmt.Errorf(format, args...)
	}
}

func (p *planner) add(step plan.Step) {
	step.Name = "Vault " + step.Name
	p.steps = append(p.steps, step)
}

// read returns nil if nothing is there.
func (p *planner) read(path string) (data object) {
	p.try("read "+path+" in Vault", func() error {
		reply, err := p.client.Logical().ReadWithContext(p.ctx, path)
		if reply != nil {
			data = reply.Data
		}
		return err
	})
	return data
}

func (p *planner) list(path string) (keys []string) {
	p.try("list "+path+" in Vault", func() (err error) {
		keys, err = listKeys(p.ctx, p.client.Logical(), path)
		return err
	})
	return keys
}

func (p *planner) writer(path string, data object) func(context.Context) error {
	return func(ctx context.Context) error {
		_, err := p.client.Logical().WriteWithContext(ctx, path, data)
		return err
	}
}

// settings plans an object of which only the wanted fields matter.
func (p *planner) settings(kind, path string, want object) {
	have := p.read(path)
	var differing []string
	for field, value := range want {
		if have != nil && canonical(have[field]) != canonical(value) {
			differing = append(differing, field)
		}
	}
	text, _ := json.MarshalIndent(want, "", "  ")
	step := plan.Step{Action: plan.Decide(have != nil, differing == nil), Name: kind + " " + path, Text: string(text), Apply: p.writer(path, want)}
	if slices.Sort(differing); differing != nil {
		step.Note = "differs in " + strings.Join(differing, ", ")
	}
	p.add(step)
}

// canonical is a value as JSON, with a list of names in order.
func canonical(value any) string {
	text, _ := json.Marshal(value)
	var names []string
	if json.Unmarshal(text, &names) == nil {
		slices.Sort(names)
		text, _ = json.Marshal(names)
	}
	return string(text)
}

func (p *planner) rolePath(name string) string { return "auth/" + p.jwtMount + "/role/" + name }

func (p *planner) role(name string, want object) { p.settings("role", p.rolePath(name), want) }

func (p *planner) key(name string) {
	path := transitMount + "/keys/" + name
	p.add(plan.Step{Action: plan.Decide(p.read(path) != nil, true), Name: "key " + path, Apply: p.writer(path, nil)})
}

func (p *planner) policy(name, file, tenant string) {
	var text strings.Builder
	p.try("fill in the policy "+name, func() error {
		return policies.ExecuteTemplate(&text, file, object{
			"KV": p.kvMount, "JWT": p.jwtMount, "Tenant": tenant, "IntermediateTTL": intermediateTTL,
			"APILink": p.linkIssuer(LinkAPI), "NodeLink": p.linkIssuer(LinkNode), "PKI": p.pkiMount,
			"StoreKeys": p.storeKeys().data(),
		})
	})
	var have string // empty if there is no such policy
	p.try("read the Vault policy "+name, func() (err error) {
		have, err = p.client.Sys().GetPolicyWithContext(p.ctx, name)
		return err
	})
	p.add(plan.Step{
		Action: plan.Decide(have != "", strings.TrimSpace(have) == strings.TrimSpace(text.String())),
		Name:   "policy " + name, Text: text.String(),
		Apply: func(ctx context.Context) error { return p.client.Sys().PutPolicyWithContext(ctx, name, text.String()) },
	})
}
