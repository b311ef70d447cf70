package bench

import (
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

type Report struct {
	Version  int       `json:"version"`
	Began    time.Time `json:"began"`
	Command  []string  `json:"command"`
	Template string    `json:"template"`
	VMM      string    `json:"vmm"`
	VCPUs    int       `json:"vcpus"`
	MemoryMB int       `json:"memory_mb"`
	Results  []Result  `json:"results"`
}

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

//go:embed chart.svg
var chartSource string

// html/template escapes the user's command and the names of phases, which come from the server.
var chartTemplate = template.Must(template.New("chart").Funcs(template.FuncMap{"figure": figure}).Parse(chartSource))

const (
	plotLeft, plotWidth = 250.0, 480.0
	plotTop, rowHeight  = 70, 28
)

type chart struct {
	Title          string
	Height, Bottom int
	Ticks          []tick
	Rows           []chartRow
}

type tick struct{ X, Value float64 }

type chartRow struct {
	Result
	Y int
	// Timed rows have their percentiles on the axis. The others are only written out.
	Timed         bool
	X50, X95, X99 float64
}

// WriteChart draws the report as an SVG image. Its axis is logarithmic, since a create and a fork are far apart.
func (r Report) WriteChart(w io.Writer) error {
	results := slices.DeleteFunc(slices.Clone(r.Results), func(r Result) bool { return r.Count == 0 })
	low, high := 0.0, 1.0 // powers of ten
	for _, result := range results {
		if result.Unit == Milliseconds && result.P50 > 0 {
			low, high = min(low, math.Floor(math.Log10(result.P50))), max(high, math.Ceil(math.Log10(result.P99)))
		}
	}
	x := func(ms float64) float64 {
		return math.Round(plotLeft + plotWidth*(max(math.Log10(ms), low)-low)/(high-low))
	}

	c := chart{Title: r.Title(), Bottom: plotTop}
	for power := low; power <= high; power++ {
		c.Ticks = append(c.Ticks, tick{x(math.Pow(10, power)), math.Pow(10, power)})
	}
	for _, result := range results {
		c.Rows = append(c.Rows, chartRow{result, c.Bottom + rowHeight/2, result.Unit == Milliseconds, x(result.P50), x(result.P95), x(result.P99)})
		c.Bottom += rowHeight
	}
	c.Height = c.Bottom + rowHeight
	return chartTemplate.Execute(w, c)
}
