package v1

import (
	"cmp"
	"maps"
	"net/http"

	"github.com/yurt-sandbox/yurt/api/internal/rest"
	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/control/sandboxes"
	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/egress/learn"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
)

type egressAPI struct{ sandboxes *sandboxes.Service }

func (a egressAPI) get(c call) error {
	sandbox, err := a.sandboxes.Get(c.Context(), c.caller, c.id())
	if sandbox.EgressUnknown {
		err = fault.New(fault.SandboxPaused, "sandbox %s is paused, and its policy is too long to be shown until it is resumed", c.id())
	}
	return c.reply(egressOf(sandbox.Egress), err)
}

func (a egressAPI) set(c call, request *model.Egress) error {
	if request == nil { // a body that was lost on the way must not open the network
		return fault.New(fault.Invalid, "the body must be a policy; {} is the pool's")
	}
	change := egressRequest(*request)
	change.Amend = change.Amends()
	sandbox, err := a.sandboxes.SetEgress(c.Context(), c.caller, c.id(), change)
	return c.reply(egressOf(sandbox.Egress), err)
}

func (a egressAPI) log(c call) error {
	decisions, err := a.sandboxes.EgressLog(c.Context(), c.caller, c.id())
	return c.reply(model.DecisionList{Decisions: rest.Map(decisions, decisionOf), Incomplete: audit.Incomplete(decisions)}, err)
}

func (a egressAPI) explain(c call, params model.ExplainEgressParams) error {
	decision, err := a.sandboxes.Explain(c.Context(), c.caller, c.id(), cmp.Or(params.Method, http.MethodGet), params.URL)
	return c.reply(decisionOf(decision), err)
}

func (a egressAPI) learn(c call) error {
	decisions, err := a.sandboxes.EgressLog(c.Context(), c.caller, c.id())
	return c.reply(learnedEgress(decisions), err)
}

func learnedEgress(decisions []audit.Decision) model.LearnedEgress {
	learned, leftOut := learn.Policy(decisions)
	return model.LearnedEgress{Egress: egressOf(learned), HCL: learn.HCL(learned), LeftOut: leftOut, Incomplete: audit.Incomplete(decisions)}
}

func egressRequest(e model.Egress) sandboxes.Egress {
	request := policy.Request{Allow: e.Allow, Deny: e.Deny, Inspect: e.Inspect}
	for _, c := range e.Credentials {
		request.Credentials = append(request.Credentials, policy.Credential{Host: c.Host, Secret: c.Secret, Env: c.Env})
	}
	return sandboxes.Egress{Request: request}
}

// egressOf always gives an allow list, so that the result means the same when it is sent back.
func egressOf(p policy.Policy) model.Egress {
	egress := model.Egress{Allow: orEmpty(p.Allow), Deny: p.Deny, Inspect: p.Inspect}
	for _, c := range p.Credentials {
		egress.Credentials = append(egress.Credentials, model.Credential{Host: c.Host, Secret: c.Secret, Env: c.Env})
	}
	return egress
}

func outboundOf(o audit.Outbound) model.Outbound {
	hosts := map[string]int{}
	maps.Copy(hosts, o.Hosts)
	return model.Outbound{Count: o.Count, Hosts: hosts, Latest: rest.Map(o.Latest, decisionOf), Open: o.Open, Incomplete: o.Incomplete()}
}

func decisionOf(d audit.Decision) model.Decision {
	return model.Decision{
		Time:     d.Time.UTC(),
		Verdict:  string(d.Verdict),
		Protocol: string(d.Protocol),
		Host:     d.Host,
		Port:     d.Port,
		Address:  d.Address,
		Method:   d.Method,
		Path:     d.Path,
		Rule:     d.Rule,
		Reason:   d.Reason,
		Secrets:  d.Secrets,
		Omitted:  d.Omitted,
	}
}
