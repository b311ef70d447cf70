package refill

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/pool"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/sorted"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

// primersAtOnce bounds the templates that one node fetches side by side.
const primersAtOnce = 2

// newNode is the leader's progress with a node that says that it is new.
type newNode struct {
	since time.Time
	// primers has, by pool, the slot that was sent there.
	primers map[cluster.JobID]cluster.JobID
	told    time.Time
}

func (n *newNode) done() bool { return n != nil && !n.told.IsZero() }

// prepareNodes puts one slot of every pool, a primer, on each new node that can run it, and then marks the node prepared.
// It takes a slot to fetch a template, since only an allocation has the identity to read a tenant's template.
func (rf *Refiller) prepareNodes(ctx context.Context, s *pool.Overview) error {
	hosts := rf.Nodes.Hosts.Cached()
	unready, newNodes := cluster.Unprepared(hosts), map[string]*newNode{}
	var errs []error
	for id, h := range sorted.Map(hosts) {
		if !h.Preparing || !h.Open() {
			continue
		}
		n := cmp.Or(rf.newNodes[id], &newNode{since: time.Now(), primers: map[cluster.JobID]cluster.JobID{}})
		if newNodes[id] = n; !s.Inventory.Answered[id] || time.Since(n.told) < time.Minute { // its fingerprint takes a while
			continue
		}
		if !n.done() && slices.Contains(unready, id) && time.Since(n.since) < spec.MaxCreateTime {
			if finished, err := rf.prime(ctx, s, id, n); !finished {
				errs = append(errs, err)
				continue
			}
		}
		errs = append(errs, rf.admit(ctx, id, n))
	}
	rf.newNodes = newNodes
	return errors.Join(errs...)
}

// prime sends a node its next primers, and reports whether none is left to wait for. A failed primer counts as done.
func (rf *Refiller) prime(ctx context.Context, s *pool.Overview, nodeID string, n *newNode) (finished bool, _ error) {
	waiting := 0
	for _, id := range n.primers {
		if sl := s.Slots[id]; sl != nil && sl.Stage < cluster.StageWarm {
			waiting++
		}
	}
	finished = true
	for id, p := range cluster.ByJob(s.Pools) {
		if _, sent := n.primers[id]; sent || p.Problem != "" {
			continue
		}
		if p.Unresolved || waiting >= primersAtOnce {
			finished = false
			continue
		}
		primer, err := rf.sendPrimer(ctx, p, nodeID)
		if err != nil {
			return false, err
		}
		if n.primers[id] = primer; primer != (cluster.JobID{}) {
			waiting++
		}
	}
	return finished && waiting == 0, nil
}

// sendPrimer returns no job if the pool cannot run on the node.
func (rf *Refiller) sendPrimer(ctx context.Context, p *pool.Pool, nodeID string) (cluster.JobID, error) {
	ctx, cancel := context.WithTimeout(ctx, nomadcall.Timeout)
	defer cancel()
	id, evalID, err := rf.Pools.MakeSlot(ctx, p.On(nodeID), pool.PrimerPrefix)
	if err != nil {
		return cluster.JobID{}, err
	}
	if placed, err := rf.Jobs.WhereIs(ctx, id, evalID); err != nil {
		return cluster.JobID{}, err
	} else if placed == "" {
		return cluster.JobID{}, rf.Pools.Withdraw(ctx, id)
	}
	return id, nil
}

func (rf *Refiller) admit(ctx context.Context, nodeID string, n *newNode) error {
	ctx, cancel := context.WithTimeout(ctx, cluster.AnswerTimeout)
	defer cancel()
	err := rf.Nodes.Call(ctx, nodeID, func(node nodeapi.Node) error { return node.MarkPrepared(ctx) })
	if err == nil {
		n.told = time.Now()
		rf.Log.Info("a new node takes requests", "node", nodeID, "pools", len(n.primers), "took", time.Since(n.since))
	}
	return err
}
