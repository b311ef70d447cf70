package sandboxes

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/yurt-sandbox/yurt/internal/auditlog"
	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/claim"
	"github.com/yurt-sandbox/yurt/internal/control/snapshots"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

// ForkRequest asks for copies of a sandbox. They inherit its environment, policy and ingress.
type ForkRequest struct {
	// Source is the id of a running or paused sandbox, or the id or name of a snapshot.
	Source  string
	Count   int           // 1 by default
	Timeout time.Duration // DefaultTimeout by default
	// Metadata is laid over the source's.
	Metadata map[string]string
	// Lifecycle changes the source's.
	Lifecycle spec.LifecycleRequest
}

type Forked struct {
	// Snapshot is the one that all children started from.
	Snapshot snapshots.Snapshot
	// Children has Count entries, those that started first.
	Children []Child
}

// Child is a new sandbox, or the reason why there is none.
type Child struct {
	Created
	Err error
}

// Fork starts copies of one instant, side by side. Each succeeds or fails alone, so when only some fit,
// those run and the others carry their errors. The error is nil unless nothing could be tried, or a limit allows none.
//
// A child keeps a header rule only if its parent still has it, and the caller's key made it: the rule
// may refer to secrets that are that key's alone. It then keeps it whatever becomes of the parent.
func (s *Service) Fork(ctx context.Context, c auth.Caller, r ForkRequest) (Forked, error) {
	r.Count, r.Timeout = cmp.Or(r.Count, 1), cmp.Or(r.Timeout, spec.DefaultTimeout)
	auditlog.NoteTarget(ctx, r.Source)
	if err := cmp.Or(
		spec.CheckSize("the number of forks", r.Count, 1, spec.MaxForks), spec.CheckTimeout(r.Timeout),
		checkMetadata(r.Metadata), spec.Lifecycle{}.With(r.Lifecycle).Validate(),
	); err != nil {
		return Forked{}, err
	}
	if _, err := s.TokenKeys.Of(ctx, c.Tenant); err != nil {
		return Forked{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, spec.MaxCreateTime)
	defer cancel()
	from, err := s.Snapshots.Point(ctx, c, r.Source, snapshot.Fork)
	if err != nil {
		return Forked{}, err
	}
	parent, err := s.parentOf(ctx, c, from.Sandbox)
	if err != nil {
		return Forked{}, err
	}
	r.Metadata = overlay(parent.Metadata, r.Metadata)
	if err := checkMetadata(r.Metadata); err != nil {
		return Forked{}, err
	}

	children := make([]Child, r.Count)
	var starts sync.WaitGroup
	for i := range children {
		starts.Go(func() { children[i].Created, children[i].Err = s.forkOne(ctx, c, r, from.Info, parent) })
	}
	starts.Wait()
	failed := slices.DeleteFunc(slices.Clone(children), func(child Child) bool { return child.Err == nil })
	children = slices.DeleteFunc(children, func(child Child) bool { return child.Err != nil })
	if ctx.Err() != nil { // The caller will never learn their ids.
		for _, child := range children {
			s.Nodes.Discard(ctx, child.NodeID, child.ID)
		}
		return Forked{}, fault.Wrap(ctx.Err(), fault.Unavailable, "the forks were not ready in time")
	}
	if len(children) == 0 && fault.CodeOf(failed[0].Err) == fault.LimitExceeded {
		return Forked{}, failed[0].Err
	}
	return Forked{Snapshot: from, Children: slices.Concat(children, failed)}, nil
}

// parentOf returns what forks inherit from a sandbox's record. With no record, their ports are private.
func (s *Service) parentOf(ctx context.Context, c auth.Caller, id string) (lifecycle.Record, error) {
	r, err := s.Records.Reload(ctx, c.Tenant, id)
	if fault.CodeOf(err) == fault.SandboxNotFound {
		return lifecycle.Record{Ingress: spec.Ingress{Private: true}}, nil
	}
	return r, err
}

func overlay(below, above map[string]string) map[string]string {
	if len(below) == 0 {
		return above
	}
	all := maps.Clone(below)
	maps.Copy(all, above)
	return all
}

func (s *Service) forkOne(ctx context.Context, c auth.Caller, r ForkRequest, from snapshot.Info, parent lifecycle.Record) (Created, error) {
	grant := s.Quotas.NewGrant(c)
	defer grant.Release()
	order := claim.OrderFrom(c.Tenant, from)
	order.Timeout, order.Lifecycle, order.Grant = r.Timeout, r.Lifecycle, grant
	claimed, err := s.Claimer.Claim(ctx, order)
	if err != nil {
		return Created{}, err
	}
	record := tracker.NewRecord(claimed.Sandbox, claimed.NodeID)
	record.KeyID, record.Metadata, record.Ingress = c.KeyID, r.Metadata, parent.Ingress
	record.Timeout, record.Origin, record.Egress = r.Timeout, from.ID, EgressRecord(claimed.Egress, "", c.KeyID)
	record.ColdReason = claimed.ColdReason
	if record.Egress.Digest == parent.Egress.Digest {
		record.Egress.Note = parent.Egress.Note
	}
	var dropped []string
	if err = s.Tracker.Insert(ctx, record); err == nil {
		dropped, err = s.dropHeaders(ctx, c, from.Sandbox, &record, &claimed.Sandbox)
	}
	if err != nil {
		s.Nodes.Discard(ctx, record.NodeID, record.ID)
		return Created{}, err
	}
	auditlog.NoteCreated(ctx, record.ID)
	auth.NoteSecrets(ctx, claimed.Egress.Credentials)
	s.Log.Info("forked a sandbox", "sandbox", record.ID, "tenant", c.Tenant, "key", c.KeyID,
		"from", from.ID, "job", record.JobID, "cold", claimed.ColdReason)
	return Created{Sandbox: describe(record, &claimed.Sandbox), ColdReason: claimed.ColdReason, DroppedHeaders: dropped}, nil
}

// dropHeaders takes from a new fork the header rules that it may not keep, and returns their hosts.
//
// The parent may end or change its policy meanwhile, which deletes the header sets that no record names. So the fork's record
// is stored before the parent's is read here. If the parent still names a set, any later deletion sees that the fork names it
// too. If not, the set may be gone, and the rule is dropped.
func (s *Service) dropHeaders(ctx context.Context, c auth.Caller, parentID string, r *lifecycle.Record, live *nodeapi.Sandbox) (hosts []string, _ error) {
	if len(live.Egress.Headers) == 0 {
		return nil, nil
	}
	parent, err := s.parentOf(ctx, c, parentID)
	if err != nil {
		return nil, err
	}
	request := policy.Request(live.Egress)
	request.Allow, request.Headers = append([]string{}, request.Allow...), nil // a nil list would ask for the pool's
	for _, rule := range live.Egress.Headers {
		if parent.Egress.KeyID == c.KeyID && slices.Contains(parent.Egress.HeaderSets, rule.Secret) {
			request.Headers = append(request.Headers, rule)
		} else {
			hosts = append(hosts, rule.Host)
		}
	}
	if len(hosts) == 0 {
		return nil, nil
	}
	if _, *live, err = tracker.Call(ctx, s.Tracker, *r, func(n nodeapi.Node) (nodeapi.Sandbox, error) {
		return n.SetEgress(ctx, nodeapi.EgressChange{ID: r.ID, Egress: request, Secrets: c.Secrets})
	}); err != nil {
		return nil, err
	}
	r.Egress = EgressRecord(live.Egress, "", c.KeyID)
	return hosts, s.Records.Update(ctx, c.Tenant, r.ID, func(stored *lifecycle.Record) { stored.Egress = r.Egress })
}
