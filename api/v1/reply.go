package v1

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/yurt-sandbox/yurt/api/internal/rest"
	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/auditlog"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest/envd"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

const (
	codeMethodNotAllowed fault.Code = "method_not_allowed"
	codeBadRange         fault.Code = "bad_range"
)

// keepaliveInterval is below the idle timeout of common proxies.
const keepaliveInterval = 15 * time.Second

// reply sends value, or no content if that is nil. If err is set, reply sends nothing and returns err.
func (c call) reply(value any, err error) error {
	switch {
	case err != nil:
	case value == nil:
		c.w.WriteHeader(http.StatusNoContent)
	default:
		rest.WriteJSON(c.w, http.StatusOK, value)
	}
	return err
}

// replyAt sends a resource that the call made, with its path.
func (c call) replyAt(status int, location string, value any) error {
	c.w.Header().Set("Location", location)
	rest.WriteJSON(c.w, status, value)
	return nil
}

func (c call) fail(err error) {
	code := fault.CodeOf(err)
	status := code.Status()
	switch code {
	case codeMethodNotAllowed:
		status = http.StatusMethodNotAllowed
	case codeBadRange:
		status = http.StatusRequestedRangeNotSatisfiable
	case fault.Unauthenticated:
		c.w.Header().Set("WWW-Authenticate", "Bearer")
	case fault.LimitExceeded:
		c.w.Header().Set("Retry-After", "1")
	}
	auditlog.Fail(c.Context(), err)
	rest.WriteJSON(c.w, status, c.errorOf(err))
}

// errorOf returns what the caller may see of err, and logs what only the operator may.
func (c call) errorOf(err error) *model.Error {
	public := fault.Public(err)
	if c.Context().Err() == nil {
		switch public.Code {
		case fault.Internal:
			slog.ErrorContext(c.Context(), "request failed", "route", c.Pattern, "sandbox", c.id(), "error", err)
		case fault.Unavailable, fault.StartFailed:
			slog.WarnContext(c.Context(), "request failed", "route", c.Pattern, "sandbox", c.id(), "error", err)
		}
	}
	shown := &model.Error{Code: string(public.Code), Message: public.Message, Limit: public.Limit}
	switch {
	case errors.Is(err, envd.ErrNoProgram):
		shown.Code = model.CodeProgramNotFound
	case errors.Is(err, envd.ErrNotExecutable):
		shown.Code = model.CodeNotExecutable
	case errors.Is(err, envd.ErrOverdue):
		shown.Code = model.CodeCommandOverdue
	}
	return shown
}

// download streams what a guest chose, in a way that no browser renders. A size below zero is unknown.
func download(w http.ResponseWriter, contentType string, content io.ReadCloser, size int64) {
	defer content.Close()
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Content-Disposition", "attachment")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if size >= 0 {
		w.Header().Set("Content-Length", strconv.FormatInt(size, 10))
	}
	if w.Header().Get("Content-Range") != "" {
		w.WriteHeader(http.StatusPartialContent)
	}
	if err := relay(flushing{w}, content, size); err != nil {
		// The status has been sent. Only a broken connection can still say that this is not all.
		panic(http.ErrAbortHandler)
	}
}

// relay passes a stream on as it comes, but buffers a file of known size: the link to the node gives
// 16 KiB at a time, and a write for each would wake the client as often.
func relay(w io.Writer, content io.Reader, size int64) error {
	if size <= 0 {
		_, err := io.Copy(w, content)
		return err
	}
	gathered := bufio.NewWriterSize(w, int(min(size, 256<<10)))
	_, err := gathered.ReadFrom(content)
	return errors.Join(err, gathered.Flush())
}

type flushing struct{ w http.ResponseWriter }

func (f flushing) Write(p []byte) (int, error) {
	n, err := f.w.Write(p)
	if err != nil {
		return n, err
	}
	return n, http.NewResponseController(f.w).Flush()
}

// eventStream is a reply of one JSON event on each line, with keepalives between them.
type eventStream struct {
	mu      sync.Mutex
	encoder *json.Encoder
	stop    context.CancelFunc
	pinger  sync.WaitGroup
}

// startEvents sends the first event. The handler must call close before it returns.
func startEvents(w http.ResponseWriter, first any) *eventStream {
	w.Header().Set("Content-Type", "application/x-ndjson")
	w.Header().Set("X-Accel-Buffering", "no")
	ctx, stop := context.WithCancel(context.Background())
	s := &eventStream{encoder: json.NewEncoder(flushing{w}), stop: stop}
	s.send(first)
	keepalive := map[string]string{"type": model.EventKeepalive}
	s.pinger.Go(func() { wait.Every(ctx, keepaliveInterval, func() { s.send(keepalive) }) })
	return s
}

// send waits for a slow caller, and says whether it is still there.
func (s *eventStream) send(event any) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.encoder.Encode(event) == nil
}

func (s *eventStream) close() {
	s.stop()
	s.pinger.Wait()
}

func orEmpty(list []string) []string { return append([]string{}, list...) }
