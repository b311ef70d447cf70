package bucket_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/needs"
)

// throttling answers the first requests with an error of S3's, and counts them all.
func throttling(t *testing.T, refusals int32, status int, code string) (location string, requests *atomic.Int32) {
	requests = new(atomic.Int32)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case requests.Add(1) <= refusals:
			w.WriteHeader(status)
			fmt.Fprintf(w, "<Error><Code>%s</Code></Error>", code)
		case r.Method == http.MethodDelete:
			w.WriteHeader(http.StatusNoContent)
		default:
			w.Header().Set("Last-Modified", "Fri, 02 Jan 2026 03:04:05 GMT")
			fmt.Fprint(w, "<ListBucketResult></ListBucketResult>")
		}
	}))
	t.Cleanup(server.Close)
	return "s3://bucket?endpoint=" + server.URL, requests
}

func TestS3IsAskedAgainWhileItSaysSlowDown(t *testing.T) {
	needs.Long(t, "waits for several retries")
	t.Setenv("AWS_ACCESS_KEY_ID", "id")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "secret")
	location, requests := throttling(t, 4, http.StatusServiceUnavailable, "SlowDown")
	b := open(t, location)
	for name, call := range map[string]func() error{
		"put":     func() error { return b.Put(t.Context(), "a/b", []byte("data")) },
		"get":     func() error { _, err := get(t, b, "a/b"); return err },
		"list":    func() error { _, err := b.List(t.Context(), "a/"); return err },
		"walk":    func() error { _, err := b.Walk(t.Context(), "a/"); return err },
		"folders": func() error { _, err := b.Folders(t.Context()); return err },
		"delete":  func() error { return b.Delete(t.Context(), "a/b") },
	} {
		requests.Store(0)
		if err := call(); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}

	// A store that is down must not hold its callers up.
	location, requests = throttling(t, 100, http.StatusServiceUnavailable, "ServiceUnavailable")
	if err := open(t, location).Put(t.Context(), "a/b", nil); err == nil || requests.Load() > 3 {
		t.Errorf("got %v after %d requests", err, requests.Load())
	}
}
