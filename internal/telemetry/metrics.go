// Package telemetry is where yurt's packages declare their metrics and mark their spans.
//
// A label's values must be few, and none may come from a guest or straight from a request:
// tenants, pools and fault codes will do, but no sandbox's id and no host's name.
package telemetry

import (
	"maps"
	"net/http"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

// Each program serves its own registry, whatever else is linked into it.
var (
	// API has the metrics of a replica of the API.
	API = newRegistry(prometheus.NewRegistry())
	// Node has the metrics of a node's plugin.
	Node = newRegistry(prometheus.NewRegistry())
	// Both is for packages that run in either.
	Both = &Registry{into: []*Registry{API, Node}}
)

// secondsBuckets reach from a warm claim to the boot of a template.
var secondsBuckets = []float64{.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 120}

// Registry is a set of metrics. Declare them in package-level variables: a name can be declared once.
type Registry struct {
	into     []*Registry
	gathered *prometheus.Registry

	mu     sync.Mutex
	labels map[string][]string
}

func newRegistry(gathered *prometheus.Registry) *Registry {
	gathered.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	r := &Registry{gathered: gathered, labels: map[string][]string{}}
	r.into = []*Registry{r}
	return r
}

func declare[C prometheus.Collector](r *Registry, name string, labels []string, collector C) C {
	for _, target := range r.into {
		target.gathered.MustRegister(collector)
		target.mu.Lock()
		target.labels[name] = labels
		target.mu.Unlock()
	}
	return collector
}

// Counter declares a counter, whose name should end in _total.
func (r *Registry) Counter(name, help string, labels ...string) *prometheus.CounterVec {
	return declare(r, name, labels, prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels))
}

// Gauge declares a gauge whose series stay once they are set. For those that come and go there is Levels.
func (r *Registry) Gauge(name, help string, labels ...string) *prometheus.GaugeVec {
	return declare(r, name, labels, prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, labels))
}

// Seconds declares a histogram of durations, whose name should end in _seconds.
func (r *Registry) Seconds(name, help string, labels ...string) *prometheus.HistogramVec {
	return declare(r, name, labels, prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: secondsBuckets}, labels))
}

// Levels declares a gauge whose series are all replaced at once.
func (r *Registry) Levels(name, help string, labels ...string) *Levels {
	return declare(r, name, labels, &Levels{desc: prometheus.NewDesc(name, help, labels, nil)})
}

// Declared returns yurt's own metrics with their labels, also those that have no series yet.
func (r *Registry) Declared() map[string][]string {
	r.mu.Lock()
	defer r.mu.Unlock()
	all := maps.Clone(r.labels)
	for name, labels := range all {
		all[name] = slices.Clone(labels)
	}
	return all
}

// Handler serves API or Node to Prometheus.
func (r *Registry) Handler() http.Handler {
	return promhttp.HandlerFor(r.gathered, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError, MaxRequestsInFlight: 4})
}

// Outcome is the value of a label that says how something ended: "ok", or the error's fault code.
func Outcome(err error) string {
	if err == nil {
		return "ok"
	}
	return string(fault.CodeOf(err))
}

// Bool is the value of a gauge that says yes or no.
func Bool(yes bool) float64 {
	if yes {
		return 1
	}
	return 0
}
