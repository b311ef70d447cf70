package telemetry

import (
	"context"
	"net/http"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
)

// tracer is nil while tracing is off.
var tracer atomic.Pointer[trace.Tracer]

// TraceTo makes the process trace through provider, or stop tracing if that is nil.
func TraceTo(provider trace.TracerProvider) {
	if provider == nil {
		tracer.Store(nil)
		return
	}
	tracer.Store(new(provider.Tracer("github.com/yurt-sandbox/yurt")))
}

// End ends a span. It takes the address of the work's error, so that it can be deferred, or nil.
// Only the error's fault code is recorded, since its text may hold a user's words.
type End func(*error)

func endNothing(*error) {}

// Span marks a piece of work within the trace that ctx is in. Outside of one it does nothing.
//
//	ctx, end := telemetry.Span(ctx, "vault.login")
//	defer end(&err)
func Span(ctx context.Context, name string) (context.Context, End) {
	if !inTrace(ctx) {
		return ctx, endNothing
	}
	return start(ctx, name, trace.SpanKindInternal)
}

func inTrace(ctx context.Context) bool {
	return tracer.Load() != nil && trace.SpanContextFromContext(ctx).IsSampled()
}

// Trace begins a trace, for work that no request asked for, such as a move.
func Trace(ctx context.Context, name string) (context.Context, End) {
	return start(trace.ContextWithSpanContext(ctx, trace.SpanContext{}), name, trace.SpanKindInternal)
}

var phaseSeconds = Both.Seconds("yurt_phase_seconds", "Time that each phase of a start, snapshot or pause took, with the phases within it.", "phase")

// Phase is a span that is also timed, for a histogram and for its request's Server-Timing header.
// Its name is a constant: one lower-case word, or several with "_".
func Phase(ctx context.Context, name string) (context.Context, End) {
	ctx, end := Span(ctx, name)
	began, leave := time.Now(), func() {}
	if timings := timingsOf(ctx); timings != nil {
		ctx, leave = context.WithValue(ctx, phaseKey{}, name), timings.enter(name)
	}
	return ctx, func(err *error) {
		leave()
		phaseSeconds.WithLabelValues(name).Observe(time.Since(began).Seconds())
		end(err)
	}
}

// Do runs work as a Phase.
func Do(ctx context.Context, name string, work func(context.Context) error) (err error) {
	ctx, end := Phase(ctx, name)
	defer end(&err)
	return work(ctx)
}

// Tag sets the attribute "yurt.KEY" of the span that ctx is in. The value must be an id or a name, never a user's text.
func Tag(ctx context.Context, key, value string) {
	if span := trace.SpanFromContext(ctx); span.IsRecording() {
		span.SetAttributes(attribute.String("yurt."+key, value))
	}
}

// Carry returns ctx within the trace and the timings of request, for work that outlives the request that began it.
func Carry(ctx, request context.Context) context.Context {
	if timings := timingsOf(request); timings != nil {
		ctx = context.WithValue(ctx, timingsKey{}, timings)
	}
	if span := trace.SpanFromContext(request); span.SpanContext().IsValid() {
		ctx = trace.ContextWithSpan(ctx, span)
	}
	return ctx
}

func start(ctx context.Context, name string, kind trace.SpanKind) (context.Context, End) {
	t := tracer.Load()
	if t == nil {
		return ctx, endNothing
	}
	ctx, span := (*t).Start(ctx, name, trace.WithSpanKind(kind))
	return ctx, func(err *error) {
		if err != nil && *err != nil {
			span.SetStatus(codes.Error, Outcome(*err))
		}
		span.End()
	}
}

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
