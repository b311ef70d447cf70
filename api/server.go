package api

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/yurt-sandbox/yurt/internal/telemetry"
	"github.com/yurt-sandbox/yurt/internal/telemetry/otlp"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

const (
	// drainFor is how long requests may go on once the replica is told to stop. Streams have no
	// end to wait for, so they are cut after it; their commands run on.
	drainFor = 3 * time.Second
	// undoFor is how long requests that were cut then have to undo their work.
	undoFor = 10 * time.Second
)

// listen opens the listeners, so that a port in use or a bad certificate is an error at the start.
func listen(config Config) (listeners []net.Listener, err error) {
	hasFiles := config.TLSCert != "" || config.TLSKey != ""
	switch {
	case config.Listen == "" && config.TLSListen == "":
		return nil, errors.New("the API needs an address to listen on")
	case config.TLSListen == "" && hasFiles:
		return nil, errors.New("a TLS certificate was given, but no address to serve it on")
	case config.TLSListen != "" && (config.TLSCert == "" || config.TLSKey == ""):
		return nil, errors.New("serving TLS needs a certificate and its key")
	}
	if config.TLSListen != "" {
		cert := &certificate{certFile: config.TLSCert, keyFile: config.TLSKey}
		if _, err := cert.get(nil); err != nil {
			return nil, fmt.Errorf("load the TLS certificate: %w", err)
		}
		listener, err := tls.Listen("tcp", config.TLSListen, &tls.Config{
			MinVersion:     tls.VersionTLS12,
			GetCertificate: cert.get,
			NextProtos:     []string{"h2", "http/1.1"},
		})
		if err != nil {
			return nil, err
		}
		listeners = append(listeners, listener)
	}
	if config.Listen != "" {
		listener, err := net.Listen("tcp", config.Listen)
		if err != nil {
			closeAll(listeners)
			return nil, err
		}
		listeners = append(listeners, listener)
	}
	return listeners, nil
}

func closeAll(listeners []net.Listener) {
	for _, listener := range listeners {
		_ = listener.Close()
	}
}

// serve answers on the listeners until ctx ends or one of them fails.
func serve(ctx context.Context, listeners []net.Listener, handler http.Handler, log *slog.Logger) error {
	requestCtx, cutRequests := context.WithCancel(context.WithoutCancel(ctx))
	defer cutRequests()
	var inFlight sync.RWMutex // each request holds it for reading
	// There is no limit on reading or writing, which would cut uploads and streams.
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			inFlight.RLock()
			defer inFlight.RUnlock()
			handler.ServeHTTP(w, r)
		}),
		BaseContext:       func(net.Listener) context.Context { return requestCtx },
		ReadHeaderTimeout: 30 * time.Second,
		IdleTimeout:       10 * time.Minute, // longer than clients and load balancers keep a connection
		MaxHeaderBytes:    128 << 10,
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	failed := make(chan error, len(listeners))
	for _, listener := range listeners {
		log.Info("serving", "address", listener.Addr().String())
		go func() { failed <- server.Serve(listener) }()
	}
	var err error
	select {
	case <-ctx.Done():
	case err = <-failed:
	}

	draining, cancel := context.WithTimeout(requestCtx, drainFor)
	defer cancel()
	_ = server.Shutdown(draining) // running out of time is expected
	_ = server.Close()
	cutRequests()
	ended := wait.AtMost(undoFor, func() {
		inFlight.Lock()
		defer inFlight.Unlock()
	})
	if !ended {
		log.Warn("stopping with requests still in flight")
	}
	return err
}

// certificate is a key pair on disk, which is read again after a renewal.
type certificate struct {
	certFile, keyFile string

	mu       sync.Mutex
	modified [2]time.Time
	pair     *tls.Certificate
}

func (c *certificate) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	// A renewal replaces the files one by one. The old pair serves until the new one is whole.
	if err := c.refresh(); c.pair == nil {
		return nil, err
	}
	return c.pair, nil
}

func (c *certificate) refresh() error {
	var modified [2]time.Time
	for i, path := range []string{c.certFile, c.keyFile} {
		info, err := os.Stat(path)
		if err != nil {
			return err
		}
		modified[i] = info.ModTime()
	}
	if modified == c.modified {
		return nil
	}
	pair, err := tls.LoadX509KeyPair(c.certFile, c.keyFile)
	if err == nil {
		c.modified, c.pair = modified, &pair
	}
	return err
}

var readyLevel = telemetry.API.Levels("yurt_api_ready", "1 if the replica should be sent requests, else 0.")

// probes are a replica's answers to /healthz and /readyz. Neither asks Vault or the store: all replicas
// would fail at once, though commands in running sandboxes need neither.
type probes struct{ healthy, ready telemetry.Probe }

// newProbes takes the context whose end tells the replica to stop.
func newProbes(ctx context.Context, inTouch func() bool, link telemetry.Probe) probes {
	healthy := func() error {
		if !inTouch() {
			return errors.New("out of touch with Nomad")
		}
		return nil
	}
	return probes{healthy, func() error {
		if ctx.Err() != nil {
			return errors.New("the replica is stopping")
		}
		return errors.Join(healthy(), link())
	}}
}

// monitor serves the replica's metrics and exports its traces, as far as config asks, until stop is called.
func monitor(config Config, p probes, log *slog.Logger) (stop func(), err error) {
	stopTracing, err := otlp.Start("yurt-api", config.Version, config.OTLPEndpoint, log)
	if err != nil || config.MetricsListen == "" {
		return stopTracing, err
	}
	telemetry.Announce("api", config.Version)
	readyLevel.Follow(func(add telemetry.Add) { add(telemetry.Bool(p.ready() == nil)) })
	stopServing, err := telemetry.API.Listen(config.MetricsListen, p.healthy, p.ready, log)
	if err != nil {
		stopTracing()
		return nil, err
	}
	return func() {
		stopServing()
		stopTracing()
	}, nil
}
