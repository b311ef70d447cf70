package sandbox

import (
	"context"
	"encoding/hex"
	"errors"
	"io"
	"sync/atomic"

	"github.com/yurt-sandbox/yurt/internal/egress"
	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/egress/gatewayd"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/node/host"
	"github.com/yurt-sandbox/yurt/internal/node/space"
	"github.com/yurt-sandbox/yurt/internal/snapshot/bucket"
	"github.com/yurt-sandbox/yurt/internal/snapshot/layer"
	"github.com/yurt-sandbox/yurt/internal/vmm"
)

// revocableKey hides nothing, and can be revoked.
type revocableKey struct{ revoked atomic.Bool }

func (k *revocableKey) refusal() error {
	if k.revoked.Load() {
		return fault.New(fault.KeyRevoked, "revoked")
	}
	return nil
}

func (k *revocableKey) Wrap(_ context.Context, key []byte) (string, error) {
	return hex.EncodeToString(key), k.refusal()
}

func (k *revocableKey) Unwrap(_ context.Context, wrapped, _ string) ([]byte, string, error) {
	key, _ := hex.DecodeString(wrapped)
	return key, "", k.refusal()
}

func (k *revocableKey) Close(context.Context) error { return nil }

// shakyBucket can be taken down.
type shakyBucket struct {
	bucket.Bucket
	down atomic.Bool
}

func (b *shakyBucket) Put(ctx context.Context, key string, data []byte) error {
	if b.down.Load() {
		return errors.New("down")
	}
	return b.Bucket.Put(ctx, key, data)
}

func (b *shakyBucket) Get(ctx context.Context, key string) (io.ReadCloser, error) {
	if b.down.Load() {
		return nil, errors.New("down")
	}
	return b.Bucket.Get(ctx, key)
}

func (b *shakyBucket) GetRange(ctx context.Context, key string, offset, length int64) ([]byte, error) {
	if b.down.Load() {
		return nil, errors.New("down")
	}
	return b.Bucket.GetRange(ctx, key, offset, length)
}

// stillVM is a VM whose memory never changes, so only a whole capture has any of it.
type stillVM struct {
	vmm.Machine
	frozen, stalled, killed atomic.Bool
	memory                  []byte
	baseline                string
}

func (m *stillVM) Capture(_ context.Context, since string) (vmm.Capture, error) {
	return stillCapture{m, since == "" || since != m.baseline}, nil
}

type stillCapture struct {
	vm    *stillVM
	whole bool
}

func (c stillCapture) Devices() []byte                     { return []byte("devices") }
func (c stillCapture) Whole() bool                         { return c.whole }
func (c stillCapture) Disk(context.Context, writeAt) error { return nil }
func (c stillCapture) Commit(name string) error            { c.vm.baseline = name; return nil }
func (c stillCapture) Close() error                        { return nil }

func (stillCapture) Freed() []layer.Extent { return nil }

func (c stillCapture) Memory(_ context.Context, write writeAt) error {
	if !c.whole {
		return nil
	}
	return write(0, c.vm.memory)
}

func (m *stillVM) Freeze(context.Context) error       { m.frozen.Store(true); return nil }
func (*stillVM) PrepareCapture(context.Context) error { return nil }
func (m *stillVM) Kill(context.Context) error         { m.killed.Store(true); return nil }
func (*stillVM) Console() string                      { return "" }
func (*stillVM) Done() <-chan struct{}                { return nil }
func (*stillVM) Usage() (vmm.Usage, error)            { return vmm.Usage{}, nil }

func (m *stillVM) Thaw(ctx context.Context) error {
	if m.stalled.Load() {
		<-ctx.Done()
		return ctx.Err()
	}
	m.frozen.Store(false)
	return nil
}

// stubVMM finds one VM, whatever it is asked for.
type stubVMM struct {
	vmm.VMM
	vm *stillVM
}

func (stubVMM) Cleanup(vmm.Spec) error                                    { return nil }
func (v stubVMM) Reattach(context.Context, vmm.Spec) (vmm.Machine, error) { return v.vm, nil }

// Supply is for a guest that touches the start of each pack at once.
func (stubVMM) Supply(ctx context.Context, _ vmm.Spec, from vmm.Fetcher) error {
	for _, pack := range from.Packs() {
		if _, err := from.Range(ctx, pack, 0, 1); err != nil {
			return err
		}
		file, err := from.Open(ctx, pack)
		if err != nil {
			return err
		}
		_ = file.Close()
	}
	return nil
}

// stubHost has guests whose agents do not answer, and gateways that do nothing.
type stubHost struct{ host.Linux }

func (stubHost) GuardDisk(context.Context, string) (*space.Guard, error) { return nil, nil }
func (stubHost) RemoveNetwork(string) error                              { return nil }
func (stubHost) ShareCores(string) error                                 { return nil }
func (stubHost) SweepCgroups() error                                     { return nil }
func (stubHost) Gateway(gatewayd.Sandbox) host.Gateway                   { return stubGateway{} }
func (stubHost) Gateways() host.Gateways                                 { return stubGateways{} }

func (stubHost) OpenNetwork(string) (*host.Network, error) {
	return &host.Network{Guest: silentAgent{}, Close: func() {}}, nil
}

var errSilent = errors.New("no answer")

type silentAgent struct{ host.Guest }

func (silentAgent) Flush(context.Context) error                    { return errSilent }
func (silentAgent) Quiesce(context.Context) error                  { return errSilent }
func (silentAgent) Wake(context.Context, *guest.Rebirth) error     { return errSilent }
func (silentAgent) Metrics(context.Context) (guest.Metrics, error) { return guest.Metrics{}, errSilent }

type stubGateway struct{ host.Gateway }

func (stubGateway) Open(egress.Namespace, policy.Policy, policy.Policy, audit.Start) error {
	return nil
}
func (stubGateway) Sent(audit.Start) audit.Outbound { return audit.Outbound{} }
func (stubGateway) Release(context.Context) error   { return nil }
func (stubGateway) ShareLease()                     {}
func (stubGateway) Cut()                            {}
func (stubGateway) Close()                          {}

type stubGateways struct{ host.Gateways }

func (stubGateways) Recovered() error { return nil }
