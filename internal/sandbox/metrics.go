package sandbox

import (
	"context"
	"slices"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/node"
)

const (
	sampleInterval = 5 * time.Second
	maxSamples     = int(time.Hour / sampleInterval)
	// freshFor spares the guest a question that it has only just answered.
	freshFor = time.Second
)

func (s *Sandbox) sampleMetrics() {
	s.every(sampleInterval, func() { _ = s.sample(s.life) }) // a guest that does not answer leaves a gap
}

func (s *Sandbox) sample(ctx context.Context) error {
	ctx, cancel := s.bounded(ctx)
	defer cancel()
	m, err := s.guest.Metrics(ctx)
	if err != nil {
		return fault.Wrap(err, fault.Unavailable, "the agent of sandbox %s does not answer", s.id)
	}
	s.attached.Store(m.Attached > 0)
	usage, _ := s.machine.Usage() // zero tells the reader that it is not known
	// The guest can claim anything. What it cannot have is cut off.
	memory, disk := uint64(s.spec.MemoryMB)<<20, uint64(s.spec.DiskMB)<<20
	s.mu.Lock()
	defer s.mu.Unlock()
	s.samples = append(s.samples[max(0, len(s.samples)-maxSamples+1):], node.Sample{
		Time: time.Now(), CPUs: s.spec.VCPUs, CPUPercent: max(0, min(m.CPUUsedPercent, 100)),
		MemoryUsed: int64(min(m.MemoryUsed, memory)), MemoryCache: int64(min(m.MemoryCache, memory)), MemoryTotal: int64(min(m.MemoryTotal, memory)),
		DiskUsed: int64(min(m.DiskUsed, disk)), DiskTotal: int64(min(m.DiskTotal, disk)), HostMemory: int64(usage.RSS),
	})
	return nil
}

func (s *Sandbox) metrics(ctx context.Context) ([]node.Sample, error) {
	if samples := s.sampled(); len(samples) > 0 && time.Since(samples[len(samples)-1].Time) < freshFor {
		return samples, nil
	}
	if err := s.sample(ctx); err != nil {
		return nil, err
	}
	return s.sampled(), nil
}

func (s *Sandbox) sampled() []node.Sample {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.samples)
}
