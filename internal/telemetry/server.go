package telemetry

import (
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"
)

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
