package bench

import (
	"context"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/api/client"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
)

const (
	Milliseconds = "ms"
	MiBPerSecond = "MiB/s"
	MiB          = "MiB"
)

// outside is the phase for what no other accounts for: the way there and back, and the client's own work.
const outside = "network and other"

// Result sums up one measure. P95 and P99 are on the bad side, which for a throughput is the low one.
type Result struct {
	Name  string  `json:"name"`
	Unit  string  `json:"unit,omitempty"`
	Count int     `json:"count"`
	P50   float64 `json:"p50"`
	P95   float64 `json:"p95"`
	P99   float64 `json:"p99"`
	// Phases are in the order in which they were first seen.
	Phases  []Phase   `json:"phases,omitempty"`
	Samples []float64 `json:"samples,omitempty"`
	Note    string    `json:"note,omitempty"`
	// Error says why the measure ended early.
	Error string `json:"error,omitempty"`
}

// Phase is the median of one part of a measure's time.
type Phase struct {
	Name string  `json:"name"`
	P50  float64 `json:"p50"`
}

// OnNode reports whether the phase is a part of another, spent on the node.
func (p Phase) OnNode() bool { return strings.HasPrefix(p.Name, "node.") }

// Timing is how long something took, and where the time went.
type Timing struct {
	Took   time.Duration
	Phases []client.Phase
}

// Time runs calls of the API, one after the other.
func Time(ctx context.Context, calls func(context.Context) error) (t Timing, err error) {
	ctx = client.WithPhases(ctx, func(phases []client.Phase) { t.Phases = append(t.Phases, phases...) })
	began := time.Now()
	err = calls(ctx)
	t.Took = time.Since(began)
	return t, err
}

type Series struct {
	Name, Unit, Note string

	samples    []float64
	phaseNames []string
	phases     map[string][]float64 // a sample that lacks a phase has no entry
}

// Add takes a sample in the series' unit.
func (s *Series) Add(value float64) { s.samples = append(s.samples, value) }

// AddTiming takes a sample in milliseconds.
func (s *Series) AddTiming(t Timing) {
	s.Unit = Milliseconds
	s.Add(milliseconds(t.Took))
	parts := slices.DeleteFunc(slices.Clone(t.Phases), func(p client.Phase) bool { return p.Name == telemetry.Total })
	if len(parts) == 0 {
		return
	}
	if s.phases == nil {
		s.phases = map[string][]float64{}
	}
	sums := map[string]time.Duration{outside: t.Took}
	for _, p := range parts {
		if !slices.Contains(s.phaseNames, p.Name) {
			s.phaseNames = append(s.phaseNames, p.Name)
		}
		if sums[p.Name] += p.Took; !(Phase{Name: p.Name}).OnNode() {
			sums[outside] -= p.Took
		}
	}
	for name, sum := range sums {
		s.phases[name] = append(s.phases[name], milliseconds(max(sum, 0)))
	}
}

func (s *Series) Result() Result {
	r := Result{Name: s.Name, Unit: s.Unit, Note: s.Note, Count: len(s.samples), Samples: s.samples}
	bestFirst := slices.Sorted(slices.Values(s.samples))
	if s.Unit == MiBPerSecond {
		slices.Reverse(bestFirst)
	}
	r.P50, r.P95, r.P99 = percentile(bestFirst, 50), percentile(bestFirst, 95), percentile(bestFirst, 99)
	for _, name := range slices.Concat(s.phaseNames, []string{outside}) {
		if times := s.phases[name]; len(times) > 0 {
			padded := slices.Concat(make([]float64, r.Count-len(times)), slices.Sorted(slices.Values(times)))
			r.Phases = append(r.Phases, Phase{name, percentile(padded, 50)})
		}
	}
	return r
}

// percentile goes by nearest rank, so that each figure is one that was measured.
func percentile(bestFirst []float64, percent int) float64 {
	if len(bestFirst) == 0 {
		return 0
	}
	return bestFirst[(len(bestFirst)*percent+99)/100-1]
}

func milliseconds(d time.Duration) float64 { return math.Round(d.Seconds()*1e6) / 1000 }
