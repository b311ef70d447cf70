package service

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/yurt-sandbox/yurt/internal/catalog"
	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/node"
)

// finishWithin bounds the steps that go on after the caller has left, since stopping halfway is worse.
const finishWithin = 30 * time.Second

// SetEgress replaces the sandbox's network policy. Connections that the new one does not allow are cut.
func (s *Service) SetEgress(ctx context.Context, c Caller, id string, e Egress) (Sandbox, error) {
	if err := e.check(); err != nil {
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
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), finishWithin)
	defer cancel()
	r, live, err := ask(ctx, s, c, id, func(n node.Node) (node.Sandbox, error) {
		return n.SetEgress(ctx, node.EgressChange{ID: id, Egress: request})
	})
	if err != nil {
		// A node that did not answer may use the sets all the same. If not, the keeper sweeps them up.
		if fault.CodeOf(err) != fault.Unavailable {
			s.deleteHeaders(ctx, c.Tenant, request.Headers)
		}
		return Sandbox{}, err
	}
	s.deleteHeaders(ctx, c.Tenant, before.Egress.Headers)

	r.Egress = egressRecord(live.Egress, e.Note)
	if r.Pool != "" {
		err = s.catalog.Update(ctx, c.Tenant, id, func(stored *catalog.Record) { stored.Egress = r.Egress })
	}
	return describe(r, &live), err
}

// EgressLog returns the gateway's decisions. A node keeps them for a day after the sandbox has ended.
func (s *Service) EgressLog(ctx context.Context, c Caller, id string) ([]audit.Decision, error) {
	query := node.LogQuery{Tenant: c.Tenant, ID: id}
	_, decisions, err := ask(ctx, s, c, id, func(n node.Node) ([]audit.Decision, error) { return n.EgressLog(ctx, query) })
	if fault.CodeOf(err) != fault.SandboxNotFound || !catalog.ValidID(id) {
		return decisions, err
	}

	// With the record went the name of its node.
	var mu sync.Mutex
	listErr := s.catalog.EachNode(ctx, func(ctx context.Context, _ string, n node.Node) {
		found, failure := n.EgressLog(ctx, query)
		mu.Lock()
		defer mu.Unlock()
		if err != nil && fault.CodeOf(failure) != fault.SandboxNotFound {
			decisions, err = found, failure
		}
	})
	if listErr != nil {
		return nil, listErr
	}
	return decisions, err
}

// Explain says what the gateway would do with a request.
func (s *Service) Explain(ctx context.Context, c Caller, id, method, url string) (audit.Decision, error) {
	_, decision, err := ask(ctx, s, c, id, func(n node.Node) (audit.Decision, error) {
		return n.Explain(ctx, node.Explain{ID: id, Method: method, URL: url})
	})
	return decision, err
}

// storeHeaders puts the values of header rules into Vault, and returns a request that only names them.
func (s *Service) storeHeaders(ctx context.Context, c Caller, e Egress) (policy.Request, error) {
	request := e.Request
	// An empty set is stored too: for an exact name it overrides a wildcard's.
	for _, host := range slices.Sorted(maps.Keys(e.HeaderSets)) {
		id, err := s.vault.PutHeaderSet(ctx, c.owner(), host, e.HeaderSets[host])
		if err != nil {
			s.deleteHeaders(ctx, c.Tenant, request.Headers)
			return policy.Request{}, err
		}
		request.Headers = append(request.Headers, policy.HeaderRule{Host: host, Secret: id})
	}
	return request, nil
}

// deleteHeaders deletes the sets of rules that are not in force. The keeper sweeps up any that it misses.
func (s *Service) deleteHeaders(ctx context.Context, tenant string, rules []policy.HeaderRule) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), finishWithin)
	defer cancel()
	for _, rule := range rules {
		if err := s.vault.DeleteHeaderSet(ctx, tenant, rule.Secret); err != nil {
			s.log.Warn("a header set could not be deleted yet", "tenant", tenant, "set", rule.Secret, "error", err)
		}
	}
}

func egressRecord(p policy.Policy, note string) catalog.EgressRecord {
	r := catalog.EgressRecord{Digest: digestOf(p), Note: note}
	for _, rule := range p.Headers {
		r.HeaderSets = append(r.HeaderSets, rule.Secret)
	}
	return r
}

func digestOf(p policy.Policy) string {
	text, _ := json.Marshal(p) // a policy is strings and a flag, which always encode
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:16])
}
