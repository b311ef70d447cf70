package install

import (
	"context"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclwrite"
	nomad "github.com/hashicorp/nomad/api"
	"github.com/zclconf/go-cty/cty"

	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/plan"
	"github.com/yurt-sandbox/yurt/internal/version"
	"github.com/yurt-sandbox/yurt/jobs"
	"github.com/yurt-sandbox/yurt/vault"
)

type Job struct {
	Name   string
	source string
	values map[string]cty.Value
}

// HCL is the job's file, with the installation's settings as the defaults of its variables.
func (j Job) HCL() string {
	file, _ := hclwrite.ParseConfig([]byte(j.source), j.Name, hcl.InitialPos)
	for name, value := range j.values {
		file.Body().FirstMatchingBlock("variable", []string{name}).Body().SetAttributeValue("default", value)
	}
	return string(file.Bytes())
}

// Jobs returns the jobs that `yurt install` runs, which are all but those that the settings leave to the operator.
func (c Cluster) Jobs(s Settings) (own []Job) {
	if s.NodeJob {
		own = append(own, c.NodeJob())
	}
	if s.Replicas > 0 {
		own = append(own, c.APIJob(s))
	}
	return own
}

// NodeJob returns the system job that gives the nodes their identity.
func (c Cluster) NodeJob() Job {
	return Job{vault.NodeJob, jobs.Node, map[string]cty.Value{"namespace": cty.StringVal(c.system())}}
}

func (c Cluster) APIJob(s Settings) Job {
	var args []cty.Value
	for _, arg := range append([]string{
		"--store=" + s.Store, "--vault-jwt-mount=" + s.JWTMount, "--vault-kv-mount=" + s.KVMount, "--vault-pki-mount=" + s.PKIMount,
	}, s.APIArgs...) {
		args = append(args, cty.StringVal(arg))
	}
	values := map[string]cty.Value{
		"namespace":       cty.StringVal(c.system()),
		"version":         cty.StringVal(version.String()),
		"node_pool":       cty.StringVal(s.APINodePool),
		"driver":          cty.StringVal(s.APIDriver),
		"binary":          cty.StringVal(s.APIBinary),
		"port":            cty.NumberIntVal(int64(s.APIPort)),
		"tls":             cty.BoolVal(s.APITLS),
		"args":            cty.ListVal(args),
		"vault_address":   cty.StringVal(s.VaultAddress),
		"vault_ca":        cty.StringVal(s.VaultCA),
		"vault_namespace": cty.StringVal(s.VaultNamespace),
	}
	if s.Replicas > 0 {
		values["replicas"] = cty.NumberIntVal(int64(s.Replicas))
	}
	return Job{vault.APIJob, jobs.API, values}
}

func (p *planner) job(own Job) {
	text := own.HCL()
	var want *nomad.Job
	p.try("parse the job "+own.Name, func() (err error) {
		want, err = p.Nomad.Jobs().ParseHCLOpts(&nomad.JobsParseRequest{JobHCL: text, Canonicalize: true})
		return err
	})
	have, same := read(p, "job", p.system(), own.Name, p.Nomad.Jobs().Info), false
	if have != nil {
		p.try("compare the job "+own.Name, func() error {
			reply, _, err := p.Nomad.Jobs().Plan(want, true, nomadcall.Write(p.ctx, p.system()))
			same = err == nil && reply.Diff.Type == "None"
			return err
		})
	}
	p.add(plan.Step{Action: plan.Decide(have != nil, same), Name: "job " + own.Name, Text: text, Apply: func(ctx context.Context) error {
		options := &nomad.RegisterOptions{Submission: &nomad.JobSubmission{Source: text, Format: "hcl2"}}
		_, _, err := p.Nomad.Jobs().RegisterOpts(want, options, nomadcall.Write(ctx, p.system()))
		return err
	}})
}
