package sandbox

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/node/sampler"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

// Metrics samples what the guest says of its resources.
type Metrics struct {
	st      *state
	vm      *vm
	sampler sampler.Sampler
	// attached is the guest's last word on whether it has a client.
	attached atomic.Bool
}

func (m *Metrics) follow() {
	wait.Every(m.st.life, sampler.Interval, func() {
		if m.attached.Load() || !m.sampler.Repeat(time.Now(), m.vm.usage()) {
			_ = m.sample(m.st.life) // a guest that does not answer leaves a gap
		}
	})
}

func (m *Metrics) sample(ctx context.Context) error {
	ctx, cancel := m.st.limited(ctx, guestTimeout)
	defer cancel()
	said, err := m.vm.net.Guest.Metrics(ctx)
	if err != nil {
		return fault.Wrap(err, fault.Unavailable, "the agent of sandbox %s does not answer", m.st.id)
	}
	m.attached.Store(said.Attached > 0)
	// The guest can claim anything. What it cannot have is cut off.
	usage, memory, disk := m.vm.usage(), uint64(m.st.spec.MemoryMB)<<20, uint64(m.st.spec.DiskMB)<<20
	m.sampler.Add(nodeapi.Sample{
		Time: time.Now(), CPUs: m.st.spec.VCPUs, CPUPercent: max(0, min(said.CPUUsedPercent, 100)),
		MemoryUsed: int64(min(said.MemoryUsed, memory)), MemoryCache: int64(min(said.MemoryCache, memory)), MemoryTotal: int64(min(said.MemoryTotal, memory)),
		DiskUsed: int64(min(said.DiskUsed, disk)), DiskTotal: int64(min(said.DiskTotal, disk)), HostMemory: int64(usage.RSS),
	}, usage.CPU)
	return nil
}

// Read returns the recent samples, oldest first. The last one is fresh.
func (m *Metrics) Read(ctx context.Context) ([]nodeapi.Sample, error) {
	if samples, fresh := m.sampler.All(); fresh {
		return samples, nil
	}
	if err := m.sample(ctx); err != nil {
		return nil, err
	}
	samples, _ := m.sampler.All()
	return samples, nil
}
