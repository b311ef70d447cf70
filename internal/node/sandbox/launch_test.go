package sandbox

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/node/host"
	"github.com/yurt-sandbox/yurt/internal/vmm"
)

// dudVMM restores VMs of which the first so many have a guest that never answers. It is that guest's agent too.
type dudVMM struct {
	stubVMM
	host.Guest
	duds, restores, cleanups int
}

func (*dudVMM) Probe(context.Context) (vmm.Info, error) { return vmm.Info{Name: "still"}, nil }
func (d *dudVMM) Cleanup(vmm.Spec) error                { d.cleanups++; return nil }

func (d *dudVMM) Restore(context.Context, vmm.Spec, string) (vmm.Machine, error) {
	d.restores++
	return new(stillVM), nil
}

func (d *dudVMM) Prepare(ctx context.Context, _ guest.Identity, _ map[string]string) error {
	if d.restores <= d.duds {
		<-ctx.Done()
	}
	return ctx.Err()
}

func TestAGuestThatNeverAnswersIsRestoredOnceMore(t *testing.T) {
	for duds, want := range []error{nil, nil, context.DeadlineExceeded} {
		synctest.Test(t, func(t *testing.T) {
			r, hypervisor := running(t), &dudVMM{duds: duds}
			r.node.VMM, r.vm.net.Guest = vmm.NewReleases(vmm.Kind{Open: func(string) vmm.VMM { return hypervisor }}, "", ""), hypervisor
			l := r.newLaunch(nil, nil)
			check(t, l.restore(t.Context()))
			err, again := l.prepareRestored(t.Context()), min(duds, 1)
			if !errors.Is(err, want) || hypervisor.restores != 1+again || hypervisor.cleanups != again {
				t.Errorf("with %d duds it gave %v after %d restores and %d clean-ups", duds, err, hypervisor.restores, hypervisor.cleanups)
			}
		})
	}
}
