package sampler

import (
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/vmm"
)

func TestOnlyARestingGuestIsSparedTheQuestion(t *testing.T) {
	began := time.Now()
	var m Sampler
	if m.Repeat(began, vmm.Usage{CPU: time.Millisecond}) {
		t.Fatal("it repeated a sample that it does not have")
	}
	m.Add(nodeapi.Sample{Time: began, CPUPercent: 80, MemoryUsed: 7}, time.Second)
	for name, c := range map[string]struct{ after, cpu time.Duration }{
		"has run":                  {Interval, time.Second + restCPU},
		"has long been left alone": {restFor, time.Second},
		"cannot be measured":       {Interval, 0},
	} {
		if m.Repeat(began.Add(c.after), vmm.Usage{CPU: c.cpu}) {
			t.Errorf("a guest that %s was not asked", name)
		}
	}

	rested := began.Add(15 * time.Second)
	m.Repeat(rested, vmm.Usage{CPU: time.Second + time.Millisecond, RSS: 9})
	m.Add(nodeapi.Sample{Time: rested.Add(5 * time.Second), CPUPercent: 10}, 3*time.Second)
	samples, _ := m.All()
	if len(samples) != 3 || samples[1] != (nodeapi.Sample{Time: rested, MemoryUsed: 7, HostMemory: 9}) || samples[2].CPUPercent != 40 {
		t.Errorf("want a repeat with no CPU, and then 2 seconds of work in 5: %+v", samples)
	}
}
