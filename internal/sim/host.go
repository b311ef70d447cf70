package sim

import (
	"context"
	"io/fs"
	"maps"
	"net/netip"
	"path/filepath"
	"slices"
	"time"

	"github.com/yurt-sandbox/yurt/internal/egress"
	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/egress/gatewayd"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/node/host"
	"github.com/yurt-sandbox/yurt/internal/node/space"
	"github.com/yurt-sandbox/yurt/internal/vmm"
)

// fakeHost and the fakes that it gives embed their interfaces for the calls that no sandbox of the simulation makes.
type fakeHost struct {
	host.Host
	*process
}

func (fakeHost) GuardDisk(context.Context, string) (*space.Guard, error) { return nil, nil }
func (fakeHost) RemoveNetwork(string) error                              { return nil }
func (fakeHost) ShareCores(string) error                                 { return nil }
func (fakeHost) SweepCgroups() error                                     { return nil }
func (fakeHost) Unmount(string) (int, error)                             { return 0, nil }
func (fakeHost) Gateways() host.Gateways                                 { return fakeGateways{} }

func (h fakeHost) CreateNetwork(dir string, _ int) (*host.Network, error) { return h.OpenNetwork(dir) }

func (h fakeHost) OpenNetwork(dir string) (*host.Network, error) {
	return &host.Network{Guest: fakeGuest{handle: handle{h.process, filepath.Base(dir)}}, Close: func() {}}, nil
}

func (h fakeHost) Gateway(s gatewayd.Sandbox) host.Gateway {
	return fakeGateway{handle: handle{h.process, s.VM}, lease: s.Lease}
}

func (h fakeHost) VMs(root string) (specs []vmm.Spec, _ error) {
	defer h.w.lock()()
	for _, id := range slices.Sorted(maps.Keys(h.machine.vms)) {
		if h.machine.vms[id].listed {
			specs = append(specs, vmm.Spec{ID: id, Dir: filepath.Join(root, id)})
		}
	}
	return specs, nil
}

func (h fakeHost) KillCgroup(id string) { handle{h.process, id}.atOnce((*vm).die) }

func (h fakeHost) Remains(ctx context.Context, spec vmm.Spec, since string) (vmm.Capture, error) {
	return get(ctx, h.process, toVM, "remains "+spec.ID, func() (vmm.Capture, error) {
		v := h.machine.vms[spec.ID]
		if v == nil {
			return nil, fs.ErrNotExist
		}
		capture := v.capture(handle{h.process, spec.ID}, since)
		capture.now.memory, capture.base.memory = pages{}, pages{}
		return capture, nil
	})
}

type fakeGateways struct{ host.Gateways }

func (fakeGateways) Recovered() error            { return nil }
func (fakeGateways) SetPeers([]netip.Addr) error { return nil }

// fakeGateway keeps the lease that it was last told of. Like the real one, it goes by that when the plugin is gone.
type fakeGateway struct {
	host.Gateway
	handle
	lease func() (end time.Time, needed bool)
}

func (g fakeGateway) ShareLease() {
	end, needed := g.lease()
	g.atOnce(func(v *vm) { v.leaseEnd, v.needsLease = end, needed })
}

func (g fakeGateway) Open(egress.Namespace, policy.Policy, policy.Policy, audit.Start) error {
	defer g.ShareLease()
	defer g.w.lock()()
	if g.life.Err() == nil && g.machine.vms[g.id] == nil {
		g.machine.vms[g.id] = &vm{w: g.w, machine: g.machine, id: g.id}
	}
	return nil
}

func (g fakeGateway) SetPolicy(policy.Policy) error { g.ShareLease(); return nil }
func (g fakeGateway) Cut()                          { g.ShareLease() }
func (fakeGateway) Busy() bool                      { return false }
func (fakeGateway) Sent(audit.Start) audit.Outbound { return audit.Outbound{} }
func (fakeGateway) Close()                          {}
func (fakeGateway) Release(context.Context) error   { return nil }
