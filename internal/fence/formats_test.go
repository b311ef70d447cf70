package fence

import (
	"context"
	"encoding/json"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/golden"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
)

// A node reads the API's records with a type of its own.
func TestFormatOfTheRecordsThatANodeReads(t *testing.T) {
	for _, c := range []struct {
		file       string
		generation int
		want       lifecycle.Verdict
	}{
		{"record-running.json", 3, lifecycle.Confirmed}, {"record-running.json", 2, lifecycle.Stale}, {"record-in-doubt.json", 3, lifecycle.Undecided},
		{"record-lost.json", 3, lifecycle.Undecided}, {"record-paused.json", 3, lifecycle.Stale}, {"record-moving.json", 3, lifecycle.Stale},
		{"record-resuming.json", 4, lifecycle.Undecided}, {"record-ended.json", 4, lifecycle.Stale}, {"28a3192/record.json", 4, lifecycle.Undecided},
	} {
		record := golden.From[json.RawMessage](t, "../lifecycle", c.file)
		mock := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			_ = json.NewEncoder(w).Encode(map[string]any{"Items": map[string]string{"version": "1", "value": string(record)}})
		}))
		t.Cleanup(mock.Close)
		w := NewReader(t.TempDir(), "acme", "node")
		w.transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", mock.Listener.Addr().String())
		}
		if err := os.WriteFile(filepath.Join(w.secrets, TokenFile), nil, 0o600); err != nil {
			t.Fatal(err)
		}
		if got, err := w.Verdict(t.Context(), "i1", c.generation); got != c.want || err != nil {
			t.Errorf("generation %d by %s: %d, %v; want %d", c.generation, c.file, got, err, c.want)
		}
	}
}
