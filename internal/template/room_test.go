package template

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/cgroup"
	"github.com/yurt-sandbox/yurt/internal/needs"
	"github.com/yurt-sandbox/yurt/internal/vmm"
)

func roomOf(n int) Room {
	return Room{UID: 1000 + n, Limits: cgroup.Limits{CPUShares: 100 * n, CPUs: 1.5, Cores: "0", MemoryMiB: 200 + n}}
}

// stuck is a VMM whose guests never come up. A VM lasts until it is cleaned up.
type stuck struct {
	probed
	booted chan vmm.Spec
	vms    atomic.Int32
}

func (v *stuck) Boot(ctx context.Context, spec vmm.Spec, _ vmm.Image) (vmm.Machine, error) {
	if v.vms.Add(1) > 1 {
		panic("two VMs boot one template")
	}
	v.booted <- spec
	<-ctx.Done()
	return nil, ctx.Err()
}

func (v *stuck) Cleanup(vmm.Spec) error { v.vms.Store(0); return nil }

func TestATemplateBootsInTheRoomOfOneWhoWaits(t *testing.T) {
	needs.Root(t, "for the VM's network namespace")
	s, hypervisor := storeWithImage(t), &stuck{booted: make(chan vmm.Spec)}
	s.vmm, s.diskRate = hypervisor, vmm.DiskRate{BytesPerSecond: 1, OpsPerSecond: 2}
	build, waiting := Build{Owner: "a", RootID: "1"}, make(chan struct{}, 1)
	ask := func(room Room) (stop func()) {
		ctx, cancel := context.WithCancel(t.Context())
		done := make(chan error)
		go func() {
			_, err := s.SnapshotOf(ctx, build, shape, room, func(step string) {
				if strings.Contains(step, "waiting for its snapshot") {
					waiting <- struct{}{}
				}
			})
			if ctx.Err() == nil {
				panic(err) // the test waits for a boot that will not come
			}
			done <- err
		}()
		return func() {
			cancel()
			if err := <-done; !errors.Is(err, context.Canceled) {
				t.Errorf("got %v", err)
			}
		}
	}
	wantBoot := func(room Room) {
		t.Helper()
		if got := <-hypervisor.booted; got.Limits != room.Limits || got.UID != room.UID || got.DiskRate != s.diskRate {
			t.Errorf("it boots as %+v, and the room is %+v", got, room)
		}
	}
	stopFirst := ask(roomOf(1))
	wantBoot(roomOf(1))
	second, waits := roomOf(2), new(atomic.Bool)
	second.Waiting = waits.Store
	stopSecond := ask(second)
	if <-waiting; !waits.Load() {
		t.Error("the second is not told that it waits")
	}
	stopFirst()
	if wantBoot(second); waits.Load() {
		t.Error("the second is not told that it boots")
	}
	if stopSecond(); hypervisor.vms.Load() != 0 {
		t.Error("the VM outlives all who waited for it")
	}
	_, err := s.SnapshotOf(t.Context(), build, shape, Room{}, nil)
	wantError(t, err, "need limits")
}
