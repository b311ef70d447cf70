package telemetry

import (
	"context"
	"errors"
	"net/http"
	"time"

	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
)

var (
	dependencyCalls = Both.Counter("yurt_dependency_calls_total",
		"Calls to Nomad, Vault and the store, by outcome: ok, denied, error or canceled.", "dependency", "outcome")
	dependencySeconds = Both.Seconds("yurt_dependency_call_seconds",
		"Time that calls to Nomad, Vault and the store took, without Nomad's blocking queries.", "dependency")
)

// OnCall is told of each call to a dependency. A helper process, which serves no metrics,
// sets it before its first call. Its parent then reports them with CountCalls and TimeCall.
var OnCall func(outcome string, took time.Duration)

func CountCalls(dependency, outcome string, count int) {
	dependencyCalls.WithLabelValues(dependency, outcome).Add(float64(count))
}

func TimeCall(dependency string, took time.Duration) {
	dependencySeconds.WithLabelValues(dependency).Observe(took.Seconds())
}

// Reach counts, times and traces one call to a dependency. The result takes whether the dependency failed.
func Reach(ctx context.Context, dependency, action string) (done func(failed bool)) {
	end := reach(ctx, dependency, action, true)
	return func(failed bool) {
		if failed {
			end("error")
		} else {
			end("ok")
		}
	}
}

func reach(ctx context.Context, dependency, action string, timed bool) func(outcome string) {
	began, traced, end := time.Now(), inTrace(ctx), End(endNothing)
	if traced {
		ctx, end = start(ctx, dependency+" "+action, trace.SpanKindClient)
	}
	return func(outcome string) {
		if outcome == "error" && canceled(ctx) {
			outcome = "canceled"
		}
		took := time.Since(began)
		CountCalls(dependency, outcome, 1)
		if timed {
			TimeCall(dependency, took)
		}
		if OnCall != nil {
			OnCall(outcome, took)
		}
		if traced && outcome != "ok" {
			trace.SpanFromContext(ctx).SetStatus(codes.Error, outcome)
		}
		end(nil)
	}
}

// canceled tells a caller that left from one that ran out of patience, for which the other side is to blame.
func canceled(ctx context.Context) bool { return errors.Is(ctx.Err(), context.Canceled) }

// Transport is Reach for every request through next. It records no path, since those name secrets.
func Transport(dependency string, next http.RoundTripper) http.RoundTripper {
	return transport{dependency, next}
}

type transport struct {
	dependency string
	next       http.RoundTripper
}

func (t transport) RoundTrip(r *http.Request) (*http.Response, error) {
	blocking := r.URL.Query().Has("index")
	end := reach(r.Context(), t.dependency, r.Method, !blocking)
	reply, err := t.next.RoundTrip(r)
	switch {
	case err != nil || reply.StatusCode >= http.StatusInternalServerError || reply.StatusCode == http.StatusTooManyRequests:
		end("error")
	case reply.StatusCode == http.StatusForbidden || reply.StatusCode == http.StatusUnauthorized:
		end("denied")
	default:
		end("ok")
	}
	return reply, err
}

func (t transport) CloseIdleConnections() { (&http.Client{Transport: t.next}).CloseIdleConnections() }
