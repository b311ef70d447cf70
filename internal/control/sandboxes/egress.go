package sandboxes

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/hexid"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

// SetEgress replaces or amends the sandbox's network policy. Connections that the new one does not allow are cut.
func (s *Service) SetEgress(ctx context.Context, c auth.Caller, id string, e Egress) (Sandbox, error) {
	if err := cmp.Or(e.check(), c.CheckSecrets(ctx, e.Request)); err != nil {
		return Sandbox{}, err
	}
	before, err := s.Get(ctx, c, id)
	if err != nil {
		return Sandbox{}, err
	}
	request, err := s.storeHeaders(ctx, c, e)
	if err != nil {
		return Sandbox{}, err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), spec.FinishTimeout)
	defer cancel()
	r, live, err := s.applyEgress(ctx, c, before, request, e.Amend)
	if err != nil {
		return Sandbox{}, err
	}
	maker := c.KeyID
	if e.Amend { // the header sets stay, and are still another key's if they were
		maker = r.Egress.KeyID
	}
	r.Egress = EgressRecord(live.Egress, e.Note, maker)
	if r.Pool != "" {
		err = s.Records.Update(ctx, c.Tenant, id, func(stored *lifecycle.Record) { stored.Egress = r.Egress })
	}
	// Forks may share the old sets. The leader sweeps up any that are missed here.
	if unused, err := s.Records.UnusedHeaderSets(ctx, c.Tenant, setsOf(before.Egress.Headers)); err == nil {
		s.deleteHeaders(ctx, c.Tenant, unused)
	}
	return describe(r, &live), err
}

// applyEgress sends the node a policy with newly stored header sets. It adds the sets to the record first: if the sandbox
// pauses, only the record keeps the leader from deleting them.
func (s *Service) applyEgress(ctx context.Context, c auth.Caller, sandbox Sandbox, request policy.Request, amend bool) (r lifecycle.Record, live nodeapi.Sandbox, err error) {
	sets := setsOf(request.Headers)
	changeSets := func(change func([]string) []string) error {
		if len(sets) == 0 || sandbox.Pool == "" {
			return nil
		}
		return s.Records.Update(ctx, c.Tenant, sandbox.ID, func(r *lifecycle.Record) {
			r.Egress.HeaderSets = change(slices.Clone(r.Egress.HeaderSets))
		})
	}
	if err = changeSets(func(ids []string) []string { return append(ids, sets...) }); err == nil {
		r, live, err = tracker.CallAs(ctx, s.Tracker, c, sandbox.ID, func(n nodeapi.Node) (nodeapi.Sandbox, error) {
			return n.SetEgress(ctx, nodeapi.EgressChange{ID: sandbox.ID, Egress: request, Amend: amend, Secrets: c.Secrets})
		})
	}
	// A node that did not answer may use the sets all the same.
	if err != nil && fault.CodeOf(err) != fault.Unavailable {
		s.deleteHeaders(ctx, c.Tenant, sets)
		_ = changeSets(func(ids []string) []string { // naming a set that is gone does no harm
			return slices.DeleteFunc(ids, func(id string) bool { return slices.Contains(sets, id) })
		})
	}
	return r, live, err
}

func (s *Service) Explain(ctx context.Context, c auth.Caller, id, method, url string) (audit.Decision, error) {
	_, decision, err := tracker.CallAs(ctx, s.Tracker, c, id, func(n nodeapi.Node) (audit.Decision, error) {
		return n.Explain(ctx, nodeapi.Explain{ID: id, Method: method, URL: url})
	})
	return decision, err
}

// storeHeaders puts the values of header rules into Vault, and returns a request that only names them.
func (s *Service) storeHeaders(ctx context.Context, c auth.Caller, e Egress) (policy.Request, error) {
	request := e.Request
	// An empty set is stored too: for an exact name it overrides a wildcard's.
	for _, host := range slices.Sorted(maps.Keys(e.HeaderSets)) {
		id, err := s.Vault.PutHeaderSet(ctx, c.Owner(), host, e.HeaderSets[host])
		if err != nil {
			s.deleteHeaders(ctx, c.Tenant, setsOf(request.Headers))
			return policy.Request{}, err
		}
		request.Headers = append(request.Headers, policy.HeaderRule{Host: host, Secret: id})
	}
	return request, nil
}

// deleteHeaders deletes the sets of rules that are not in force. The leader sweeps up any that it misses.
func (s *Service) deleteHeaders(ctx context.Context, tenant string, sets []string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), spec.FinishTimeout)
	defer cancel()
	for _, set := range sets {
		if err := s.Vault.DeleteHeaderSet(ctx, tenant, set); err != nil {
			s.Log.Warn("a header set could not be deleted yet", "tenant", tenant, "set", set, "error", err)
		}
	}
}

func setsOf(rules []policy.HeaderRule) (ids []string) {
	for _, rule := range rules {
		ids = append(ids, rule.Secret)
	}
	return ids
}

// EgressRecord returns what a record keeps of a policy. Of one over spec.MaxPolicyBytes it keeps the digest, not the rules.
func EgressRecord(p policy.Policy, note, keyID string) lifecycle.EgressRecord {
	r := lifecycle.EgressRecord{Digest: digestOf(p), Note: note, HeaderSets: setsOf(p.Headers), KeyID: keyID}
	if storedSize(p) <= spec.MaxPolicyBytes {
		r.Policy = &p
	}
	return r
}

func digestOf(p policy.Policy) string {
	text, _ := json.Marshal(p) // a policy is strings and a flag, which always encode
	return hexid.Digest(string(text))[:32]
}

// Egress is the network policy that a caller asks for. It can only narrow the pool's.
type Egress struct {
	// Request must have no header rules of its own: they are made from HeaderSets.
	policy.Request
	// HeaderSets maps a host to the headers that its HTTPS requests get. The values are kept in Vault.
	HeaderSets map[string]map[string]string
	// Note is kept in clear with the policy, so that an adapter can show it as it was asked for.
	Note string
	// Amend makes a change build on the policy in force, as policy.Amend does.
	// It is left out when false, so that a request's fingerprint stays the one that the first release stored.
	Amend bool `json:",omitempty"`
}
