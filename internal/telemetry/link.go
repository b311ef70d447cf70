package telemetry

import (
	"context"
	"net/http"
	"time"

	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
)

var (
	linkCalls   = API.Counter("yurt_link_calls_total", "Calls to nodes, by outcome: ok, canceled, or a fault's code.", "call", "outcome")
	linkSeconds = API.Seconds("yurt_link_call_seconds", "Time that calls to nodes took.", "call")
)

// CallNode counts and times a call over the link, and carries its trace to the node in header.
// An older node ignores that header, where it would refuse a field.
func CallNode(ctx context.Context, call string, header http.Header) End {
	began, end := time.Now(), End(endNothing)
	if inTrace(ctx) {
		ctx, end = start(ctx, "call "+call, trace.SpanKindClient)
		propagation.TraceContext{}.Inject(ctx, propagation.HeaderCarrier(header))
	}
	return func(err *error) {
		outcome := Outcome(*err)
		if *err != nil && canceled(ctx) {
			outcome = "canceled"
		}
		linkCalls.WithLabelValues(call, outcome).Inc()
		linkSeconds.WithLabelValues(call).Observe(time.Since(began).Seconds())
		end(err)
	}
}

// AnswerAPI is the node's end of CallNode. It goes on with the API's trace, if there is one, and replies with its phases.
func AnswerAPI(call string, next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, timings := WithTimings(extract(r.Context(), r.Header))
		end := End(endNothing)
		if inTrace(ctx) {
			ctx, end = start(ctx, "node "+call, trace.SpanKindServer)
		}
		defer end(nil)
		next(OnStatus(w, func(status int) {
			w.Header().Set(TimingHeader, timings.Header())
			if status >= http.StatusInternalServerError {
				trace.SpanFromContext(ctx).SetStatus(codes.Error, "")
			}
		}), r.WithContext(ctx))
	}
}

// extract leaves out tracestate, which is a caller's free text.
func extract(ctx context.Context, header http.Header) context.Context {
	const name = "traceparent"
	if tracer.Load() == nil {
		return ctx
	}
	return propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{name: header.Get(name)})
}
