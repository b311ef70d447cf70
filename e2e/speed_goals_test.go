package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/bench"
)

// goal is the bound on one measure, in a unit such as "times" or "MiB".
type goal struct {
	limit   float64
	unit    string
	atLeast bool
}

func atMost(limit float64, unit string) goal  { return goal{limit, unit, false} }
func atLeast(limit float64, unit string) goal { return goal{limit, unit, true} }

// report prints a row of the table that scripts/bench-firecracker gathers. A goal that is missed fails nothing.
func (g goal) report(measure string, result float64, figures string, args ...any) {
	bound, met := "at most", result <= g.limit
	if g.atLeast {
		bound, met = "at least", result >= g.limit
	}
	printRow(measure, fmt.Sprintf(figures, args...), fmt.Sprintf("%.2f %s", result, g.unit),
		fmt.Sprintf("%s %g %s", bound, g.limit, g.unit), map[bool]string{true: "yes", false: "no"}[met])
}

// compare reports the ratio of two medians.
func (g goal) compare(measure string, own, floor *bench.Series) {
	g.report(measure, p50(own)/p50(floor), "%.0f ms; %s %.0f ms", p50(own), floor.Name, p50(floor))
}

func printRow(cells ...string) { fmt.Println("goal:", strings.Join(cells, " | ")) }

// longRounds is rounds for those that take an emulated host most of a minute each.
func longRounds(full int) int {
	if testing.Short() {
		return 1
	}
	return full
}

func largest(s *bench.Series) float64 { return s.Result().P99 }

func toMiB(bytes int64) float64 { return float64(bytes) / (1 << 20) }
