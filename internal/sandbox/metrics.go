package sandbox

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/vmm"
)

const (
	sampleInterval = 5 * time.Second
	maxSamples     = int(time.Hour / sampleInterval)
	// freshFor spares the guest a question that it has only just answered.
	freshFor = time.Second
	// Answering is most of what an idle guest costs. So one that has used less than restCPU
	// since its last answer is taken to be as it was, for up to restFor.
	restCPU = 25 * time.Millisecond
	restFor = time.Minute
)

// sampler keeps the last hour's samples.
type sampler struct {
	mu       sync.Mutex
	samples  []nodeapi.Sample
	answered time.Time
	cpu      time.Duration // the VM's, at that answer
}

// add takes the guest's answer, whose CPU figure covers all the time since the one before.
func (m *sampler) add(sample nodeapi.Sample, cpu time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if n := len(m.samples); n > 0 && m.samples[n-1].Time.After(m.answered) {
		// It used none up to the last repeat.
		stretch := sample.Time.Sub(m.answered).Seconds() / max(sample.Time.Sub(m.samples[n-1].Time), freshFor).Seconds()
		sample.CPUPercent = min(sample.CPUPercent*stretch, 100)
	}
	m.answered, m.cpu = sample.Time, cpu
	m.keep(sample)
}

// repeat adds the last sample again if the guest has rested since, and reports whether it has.
func (m *sampler) repeat(now time.Time, usage vmm.Usage) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.cpu == 0 || usage.CPU == 0 || usage.CPU-m.cpu >= restCPU || now.Sub(m.answered) >= restFor {
		return false
	}
	sample := m.samples[len(m.samples)-1]
	sample.Time, sample.CPUPercent, sample.HostMemory = now, 0, int64(usage.RSS)
	m.keep(sample)
	return true
}

func (m *sampler) keep(sample nodeapi.Sample) {
	m.samples = append(m.samples[max(0, len(m.samples)-maxSamples+1):], sample)
}

func (m *sampler) all() (_ []nodeapi.Sample, answered time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.samples), m.answered
}

func (s *Sandbox) sampleMetrics() {
	s.every(sampleInterval, func() {
		usage, _ := s.machine.Usage()
		if s.attached.Load() || !s.sampler.repeat(time.Now(), usage) {
			_ = s.sample(s.life) // a guest that does not answer leaves a gap
		}
	})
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
	s.sampler.add(nodeapi.Sample{
		Time: time.Now(), CPUs: s.spec.VCPUs, CPUPercent: max(0, min(m.CPUUsedPercent, 100)),
		MemoryUsed: int64(min(m.MemoryUsed, memory)), MemoryCache: int64(min(m.MemoryCache, memory)), MemoryTotal: int64(min(m.MemoryTotal, memory)),
		DiskUsed: int64(min(m.DiskUsed, disk)), DiskTotal: int64(min(m.DiskTotal, disk)), HostMemory: int64(usage.RSS),
	}, usage.CPU)
	return nil
}

func (s *Sandbox) metrics(ctx context.Context) ([]nodeapi.Sample, error) {
	if samples, answered := s.sampler.all(); time.Since(answered) < freshFor && samples[len(samples)-1].Time.Equal(answered) {
		return samples, nil
	}
	if err := s.sample(ctx); err != nil {
		return nil, err
	}
	samples, _ := s.sampler.all()
	return samples, nil
}
