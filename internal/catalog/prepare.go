package catalog

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"
)

const (
	preparingAttribute = "driver.yurt.preparing"
	// primerPrefix marks a slot that is made so that a new node fetches and boots its template.
	primerPrefix = "prepare"
	// primersAtOnce bounds the templates that one node fetches side by side.
	primersAtOnce = 2
)

func (s *slot) primer() bool { return strings.HasPrefix(s.id.name, s.pool+"/"+primerPrefix+"-") }

// unprepared returns the new nodes that requests are kept from. It gives none while there is no other to take them.
func unprepared(hosts map[string]host) (nodes []string) {
	others := false
	for id, h := range hosts {
		if h.open() && h.preparing {
			nodes = append(nodes, id)
		}
		others = others || (h.open() && !h.preparing)
	}
	if !others {
		return nil
	}
	return nodes
}

// withoutUnprepared drops the nodes on which a claim might wait for a template to be fetched.
func (h *hunt) withoutUnprepared(nodes []string) []string {
	unready := unprepared(h.hosts.cached())
	return slices.DeleteFunc(slices.Clone(nodes), func(id string) bool { return slices.Contains(unready, id) })
}

// newcomer is the keeper's progress with a node that says that it is new.
type newcomer struct {
	since time.Time
	// primers has, by pool, the slot that was sent there.
	primers map[jobID]jobID
	told    time.Time
}

func (n *newcomer) done() bool { return n != nil && !n.told.IsZero() }

// prepareNodes has each new node make one slot of every pool that it can run, and then tells it that it is prepared.
// A slot is the way to do that, since only an allocation has the identity to read a tenant's template.
func (k *keeper) prepareNodes(ctx context.Context, s *survey) error {
	hosts := k.hosts.cached()
	unready, newcomers := unprepared(hosts), map[string]*newcomer{}
	var errs []error
	for id, h := range hosts {
		if !h.preparing || !h.open() {
			continue
		}
		n := cmp.Or(k.newcomers[id], &newcomer{since: time.Now(), primers: map[jobID]jobID{}})
		if newcomers[id] = n; !s.roster.answered[id] || time.Since(n.told) < time.Minute { // its fingerprint takes a while
			continue
		}
		if !n.done() && slices.Contains(unready, id) && time.Since(n.since) < MaxCreateTime {
			if finished, err := k.prime(ctx, s, id, n); !finished {
				errs = append(errs, err)
				continue
			}
		}
		errs = append(errs, k.admit(ctx, id, n))
	}
	k.newcomers = newcomers
	return errors.Join(errs...)
}

// prime sends a node its next primers, and reports whether none is left to wait for. One that fails holds up nothing.
func (k *keeper) prime(ctx context.Context, s *survey, nodeID string, n *newcomer) (finished bool, _ error) {
	waiting := 0
	for _, id := range n.primers {
		if sl := s.slots[id]; sl != nil && sl.stage < stageWarm {
			waiting++
		}
	}
	finished = true
	for _, id := range slices.SortedFunc(maps.Keys(s.pools), compareJobs) {
		p := s.pools[id]
		if _, sent := n.primers[id]; sent || p.problem != "" {
			continue
		}
		if p.unresolved || waiting >= primersAtOnce {
			finished = false
			continue
		}
		primer, err := k.sendPrimer(ctx, p, nodeID)
		if err != nil {
			return false, err
		}
		if n.primers[id] = primer; primer != (jobID{}) {
			waiting++
		}
	}
	return finished && waiting == 0, nil
}

// sendPrimer returns no job if the pool cannot run on the node.
func (k *keeper) sendPrimer(ctx context.Context, p *pool, nodeID string) (jobID, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	id, evalID, err := k.makeSlot(ctx, p.on(nodeID), primerPrefix)
	if err != nil {
		return jobID{}, err
	}
	if placed, err := k.whereIs(ctx, id, evalID); err != nil {
		return jobID{}, err
	} else if placed == "" {
		return jobID{}, k.withdraw(ctx, id)
	}
	return id, nil
}

func (k *keeper) admit(ctx context.Context, nodeID string, n *newcomer) error {
	ctx, cancel := context.WithTimeout(ctx, answerWithin)
	defer cancel()
	client, err := k.Node(ctx, nodeID)
	if err == nil {
		err = client.MarkPrepared(ctx)
	}
	if err == nil {
		n.told = time.Now()
		k.log.Info("a new node takes requests", "node", nodeID, "pools", len(n.primers), "took", time.Since(n.since))
	}
	return err
}

func compareJobs(a, b jobID) int {
	return cmp.Or(cmp.Compare(a.tenant, b.tenant), cmp.Compare(a.name, b.name))
}
