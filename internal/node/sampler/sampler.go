// Package sampler keeps a guest's recent metrics, and tells when the guest need not be asked for more.
package sampler

import (
	"slices"
	"sync"
	"time"

	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/vmm"
)

const (
	// Interval is the time between two samples.
	Interval   = 5 * time.Second
	maxSamples = int(time.Hour / Interval)
	// freshFor spares the guest a question that it has only just answered.
	freshFor = time.Second
	// Answering is most of what an idle guest costs. So one that has used less than restCPU
	// since its last answer is taken to be as it was, for up to restFor.
	restCPU = 25 * time.Millisecond
	restFor = time.Minute
)

// Sampler keeps the last hour's samples.
type Sampler struct {
	mu       sync.Mutex
	samples  []nodeapi.Sample
	answered time.Time
	cpu      time.Duration // the VM's, at that answer
}

// Add takes the guest's answer, whose CPU figure covers all the time since the one before.
func (m *Sampler) Add(sample nodeapi.Sample, cpu time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if n := len(m.samples); n > 0 && m.samples[n-1].Time.After(m.answered) {
		// The guest used no CPU up to the last repeated sample, so its figure belongs to the time after that.
		stretch := sample.Time.Sub(m.answered).Seconds() / max(sample.Time.Sub(m.samples[n-1].Time), freshFor).Seconds()
		sample.CPUPercent = min(sample.CPUPercent*stretch, 100)
	}
	m.answered, m.cpu = sample.Time, cpu
	m.keep(sample)
}

// Repeat adds the last sample again if the guest has rested since, and reports whether it has.
func (m *Sampler) Repeat(now time.Time, usage vmm.Usage) bool {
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

func (m *Sampler) keep(sample nodeapi.Sample) {
	m.samples = append(m.samples[max(0, len(m.samples)-maxSamples+1):], sample)
}

// All returns the samples, oldest first. fresh is set if the guest has only just given the last one.
func (m *Sampler) All() (_ []nodeapi.Sample, fresh bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.samples), time.Since(m.answered) < freshFor && m.samples[len(m.samples)-1].Time.Equal(m.answered)
}
