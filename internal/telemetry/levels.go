package telemetry

import (
	"strings"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
)

// Levels is a gauge of things that come and go, such as pools. A scrape never sees half of a change.
type Levels struct {
	desc   *prometheus.Desc
	source atomic.Pointer[func(Add)]
}

// Add adds a value to the series with these labels.
type Add func(value float64, labels ...string)

// Replace calls fill at once, and makes what that adds the only series.
func (l *Levels) Replace(fill func(Add)) {
	all := sum(fill)
	l.Follow(func(add Add) {
		for _, s := range all {
			add(s.value, s.labels...)
		}
	})
}

// Follow has each scrape call fill, which must be quick and must not use the network.
func (l *Levels) Follow(fill func(Add)) { l.source.Store(&fill) }

// Clear drops all series. What only the keeper knows is cleared when a replica stops being the keeper.
func (l *Levels) Clear() { l.source.Store(nil) }

// Describe implements prometheus.Collector.
func (l *Levels) Describe(out chan<- *prometheus.Desc) { out <- l.desc }

// Collect implements prometheus.Collector.
func (l *Levels) Collect(out chan<- prometheus.Metric) {
	fill := l.source.Load()
	if fill == nil {
		return
	}
	for _, s := range sum(*fill) {
		metric, err := prometheus.NewConstMetric(l.desc, prometheus.GaugeValue, s.value, s.labels...)
		if err != nil {
			metric = prometheus.NewInvalidMetric(l.desc, err)
		}
		out <- metric
	}
}

type series struct {
	labels []string
	value  float64
}

func sum(fill func(Add)) map[string]series {
	all := map[string]series{}
	fill(func(value float64, labels ...string) {
		key := strings.Join(labels, "\x00")
		all[key] = series{labels, all[key].value + value}
	})
	return all
}
