package bench

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/api/client"
	"github.com/yurt-sandbox/yurt/api/model"
)

func clientOf(t *testing.T, handler http.Handler) *client.Client {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	api, err := client.New(server.URL, "key")
	if err != nil {
		t.Fatal(err)
	}
	return api
}

func TestInterruptedCreateIsCleanedUp(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	var destroyed atomic.Bool
	mux := http.NewServeMux()
	mux.HandleFunc("POST /v1/sandboxes", func(http.ResponseWriter, *http.Request) {
		interrupt()
		panic(http.ErrAbortHandler)
	})
	mux.HandleFunc("GET /v1/sandboxes", func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.FormValue("metadata"), Label+"=") {
			fmt.Fprint(w, `{"sandboxes": [{"id": "unanswered"}]}`)
		}
	})
	mux.HandleFunc("DELETE /v1/sandboxes/unanswered", func(http.ResponseWriter, *http.Request) { destroyed.Store(true) })
	if _, err := Run(ctx, clientOf(t, mux), Options{}); !errors.Is(err, context.Canceled) || !destroyed.Load() {
		t.Errorf("got %v; destroyed: %v", err, destroyed.Load())
	}
}

func TestTimeReadsPhasesBesideAProxysOwn(t *testing.T) {
	api := clientOf(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header()["Server-Timing"] = []string{`claim;dur=1.5, cache;desc="hit", odd;dur=NaN`, "record; dur=2"}
		fmt.Fprint(w, "{}")
	}))
	timing, err := Time(t.Context(), func(ctx context.Context) error { _, err := api.Create(ctx, model.CreateRequest{}, ""); return err })
	want := []client.Phase{{Name: "claim", Took: 1500 * time.Microsecond}, {Name: "record", Took: 2 * time.Millisecond}}
	if err != nil || !slices.Equal(timing.Phases, want) {
		t.Errorf("got %v, %v; want %v", timing.Phases, err, want)
	}
}
