package catalog

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

const drainsPrefix = "yurt/drains/"

// Holdup says why sandboxes do not get off a node. The keeper stores one for each such node, for `yurt node`.
type Holdup struct {
	// Sandboxes counts them. Code and Problem are those of the first.
	Sandboxes int        `json:"sandboxes"`
	Code      fault.Code `json:"code"`
	Problem   string     `json:"problem"`
}

// drain moves what has to be moved, and says what holds that up.
func (k *keeper) drain(ctx context.Context, s *survey, records []row[Record]) error {
	k.mover.begin(records)
	return errors.Join(k.abandonStopped(ctx, s), k.publishHoldups(ctx))
}

func (m *mover) holdups() map[string]Holdup {
	m.mu.Lock()
	defer m.mu.Unlock()
	holdups := map[string]Holdup{}
	for _, id := range slices.Sorted(maps.Keys(m.efforts)) {
		if e := m.efforts[id]; e.problem != nil {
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

// publishHoldups makes the Variables in the keeper's namespace agree with what its mover knows.
func (k *keeper) publishHoldups(ctx context.Context) (err error) {
	if k.namespace == "" {
		return nil
	}
	if k.published == nil {
		if k.published, err = readHoldups(ctx, k.nomad, k.namespace); err != nil {
			return err
		}
	}
	holdups := k.mover.holdups()
	for nodeID := range k.published {
		if _, still := holdups[nodeID]; still {
			continue
		}
		if _, err := k.nomad.Variables().Delete(drainsPrefix+nodeID, write(ctx, k.namespace)); err != nil {
			return nomadFailure(err, "delete "+drainsPrefix+nodeID)
		}
		delete(k.published, nodeID)
	}
	for nodeID, h := range holdups {
		if k.published[nodeID] == h {
			continue
		}
		at := place{k.namespace, drainsPrefix + nodeID}
		index, err := load(ctx, k.nomad, at, new(Holdup))
		if err == nil {
			_, err = save(ctx, k.nomad, at, index, h)
		}
		if err != nil {
			return err
		}
		k.published[nodeID] = h
	}
	return nil
}

// readHoldups returns those in a namespace, or in all, by node id.
func readHoldups(ctx context.Context, client *nomad.Client, namespace string) (map[string]Holdup, error) {
	variables, _, err := client.Variables().PrefixList(drainsPrefix, query(ctx, namespace))
	if err != nil {
		return nil, nomadFailure(err, "list "+drainsPrefix)
	}
	holdups := map[string]Holdup{}
	for _, v := range variables {
		var h Holdup
		index, err := load(ctx, client, place{v.Namespace, v.Path}, &h)
		if _, unreadable := errors.AsType[*formatError](err); err != nil && !unreadable {
			return nil, err
		} else if err == nil && index != 0 {
			holdups[strings.TrimPrefix(v.Path, drainsPrefix)] = h
		}
	}
	return holdups, nil
}
