package auditlog

import (
	"bytes"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

// memory is a sink that can be down.
type memory struct {
	mu      sync.Mutex
	down    bool
	entries []Entry
}

func (m *memory) write(lines [][]byte) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.down {
		return errors.New("down")
	}
	for _, line := range lines {
		var e Entry
		if err := json.Unmarshal(line, &e); err != nil || bytes.Count(line, []byte("\n")) != 1 {
			panic("not one line of JSON: " + string(line))
		}
		m.entries = append(m.entries, e)
	}
	return nil
}

func (m *memory) mend() {
	m.mu.Lock()
	m.down = false
	m.mu.Unlock()
	time.Sleep(2 * retryEvery)
	synctest.Wait()
}

func logTo(m *memory, lossy bool) *Log {
	return start([]*queue{newQueue(m, lossy, slog.New(slog.DiscardHandler))})
}

// call makes a request that a tenant's key, or with "" nobody's, has sent. It reports whether that was served.
func call(l *Log, tenant string) (served bool) {
	l.Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if served = Begin(r.Context(), "sandbox.list", "") == nil; served {
			Note(r.Context(), func(e *Entry) { e.Tenant = tenant })
		}
	})).ServeHTTP(httptest.NewRecorder(), &http.Request{})
	return served
}

func TestASinkThatStaysDownStopsRequestsAndLosesNoneThatWasServed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sink := &memory{down: true}
		l := logTo(sink, false)
		defer l.Close()
		for i := range maxBacklog + 3 {
			if served := call(l, "acme"); served != (i < maxBacklog) {
				t.Fatalf("request %d was served: %t", i, served)
			}
		}
		sink.mend()
		if last := sink.entries[len(sink.entries)-1]; len(sink.entries) != maxBacklog+1 || last.Action != "audit.gap" || last.Dropped != 3 {
			t.Errorf("the sink has %d entries, the last being %+v", len(sink.entries), last)
		}
		if !call(l, "acme") {
			t.Error("requests are refused although the sink is back")
		}
	})
}

func TestALossyLogServesAndSaysWhatItDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sink := &memory{down: true}
		l := logTo(sink, true)
		defer l.Close()
		for i := range maxBacklog + 7 {
			if !call(l, "acme") {
				t.Fatalf("request %d was refused", i)
			}
		}
		sink.mend()
		if last := sink.entries[len(sink.entries)-1]; len(sink.entries) != maxBacklog+1 || last.Dropped != 7 {
			t.Errorf("the sink has %d entries, the last being %+v", len(sink.entries), last)
		}
	})
}

func TestRequestsWithoutAKeyCannotFillTheBacklog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sink := &memory{down: true}
		l := logTo(sink, false)
		defer l.Close()
		for range maxBacklog + 1 {
			call(l, "")
		}
		served := call(l, "acme")
		if sink.mend(); !served || !slices.ContainsFunc(sink.entries, func(e Entry) bool { return e.Tenant == "acme" }) {
			t.Errorf("a tenant's request was not logged; served: %t", served)
		}
	})
}

func TestWhatASinkNeverTookEndsInTheOwnLog(t *testing.T) {
	var own bytes.Buffer
	l := start([]*queue{newQueue(&memory{down: true}, false, slog.New(slog.NewTextHandler(&own, nil)))})
	call(l, "acme")
	if l.Close(); !strings.Contains(own.String(), "sandbox.list") {
		t.Errorf("the API's log has %q", own.String())
	}
}

func TestAnEntryIsWrittenOnceWhenItsReplyBegins(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sink := new(memory)
		l := logTo(sink, false)
		defer l.Close()
		key := "e2b_" + strings.Repeat("ab", 20)
		mux := http.NewServeMux()
		mux.HandleFunc("/boxes/{id}/ports/{port}/{rest...}", func(w http.ResponseWriter, r *http.Request) {
			_ = Begin(r.Context(), "port.request", TargetOf(r))
			Fail(r.Context(), &fault.Error{Code: fault.LimitExceeded, Limit: "sandboxes"})
			w.WriteHeader(http.StatusTooManyRequests)
			if synctest.Wait(); len(sink.entries) != 1 {
				t.Errorf("%d entries while the reply goes on", len(sink.entries))
			}
			_, _ = w.Write([]byte("more"))
		})
		for _, path := range []string{"/boxes/" + key + "%0A/ports/80/private?token=x", "/healthz"} {
			l.Handler(mux).ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, path, nil))
		}
		synctest.Wait()
		if e := sink.entries[0]; len(sink.entries) != 1 || e.Target != "e2b_...\n/80" || e.Status != 429 || e.Outcome != "limit_exceeded" || e.Limit != "sandboxes" || e.Version != Version {
			t.Errorf("the entries are %+v", sink.entries)
		}
	})
}
