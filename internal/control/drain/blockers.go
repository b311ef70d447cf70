package drain

import (
	"context"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/sorted"
)

// BlockersPrefix and a node's id are the path of its Blocker.
const BlockersPrefix = "yurt/drains/"

// Blocker says why sandboxes do not get off a node. The leader stores one for each such node, for `yurt node`.
type Blocker struct {
	// Sandboxes counts those that cannot move. Code and Problem are the fault of the first, by id.
	Sandboxes int        `json:"sandboxes"`
	Code      fault.Code `json:"code"`
	Problem   string     `json:"problem"`
}

func (m *Mover) blockers() map[string]Blocker {
	m.mu.Lock()
	defer m.mu.Unlock()
	blockers := map[string]Blocker{}
	for _, e := range sorted.Map(m.moves) {
		if e.problem != nil {
			b := blockers[e.nodeID]
			if b.Sandboxes++; b.Sandboxes == 1 {
				public := fault.Public(e.problem)
				b.Code, b.Problem = public.Code, public.Message
			}
			blockers[e.nodeID] = b
		}
	}
	return blockers
}

// publishBlockers makes the Variables in the leader's namespace agree with m.blockers.
func (m *Mover) publishBlockers(ctx context.Context) (err error) {
	if m.Namespace == "" {
		return nil
	}
	if m.published == nil {
		if m.published, err = readBlockers(ctx, m.Nomad, m.Namespace); err != nil {
			return err
		}
	}
	blockers := m.blockers()
	for nodeID := range sorted.Map(m.published) {
		if _, blocked := blockers[nodeID]; blocked {
			continue
		}
		if _, err := m.Nomad.Variables().Delete(BlockersPrefix+nodeID, nomadcall.Write(ctx, m.Namespace)); err != nil {
			return nomadcall.Failure(err, "delete "+BlockersPrefix+nodeID)
		}
		delete(m.published, nodeID)
	}
	for nodeID, b := range sorted.Map(blockers) {
		if m.published[nodeID] == b {
			continue
		}
		at := nomadvar.Path{Namespace: m.Namespace, Name: BlockersPrefix + nodeID}
		index, err := nomadvar.Load(ctx, m.Nomad, at, new(Blocker))
		if err == nil {
			_, err = nomadvar.Save(ctx, m.Nomad, at, index, b)
		}
		if err != nil {
			return err
		}
		m.published[nodeID] = b
	}
	return nil
}

// readBlockers returns the blockers stored in a namespace, or in all namespaces, by node id.
func readBlockers(ctx context.Context, client *nomad.Client, namespace string) (map[string]Blocker, error) {
	variables, _, err := client.Variables().PrefixList(BlockersPrefix, nomadcall.Query(ctx, namespace))
	if err != nil {
		return nil, nomadcall.Failure(err, "list "+BlockersPrefix)
	}
	blockers := map[string]Blocker{}
	for _, v := range variables {
		var b Blocker
		index, err := nomadvar.Load(ctx, client, nomadvar.Path{Namespace: v.Namespace, Name: v.Path}, &b)
		if err != nil && !nomadvar.Unreadable(err) {
			return nil, err
		} else if err == nil && index != 0 {
			blockers[strings.TrimPrefix(v.Path, BlockersPrefix)] = b
		}
	}
	return blockers, nil
}
