package leader

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/pool"
	"github.com/yurt-sandbox/yurt/internal/control/refill"
	"github.com/yurt-sandbox/yurt/internal/control/sorted"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// pauseAskedWithin is how long the leader waits for a pause. The node goes on with it all the same.
const pauseAskedWithin = time.Second

// StopUnrecorded pauses the VMs that no record names. If the API died in the create, nobody wants such a sandbox; but after a
// restore of Nomad's state it is somebody's work. So a VM is destroyed only if it cannot be saved, or has ended.
func (sw *Sweeper) StopUnrecorded(ctx context.Context, s *pool.Overview) error {
	var errs []error
	for _, h := range sorted.Map(s.Inventory.Allocs) {
		if h.Pool == "" || h.Still || h.State != nodeapi.Running || sw.Records.Tagged(h.AllocID) ||
			sw.Refiller.Stages.Age(refill.SlotAtStage{Job: cluster.JobID{Tenant: h.Tenant, Name: h.JobID}, Stage: cluster.StageClaimed}) < tracker.RecordGrace {
			continue
		}
		r, err := sw.Records.Read(ctx, h.Tenant, h.ID)
		if err == nil && r.Err == nil && (r.Index == 0 || sw.Store != nil && r.Value.JustAdopted()) {
			err = sw.pauseOrphan(ctx, h)
		}
		if nomadcall.Status(err) != http.StatusForbidden { // a tenant that the API does not serve
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

func (sw *Sweeper) pauseOrphan(ctx context.Context, h cluster.VM) error {
	if sw.Store == nil {
		sw.Log.Warn("destroying a sandbox whose create never finished", "tenant", h.Tenant, "sandbox", h.ID)
		sw.Nodes.Discard(ctx, h.NodeID, h.ID)
		return nil
	}
	reading, cancel := context.WithTimeout(ctx, tracker.StoreTimeout)
	defer cancel()
	if _, ended, err := sw.Store.Repository(h.Tenant).Markers.Ended(reading, h.ID); err != nil {
		return err
	} else if ended || h.Unsavable {
		sw.Nodes.Discard(ctx, h.NodeID, h.ID)
		return nil
	}
	n, err := sw.Nodes.Client(ctx, h.NodeID)
	if err != nil {
		return err
	}
	sw.Log.Warn("pausing a sandbox that has no record; `yurt store orphans` will list it", "tenant", h.Tenant, "sandbox", h.ID)
	asking, cancel := context.WithTimeout(ctx, pauseAskedWithin)
	defer cancel()
	_, err = n.Pause(asking, nodeapi.PauseRequest{ID: h.ID, Kind: snapshot.Pause})
	if code := fault.CodeOf(err); asking.Err() == nil && code != fault.SandboxNotFound && code != fault.SandboxPaused {
		return err
	}
	return nil
}
