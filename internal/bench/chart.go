package bench

import (
	_ "embed"
	"html/template"
	"io"
	"math"
	"slices"
)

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
