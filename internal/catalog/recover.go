package catalog

import (
	"context"
	"errors"
	"slices"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/fence"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
)

// lostFor is how long a lost sandbox waits for its node. No timeout is longer.
const lostFor = 24 * time.Hour

var recoveries = telemetry.API.Counter("yurt_recoveries_total",
	"Sandboxes whose node went down, by what came of them: recovered, lost or found.", "tenant", "outcome")

// raisedFence is the Variable that makes a node check each of a tenant's records. docs/recovery.md has the protocol.
type raisedFence struct{}

// vigil is one wait for a lease to lapse. It begins anew if the fence was lowered meanwhile.
type vigil struct {
	id    string
	since int64
	fence uint64
}

// recoverStranded takes each running sandbox whose node is down one step towards another node, or back to its own.
func (k *keeper) recoverStranded(ctx context.Context, s *survey, records []row[Record]) error {
	if !k.fences.trusted() {
		if _, err := k.fences.poll(ctx, 0); err != nil {
			return err
		}
	}
	k.vigils.begin()
	reading, cancel := context.WithTimeout(ctx, 2*callTimeout)
	defer cancel()
	needed := map[place]bool{}
	var errs []error
	for _, stored := range records {
		r := *stored.value
		if !living(stored) || r.State != Running || (!r.doubted() && !k.stranded(s, r)) {
			continue
		}
		if r.recoverable() {
			needed[k.fences.place(r.Tenant, r.NodeID)] = true
		}
		if err := k.attend(reading, s, r); !errors.Is(err, errChanged) && fault.CodeOf(err) != fault.SandboxNotFound {
			errs = append(errs, err)
		}
	}
	for _, f := range k.fences.all() {
		if needed[k.fences.place(f.tenant, f.name)] {
			continue
		}
		if err := k.fences.erase(ctx, f); !errors.Is(err, errChanged) {
			errs = append(errs, err)
		}
	}
	return errors.Join(append(errs, k.purgeStranded(ctx, s, records))...)
}

// stranded reports whether Nomad has given up the sandbox's node, or has forgotten it.
func (k *keeper) stranded(s *survey, r Record) bool {
	if h, known := k.hosts.cached()[r.NodeID]; known {
		return !h.up
	}
	alloc := s.allocs[r.AllocID]
	return alloc == nil || alloc.ClientStatus == nomad.AllocClientStatusUnknown
}

// awaitsRecovery keeps a record that has no allocation from being taken for an ended sandbox's.
func (k *keeper) awaitsRecovery(s *survey, r Record) bool {
	return r.recoverable() && !r.Doubt.Lost && (r.doubted() || k.stranded(s, r))
}

func (k *keeper) attend(ctx context.Context, s *survey, r Record) error {
	if h, listed := s.roster.allocs[r.AllocID]; listed && h.ID == r.ID {
		return k.changeDoubt(ctx, r, Doubt{}, "found")
	}
	switch {
	case r.starting():
		return nil
	case r.Lost() && time.Since(r.Doubt.Since) > lostFor:
		// A node that is cut off from Nomad can still reach the store, and pause the sandbox.
		if paused, err := k.pausedInTime(ctx, r); paused || err != nil {
			return err
		}
		if err := k.checkCurrent(ctx, r, snapshot.Issue{}); err != nil {
			return err
		}
		return k.writeOff(ctx, r, lifecycle.NodeDown, "its node did not come back")
	case r.Lost():
		return nil
	case r.recoverable():
		return k.outwait(ctx, r)
	}
	if paused, err := k.pausedInTime(ctx, r); paused || err != nil {
		return err
	}
	return k.changeDoubt(ctx, r, Doubt{Since: time.Now().UTC(), Lost: true}, "lost")
}

// pausedInTime notes a pause that the node has marked.
func (k *keeper) pausedInTime(ctx context.Context, r Record) (bool, error) {
	pause, paused, err := k.pauseOf(ctx, r)
	if paused {
		_, err = k.notePause(ctx, r, pause)
	}
	return paused, err
}

// outwait tells the node to stop the VM, and gives the sandbox up once it must have, whether it has heard or not.
func (k *keeper) outwait(ctx context.Context, r Record) error {
	f, err := k.fences.recall(ctx, r.Tenant, r.NodeID)
	if err == nil && f.index == 0 {
		f, err = k.fences.save(ctx, f)
	}
	switch {
	case err != nil:
		return err
	case !r.doubted():
		return k.changeDoubt(ctx, r, Doubt{Since: time.Now().UTC()}, "")
	case k.vigils.age(vigil{r.ID, r.Doubt.Since.UnixNano(), f.index}) < k.outlast(r.RecoverAfter):
		return nil
	}
	if now, err := k.fences.read(ctx, r.Tenant, r.NodeID); err != nil || now.index != f.index {
		return err
	}
	if paused, err := k.pausedInTime(ctx, r); paused || err != nil {
		return err
	}
	pause, found, err := k.lastState(ctx, r)
	if err != nil {
		return err
	} else if !found {
		return k.changeDoubt(ctx, r, Doubt{Since: r.Doubt.Since, Lost: true}, "lost")
	}
	if err := k.changeDoubted(ctx, r, "recovered", func(now *Record) {
		pause.Deadline = now.Deadline
		now.standAt(pause)
	}); err != nil {
		return err
	}
	r.standAt(pause)
	return errors.Join(k.markDied(ctx, r), k.purge(ctx, jobID{r.Tenant, r.JobID}))
}

// lastState returns the newest snapshot that the sandbox's VM took, or else the one that it was resumed from.
func (c *Catalog) lastState(ctx context.Context, r Record) (_ snapshot.Paused, found bool, _ error) {
	shelf, err := c.Shelf(r.Tenant)
	if err != nil {
		return snapshot.Paused{}, false, nil //nolint:nilerr // Without a store it has none.
	}
	history, err := shelf.List(ctx, r.ID)
	i := -1
	for j, info := range history {
		if info.Generation == r.Generation {
			i = j
		}
	}
	if i < 0 {
		i = slices.IndexFunc(history, func(info snapshot.Info) bool { return info.ID == r.ResumedAt })
	}
	if i < 0 || err != nil {
		return snapshot.Paused{}, false, err
	}
	return snapshot.Died(r.Generation, history[i].ID, history[i].Time, r.runningSince()), true, nil
}

func (k *keeper) changeDoubt(ctx context.Context, r Record, doubt Doubt, outcome string) error {
	if doubt == r.Doubt {
		return nil
	}
	return k.changeDoubted(ctx, r, outcome, func(now *Record) { now.Doubt = doubt })
}

// changeDoubted gives errChanged unless the sandbox still stands as in r.
func (k *keeper) changeDoubted(ctx context.Context, r Record, outcome string, change func(*Record)) error {
	_, err := k.amend(ctx, r.Tenant, r.ID, func(now *Record) error {
		if now.State != Running || now.Generation != r.Generation || !now.Doubt.Since.Equal(r.Doubt.Since) {
			return errChanged
		}
		change(now)
		return nil
	})
	if err == nil && outcome != "" {
		recoveries.WithLabelValues(r.Tenant, outcome).Inc()
		k.log.Warn("a sandbox whose node went down is "+outcome, "tenant", r.Tenant, "sandbox", r.ID, "node", r.NodeID)
	}
	return err
}

// purgeStranded stops the jobs on nodes that are down, unless a record names them. A start that is
// not settled names only its node, and any slot there may yet turn out to be its sandbox.
func (k *keeper) purgeStranded(ctx context.Context, s *survey, records []row[Record]) error {
	var errs []error
	for id, sl := range s.slots {
		if sl.stage != stageStranded || k.age(sl) < recordGrace || k.records.tagged(sl.allocID) {
			continue
		}
		if !slices.ContainsFunc(records, func(r row[Record]) bool { return r.value.Start.NodeID == sl.nodeID }) {
			errs = append(errs, k.purge(ctx, id))
		}
	}
	return errors.Join(errs...)
}

// markDied stores the mark that the sandbox's node could not. Replicas that have not seen the sandbox go by it.
func (c *Catalog) markDied(ctx context.Context, r Record) error {
	if _, marked, err := c.pauseOf(ctx, r); marked || err != nil {
		return err
	}
	shelf, err := c.Shelf(r.Tenant)
	if err != nil {
		return err
	}
	// A mark proves whose a sandbox is, and a tenant's administrator can write any record. Only a node can store a snapshot.
	if info, err := shelf.Get(ctx, r.Pause.Snapshot); err != nil {
		return err
	} else if info.Sandbox != r.ID {
		return NotFound(r.ID)
	}
	return shelf.MarkPaused(ctx, r.ID, r.Pause)
}

// outlastStart fails until any VM that a node was starting when it went down has frozen itself.
func (c *Catalog) outlastStart(nodeID string) error {
	if time.Since(c.hosts.cached()[nodeID].downSince) < c.outlast(fence.StartLease) {
		return fault.New(fault.Unavailable, "node %.8s went down while it was starting the sandbox; try again shortly", nodeID)
	}
	return nil
}
