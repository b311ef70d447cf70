package auditlog

import (
	"context"
	"net/http"
	"regexp"
	"strings"
	"sync"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
)

var errBlocked = fault.New(fault.Unavailable, "the audit log cannot be written, so requests are refused until its sink is back; the API's log names the sink")

// request gathers an entry while its request is served. The entry is written when the reply
// begins, so a stream that lasts for hours is in the log from its start.
type request struct {
	log *Log

	mu      sync.Mutex
	entry   Entry
	written bool
}

type requestKey struct{}

// Handler lets next use this package's functions. A request gets an entry if next calls Begin for it.
func (l *Log) Handler(next http.Handler) http.Handler {
	if len(l.queues) == 0 {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		pending := &request{log: l, entry: Entry{Client: r.RemoteAddr, ForwardedFor: r.Header.Get("X-Forwarded-For")}}
		status := http.StatusInternalServerError // if it panics
		defer func() { pending.finish(status) }()
		next.ServeHTTP(telemetry.OnStatus(w, pending.finish), r.WithContext(context.WithValue(r.Context(), requestKey{}, pending)))
		status = http.StatusOK
	})
}

// Begin names what a request is about to do. If that could not be logged it fails, and the request must be refused.
func Begin(ctx context.Context, action, target string) error {
	Note(ctx, func(e *Entry) { e.Action, e.Target = action, target })
	if r, logged := ctx.Value(requestKey{}).(*request); logged && r.log.blocked() {
		return errBlocked
	}
	return nil
}

// Note changes the request's entry. It does nothing outside a request, or once the reply has begun.
func Note(ctx context.Context, change func(*Entry)) {
	if r, logged := ctx.Value(requestKey{}).(*request); logged {
		r.mu.Lock()
		defer r.mu.Unlock()
		if !r.written {
			change(&r.entry)
		}
	}
}

// NoteTarget names what a request is about, where its route does not.
func NoteTarget(ctx context.Context, target string) {
	Note(ctx, func(e *Entry) {
		if e.Target == "" {
			e.Target = target
		}
	})
}

func NoteCreated(ctx context.Context, id string) {
	Note(ctx, func(e *Entry) { e.Created = append(e.Created, id) })
}

// Fail notes the error that the request is answered with.
func Fail(ctx context.Context, err error) {
	Note(ctx, func(e *Entry) { e.setOutcome(err) })
}

// Aside runs work that a request sets off besides its own action, and gives that an entry of its own.
func Aside(ctx context.Context, e Entry, work func() error) error {
	r, logged := ctx.Value(requestKey{}).(*request)
	if !logged {
		return work()
	} else if r.log.blocked() {
		return errBlocked
	}
	err := work()
	r.mu.Lock()
	e.Client, e.ForwardedFor = r.entry.Client, r.entry.ForwardedFor
	r.mu.Unlock()
	e.setOutcome(err)
	r.log.add(e)
	return err
}

func (e *Entry) setOutcome(err error) {
	if e.Outcome = OK; err != nil {
		public := fault.Public(err)
		e.Outcome, e.Limit = string(public.Code), public.Limit
	}
}

var wildcard = regexp.MustCompile(`\{(\w+)\}`)

// TargetOf joins the values of the route's wildcards. One that takes the rest of the path is the guest's, and is left out.
func TargetOf(r *http.Request) string {
	var values []string
	for _, match := range wildcard.FindAllStringSubmatch(r.Pattern, -1) {
		values = append(values, r.PathValue(match[1]))
	}
	return strings.Join(values, "/")
}

func (r *request) finish(status int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.written {
		return
	}
	r.written, r.entry.Status = true, status
	switch {
	case r.entry.Action == "":
		return
	case r.entry.Outcome != "":
	case status < http.StatusBadRequest:
		r.entry.Outcome = OK
	default:
		r.entry.Outcome = "failed"
	}
	r.log.add(r.entry)
}
