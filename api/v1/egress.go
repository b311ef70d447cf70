package v1

import (
	"cmp"
	"maps"
	"net/http"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/control/sandboxes"
	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/egress/learn"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
)

func (s *server) GetEgress(w http.ResponseWriter, r *http.Request, id model.ID) {
	sandbox, err := s.plane.Sandboxes.Get(r.Context(), caller(r), id)
	if sandbox.EgressUnknown {
		err = fault.New(fault.SandboxPaused, "sandbox %s is paused, and its policy is too long to be shown until it is resumed", id)
	}
	reply(w, r, egressOf(sandbox.Egress), err)
}

func (s *server) SetEgress(w http.ResponseWriter, r *http.Request, id model.ID) {
	var request *model.Egress
	if !readJSON(w, r, &request) {
		return
	}
	if request == nil { // a body that was lost on the way must not open the network
		fail(w, r, fault.New(fault.Invalid, "the body must be a policy; {} is the pool's"))
		return
	}
	change := egressRequest(*request)
	change.Amend = change.Amends()
	sandbox, err := s.plane.Sandboxes.SetEgress(r.Context(), caller(r), id, change)
	reply(w, r, egressOf(sandbox.Egress), err)
}

func (s *server) GetEgressLog(w http.ResponseWriter, r *http.Request, id model.ID) {
	decisions, err := s.plane.Sandboxes.EgressLog(r.Context(), caller(r), id)
	reply(w, r, model.DecisionList{Decisions: convert(decisions, decisionOf), Incomplete: audit.Incomplete(decisions)}, err)
}

func (s *server) ExplainEgress(w http.ResponseWriter, r *http.Request, id model.ID, params model.ExplainEgressParams) {
	decision, err := s.plane.Sandboxes.Explain(r.Context(), caller(r), id, cmp.Or(params.Method, http.MethodGet), params.URL)
	reply(w, r, decisionOf(decision), err)
}

func (s *server) LearnEgress(w http.ResponseWriter, r *http.Request, id model.ID) {
	decisions, err := s.plane.Sandboxes.EgressLog(r.Context(), caller(r), id)
	reply(w, r, learnedEgress(decisions), err)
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
	return model.Outbound{Count: o.Count, Hosts: hosts, Latest: convert(o.Latest, decisionOf), Open: o.Open, Incomplete: o.Incomplete()}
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
