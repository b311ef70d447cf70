// Package telemetry is where yurt's packages declare their metrics and mark their spans.
//
// A label's values must be few, and none may come from a guest or straight from a request:
// tenants, pools and fault codes will do, but no sandbox's id and no host's name.
package telemetry

import (
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

// Each program serves its own registry, whatever else is linked into it.
var (
	// API has the metrics of a replica of the API.
	API = newRegistry()
	// Node has the metrics of a node's plugin.
	Node = newRegistry()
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

func newRegistry() *Registry {
	gathered := prometheus.NewRegistry()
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

// Declared returns yurt's own metrics with their labels, also those that have no series yet. Do not change the lists.
func (r *Registry) Declared() map[string][]string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.labels)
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

// Clear drops all series. What only the leader knows is cleared when a replica stops being the leader.
func (l *Levels) Clear() { l.source.Store(nil) }

func (l *Levels) Describe(out chan<- *prometheus.Desc) { out <- l.desc }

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

var buildInfo = Both.Gauge("yurt_build_info", "Always 1. The labels say which program this is: api or node.", "program", "version")

// Announce tells scrapers which program this is.
func Announce(program, version string) { buildInfo.WithLabelValues(program, version).Set(1) }

// Probe answers a load balancer or a health check: 200 if it returns nil, else 503 with the error's text.
type Probe func() error

func (p Probe) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	if err := p(); err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ok")
}

// Listen serves /metrics, /healthz and /readyz at address, in plain HTTP and to anybody, until stop is called.
func (r *Registry) Listen(address string, healthy, ready Probe, log *slog.Logger) (stop func(), err error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("serve metrics: %w", err)
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", r.Handler())
	mux.Handle("GET /healthz", healthy)
	mux.Handle("GET /readyz", ready)
	server := &http.Server{
		Handler: mux, ReadTimeout: 30 * time.Second, WriteTimeout: time.Minute, IdleTimeout: 5 * time.Minute, MaxHeaderBytes: 16 << 10,
		ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	go func() { _ = server.Serve(listener) }()
	log.Info("serving metrics", "address", listener.Addr().String())
	return func() { _ = server.Close() }, nil
}
