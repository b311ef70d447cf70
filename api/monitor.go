package api

import (
	"context"
	"errors"
	"log/slog"

	"github.com/yurt-sandbox/yurt/internal/telemetry"
	"github.com/yurt-sandbox/yurt/internal/telemetry/otlp"
)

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
