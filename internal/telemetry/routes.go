package telemetry

import (
	"bufio"
	"net"
	"net/http"
	"strconv"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
)

// statusLeft is the status, after nginx, of a request whose caller left before it was answered.
const statusLeft = 499

var (
	requests = API.Counter("yurt_http_requests_total",
		"Requests to the API, by route and status. 499 is a caller that left first.", "route", "code")
	requestSeconds = API.Seconds("yurt_http_request_seconds",
		"Time until the status of a reply, so a stream counts only until it begins.", "route")
	proxied = API.Counter("yurt_http_proxied_total",
		"Requests that are meant for a guest's agent or port, by the class of their status, which the guest may have chosen.", "target", "class")
)

// Route counts, times and traces the requests of one route of the API. A POST that succeeds gets a Server-Timing header.
func Route(pattern string, next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		began := time.Now()
		var timings *Timings
		if r.Method == http.MethodPost {
			ctx, t := WithTimings(r.Context())
			r, timings = r.WithContext(ctx), t
		}
		watch(w, r, pattern, next, func(status int) {
			requests.WithLabelValues(pattern, strconv.Itoa(status)).Inc()
			requestSeconds.WithLabelValues(pattern).Observe(time.Since(began).Seconds())
			if timings != nil && status/100 == 2 {
				w.Header().Set(TimingHeader, timings.Header())
			}
		})
	}
}

// Proxied is Route for what goes on to a guest, whose errors and delays are not the API's.
func Proxied(target string, next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		watch(w, r, "proxy to "+target, next, func(status int) {
			proxied.WithLabelValues(target, strconv.Itoa(min(status/100, 5))+"xx").Inc()
		})
	}
}

// watch serves a request within a span, and calls answered once, just before the status is sent.
func watch(w http.ResponseWriter, r *http.Request, name string, next http.HandlerFunc, answered func(status int)) {
	var span trace.Span
	if tracer.Load() != nil {
		ctx, end := start(extract(r.Context(), r.Header), name, trace.SpanKindServer)
		defer end(nil)
		r, span = r.WithContext(ctx), trace.SpanFromContext(ctx)
	}
	watched := &statusWriter{ResponseWriter: w, answered: func(status int) {
		if r.Context().Err() != nil {
			status = statusLeft
		}
		answered(status)
		if span != nil {
			span.SetAttributes(attribute.Int("http.response.status_code", status))
			if status >= http.StatusInternalServerError {
				span.SetStatus(codes.Error, "")
			}
		}
	}}
	defer watched.note(http.StatusInternalServerError) // a panic
	next(watched, r)
	watched.note(http.StatusOK)
}

// OnStatus returns w with a hook: answered is called once, just before the reply's status is sent.
func OnStatus(w http.ResponseWriter, answered func(status int)) http.ResponseWriter {
	return &statusWriter{ResponseWriter: w, answered: answered}
}

// statusWriter learns a reply's status, in whichever way the handler begins it.
type statusWriter struct {
	http.ResponseWriter
	answered func(status int) // nil once it has been called
}

func (w *statusWriter) note(status int) {
	if answered := w.answered; answered != nil {
		w.answered = nil
		answered(status)
	}
}

func (w *statusWriter) WriteHeader(status int) {
	if status >= http.StatusOK || status == http.StatusSwitchingProtocols {
		w.note(status)
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *statusWriter) Write(p []byte) (int, error) {
	w.note(http.StatusOK)
	return w.ResponseWriter.Write(p)
}

func (w *statusWriter) FlushError() error {
	w.note(http.StatusOK)
	return http.NewResponseController(w.ResponseWriter).Flush()
}

func (w *statusWriter) Flush() { _ = w.FlushError() }

func (w *statusWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err == nil {
		w.note(http.StatusSwitchingProtocols)
	}
	return conn, buffered, err
}

func (w *statusWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
