package bench

import (
	"fmt"
	"strconv"
	"strings"
)

// Title says what was measured.
func (r Report) Title() string {
	return fmt.Sprintf("template %s, %d vCPU and %d MiB on %s, running: %s", r.Template, r.VCPUs, r.MemoryMB, r.VMM, strings.Join(r.Command, " "))
}

// Table has a heading, and a row for each result and each of its phases.
func Table(results []Result) [][]string {
	rows := [][]string{{"MEASURE", "N", "P50", "P95", "P99", "UNIT", "NOTE"}}
	for _, r := range results {
		if r.Error != "" {
			rows = append(rows, []string{r.Name, "-", "-", "-", "-", "-", "failed: " + r.Error})
			continue
		}
		rows = append(rows, []string{r.Name, strconv.Itoa(r.Count), figure(r.P50), figure(r.P95), figure(r.P99), r.Unit, r.Note})
		for _, p := range r.Phases {
			indent := "  "
			if p.OnNode() {
				indent += indent
			}
			rows = append(rows, []string{indent + p.Name, "", figure(p.P50), "", "", r.Unit, ""})
		}
	}
	return rows
}

// figure keeps about three digits.
func figure(value float64) string {
	decimals := 2
	for limit := 10.0; value >= limit && decimals > 0; limit *= 10 {
		decimals--
	}
	return strconv.FormatFloat(value, 'f', decimals, 64)
}
