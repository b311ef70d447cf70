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
	for _, vm := range sorted.Map(s.Inventory.Allocs) {
		if vm.Pool == "" || vm.Still || vm.State != nodeapi.Running || sw.Records.Tagged(vm.AllocID) ||
			sw.Refiller.Stages.Age(refill.SlotAtStage{Job: cluster.JobID{Tenant: vm.Tenant, Name: vm.JobID}, Stage: cluster.StageClaimed}) < tracker.RecordGrace {
			continue
		}
		r, err := sw.Records.Read(ctx, vm.Tenant, vm.ID)
		if err == nil && r.Err == nil && (r.Index == 0 || sw.Store != nil && r.Value.JustAdopted()) {
			err = sw.pauseOrphan(ctx, vm)
		}
		if nomadcall.Status(err) != http.StatusForbidden { // a tenant that the API does not serve
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

func (sw *Sweeper) pauseOrphan(ctx context.Context, vm cluster.VM) error {
	if sw.Store == nil {
		sw.Log.Warn("destroying a sandbox whose create never finished", "tenant", vm.Tenant, "sandbox", vm.ID)
		sw.Nodes.Discard(ctx, vm.NodeID, vm.ID)
		return nil
	}
	reading, cancel := context.WithTimeout(ctx, tracker.StoreTimeout)
	defer cancel()
	if _, ended, err := sw.Store.Repository(vm.Tenant).Markers.Ended(reading, vm.ID); err != nil {
		return err
	} else if ended || vm.Unsavable {
		sw.Nodes.Discard(ctx, vm.NodeID, vm.ID)
		return nil
	}
	n, err := sw.Nodes.Client(ctx, vm.NodeID)
	if err != nil {
		return err
	}
	sw.Log.Warn("pausing a sandbox that has no record; `yurt store orphans` will list it", "tenant", vm.Tenant, "sandbox", vm.ID)
	asking, cancel := context.WithTimeout(ctx, pauseAskedWithin)
	defer cancel()
	_, err = n.Pause(asking, nodeapi.PauseRequest{ID: vm.ID, Kind: snapshot.Pause})
	if code := fault.CodeOf(err); asking.Err() == nil && code != fault.SandboxNotFound && code != fault.SandboxPaused {
		return err
	}
	return nil
}
