package bench

import (
	"slices"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/api/client"
)

func TestPercentilesAreOnTheBadSide(t *testing.T) {
	for unit, want := range map[string][3]float64{Milliseconds: {100, 190, 198}, MiBPerSecond: {101, 11, 3}} {
		s := Series{Unit: unit}
		for i := range 200 {
			s.Add(float64(i*7%200 + 1))
		}
		if r := s.Result(); [3]float64{r.P50, r.P95, r.P99} != want {
			t.Errorf("in %s: got %v, %v and %v, want %v", unit, r.P50, r.P95, r.P99, want)
		}
	}
}

func TestPhases(t *testing.T) {
	const ms = time.Millisecond
	usual := []client.Phase{{Name: "claim", Took: 4 * ms}, {Name: "node.thaw", Took: 3 * ms}, {Name: "claim", Took: ms}, {Name: "total", Took: 6 * ms}}
	var s Series
	s.AddTiming(Timing{8 * ms, usual})
	s.AddTiming(Timing{8 * ms, usual})
	s.AddTiming(Timing{90 * ms, append(usual, client.Phase{Name: "retry", Took: 80 * ms})})
	want := []Phase{{"claim", 5}, {"node.thaw", 3}, {"retry", 0}, {outside, 3}}
	if got := s.Result().Phases; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
