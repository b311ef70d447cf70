package drain

import (
	"context"
	"maps"
	"slices"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/control/sorted"
	"github.com/yurt-sandbox/yurt/internal/fault"
)

// HoldupsPrefix and a node's id are the path of its Holdup.
const HoldupsPrefix = "yurt/drains/"

// Holdup says why sandboxes do not get off a node. The leader stores one for each such node, for `yurt node`.
type Holdup struct {
	// Sandboxes counts those that cannot move. Code and Problem are the fault of the first, by id.
	Sandboxes int        `json:"sandboxes"`
	Code      fault.Code `json:"code"`
	Problem   string     `json:"problem"`
}

func (m *Mover) holdups() map[string]Holdup {
	m.mu.Lock()
	defer m.mu.Unlock()
	holdups := map[string]Holdup{}
	for _, id := range slices.Sorted(maps.Keys(m.moves)) {
		if e := m.moves[id]; e.problem != nil {
			h := holdups[e.nodeID]
			if h.Sandboxes++; h.Sandboxes == 1 {
				public := fault.Public(e.problem)
				h.Code, h.Problem = public.Code, public.Message
			}
			holdups[e.nodeID] = h
		}
	}
	return holdups
}

// publishHoldups makes the Variables in the leader's namespace agree with m.holdups.
func (m *Mover) publishHoldups(ctx context.Context) (err error) {
	if m.Namespace == "" {
		return nil
	}
	if m.published == nil {
		if m.published, err = readHoldups(ctx, m.Nomad, m.Namespace); err != nil {
			return err
		}
	}
	holdups := m.holdups()
	for nodeID := range sorted.Map(m.published) {
		if _, still := holdups[nodeID]; still {
			continue
		}
		if _, err := m.Nomad.Variables().Delete(HoldupsPrefix+nodeID, nomadcall.Write(ctx, m.Namespace)); err != nil {
			return nomadcall.Failure(err, "delete "+HoldupsPrefix+nodeID)
		}
		delete(m.published, nodeID)
	}
	for nodeID, h := range sorted.Map(holdups) {
		if m.published[nodeID] == h {
			continue
		}
		at := nomadvar.Path{Namespace: m.Namespace, Name: HoldupsPrefix + nodeID}
		index, err := nomadvar.Load(ctx, m.Nomad, at, new(Holdup))
		if err == nil {
			_, err = nomadvar.Save(ctx, m.Nomad, at, index, h)
		}
		if err != nil {
			return err
		}
		m.published[nodeID] = h
	}
	return nil
}

// readHoldups returns the holdups stored in a namespace, or in all namespaces, by node id.
func readHoldups(ctx context.Context, client *nomad.Client, namespace string) (map[string]Holdup, error) {
	variables, _, err := client.Variables().PrefixList(HoldupsPrefix, nomadcall.Query(ctx, namespace))
	if err != nil {
		return nil, nomadcall.Failure(err, "list "+HoldupsPrefix)
	}
	holdups := map[string]Holdup{}
	for _, v := range variables {
		var h Holdup
		index, err := nomadvar.Load(ctx, client, nomadvar.Path{Namespace: v.Namespace, Name: v.Path}, &h)
		if err != nil && !nomadvar.Unreadable(err) {
			return nil, err
		} else if err == nil && index != 0 {
			holdups[strings.TrimPrefix(v.Path, HoldupsPrefix)] = h
		}
	}
	return holdups, nil
}
