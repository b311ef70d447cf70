package claim

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/pool"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
)

// search is one create's search for a slot. Slots of a kind are interchangeable, so a search takes the first
// that it can get, whoever made it, and another create may take the slot that this search made.
type search struct {
	claimer *Claimer
	pool    *pool.Pool
	order   Order

	job       cluster.JobID  // the slot that it made; zero if there is none
	evalID    string         // the job's last evaluation
	occupants cluster.Allocs // the allocations that held room when that evaluation began
	since     time.Time
	clearings int
}

func (s *search) run(ctx context.Context) (Claimed, error) {
	capable, err := cluster.CapableNodes(s.claimer.Nodes.Hosts.Cached(), s.order.Platform)
	if err != nil {
		return Claimed{}, err
	}
	if claimed, err := s.claimPreferred(ctx, capable); claimed != nil {
		return *claimed, nil
	} else if err != nil && fault.CodeOf(err) != fault.StartFailed {
		return Claimed{}, err
	}
	nodes := s.likelyAmong(capable)
	claimed, err := s.claimAny(ctx, nodes, true)
	if claimed == nil && err == nil {
		claimed, err = s.claimOutgoing(ctx, capable)
	}
	if claimed != nil {
		return *claimed, nil
	}
	// A warm slot that turns out to be broken is no reason to fail.
	if code := fault.CodeOf(err); err != nil && (ctx.Err() != nil || (code != fault.StartFailed && code != fault.Internal)) {
		return Claimed{}, err
	} else if err != nil {
		s.claimer.Log.Warn("a warm slot could not be claimed", "pool", s.pool.PoolName, "error", err)
	}

	claimed, err = s.claimAny(ctx, s.withoutUnprepared(nodes), false)
	reason := s.coldReason()
	if claimed == nil && capable != nil {
		s.pool = s.pool.Pin(capable)
	}
	for claimed == nil && err == nil {
		claimed, err = s.step(ctx)
	}
	if claimed != nil || !s.leaveBooting(ctx) {
		s.leave(ctx, claimed)
	}
	if err != nil {
		return Claimed{}, err
	}
	if err := s.confirm(ctx, claimed); err != nil {
		s.claimer.giveBack(ctx, s.order, claimed.NodeID, claimed.ID)
		return Claimed{}, err
	}
	claimed.ColdReason = reason
	return *claimed, nil
}

// likelyAmong guesses from memory which nodes have a slot to give, the likeliest first. A nil capable allows every node.
func (s *search) likelyAmong(capable []string) []string {
	free, hosts := s.claimer.Pools.Vacancies(s.pool.Kind), s.claimer.Nodes.Hosts.Cached()
	maps.DeleteFunc(free, func(id string, _ int) bool { return !hosts[id].Up || hosts[id].Closed })
	// Ties are broken at random, or replicas that guess alike would all ask the same node first.
	nodes, lots := slices.Sorted(maps.Keys(free)), map[string]string{}
	for _, id := range nodes {
		lots[id] = rand.Text()
	}
	slices.SortFunc(nodes, func(a, b string) int { return cmp.Or(cmp.Compare(free[b], free[a]), cmp.Compare(lots[a], lots[b])) })
	return slices.DeleteFunc(nodes, func(id string) bool { return capable != nil && !slices.Contains(capable, id) })
}

// claimAny asks the nodes in turn. It returns nil and no error if none gave a slot.
func (s *search) claimAny(ctx context.Context, nodes []string, warmOnly bool) (*Claimed, error) {
	for _, nodeID := range nodes {
		claimed, err := s.claimAt(ctx, nodeID, warmOnly, 0)
		if claimed != nil || passOver(err) != nil {
			return claimed, err
		}
	}
	return nil, ctx.Err()
}

// claimAt asks one node. It returns nil and no error if that has no slot.
func (s *search) claimAt(ctx context.Context, nodeID string, warmOnly bool, patience time.Duration) (*Claimed, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	n, err := s.claimer.Nodes.Client(ctx, nodeID)
	if err != nil {
		return nil, err
	}
	from := s.order.From
	if s.order.Issue != nil {
		from = new(*from)
		if from.Generation, err = s.order.Issue(ctx, nodeID); err != nil {
			return nil, err
		}
	}
	lingering, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(lingerFor, cancel) })()
	if warmOnly && from == nil {
		// Nothing here has to be waited for, so a node that takes long is passed over.
		defer time.AfterFunc(2*nomadcall.Timeout, cancel).Stop()
	}

	claimed, err := n.Claim(lingering, nodeapi.Claim{
		Tenant: s.pool.Tenant, Pool: s.pool.PoolName, Revision: s.pool.Revision,
		Options: s.order.Options, Egress: s.order.Egress, Secrets: s.order.Grant.Rights.Secrets,
		From: from, WarmOnly: warmOnly, Patience: patience,
	})
	switch code := fault.CodeOf(err); {
	case ctx.Err() != nil:
		if err == nil {
			s.claimer.giveBack(ctx, s.order, nodeID, claimed.ID)
		}
		return nil, ctx.Err()
	case code == nodeapi.NoSlot || code == fault.SandboxNotFound: // the second: it was stopped under the claim
		return nil, nil
	case err != nil:
		return nil, err
	}
	if from != nil {
		s.claimer.NoteLoad(from.Snapshot, nodeID)
	}
	return &Claimed{Sandbox: claimed.Sandbox, NodeID: nodeID, Outbound: claimed.Outbound}, nil
}

// confirm checks the job of a slot that was claimed while it was new, and gives errPoolChanged after either of two races.
// In one, Withdraw sees no allocation, Nomad places the job, and Withdraw purges it, so Nomad will stop the claimed VM.
// In the other, an operator changes the pool between Choose and the dispatch, so the slot is not what its meta says.
func (s *search) confirm(ctx context.Context, claimed *Claimed) error {
	job, _, err := s.claimer.Nomad.Jobs().Info(claimed.JobID, nomadcall.Query(ctx, claimed.Tenant))
	switch {
	case nomadcall.Status(err) == http.StatusNotFound:
		return errPoolChanged
	case err != nil:
		return nomadcall.Failure(err, "read job "+claimed.JobID)
	case *job.Stop || (!s.pool.Custom && job.Dispatched && pool.RevisionOf(job) != s.pool.JobRevision()):
		return errPoolChanged
	}
	return nil
}

func (s *search) coldReason() string {
	switch p := s.pool; {
	case p.Custom:
		return fmt.Sprintf("no pool keeps template %q warm in this size", p.Shape.Template)
	case p.Warm == 0:
		return fmt.Sprintf("pool %q keeps no sandbox warm", p.PoolName)
	default:
		return fmt.Sprintf("pool %q had no warm sandbox left", p.PoolName)
	}
}

// withoutUnprepared drops the nodes on which a claim might wait for a template to be fetched.
func (s *search) withoutUnprepared(nodes []string) []string {
	unready := cluster.Unprepared(s.claimer.Nodes.Hosts.Cached())
	return slices.DeleteFunc(slices.Clone(nodes), func(id string) bool { return slices.Contains(unready, id) })
}

// claimOutgoing takes a warm slot of an earlier build, while the pool rolls and has no warm slot of the new one.
func (s *search) claimOutgoing(ctx context.Context, capable []string) (*Claimed, error) {
	if s.pool.Build == "" || s.order.Build != "" {
		return nil, nil
	}
	tried := map[pool.Kind]bool{}
	for _, job := range cluster.ByJob(s.claimer.Pools.Current.Cached().Slots) {
		if k := pool.KindOf(job); s.pool.Outgoing(k) && !tried[k] {
			tried[k] = true
			earlier := &search{claimer: s.claimer, pool: &pool.Pool{Kind: k}, order: s.order}
			if claimed, err := earlier.claimAny(ctx, earlier.likelyAmong(capable), true); claimed != nil || err != nil {
				return claimed, err
			}
		}
	}
	if len(tried) == 0 {
		return nil, nil
	}
	// The last old slot may have gone just now, because a new one turned warm.
	return s.claimAny(ctx, s.likelyAmong(capable), true)
}
