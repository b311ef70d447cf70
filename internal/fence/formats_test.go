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
)

// A node reads the API's records with a type of its own.
func TestFormatOfTheRecordsThatANodeReads(t *testing.T) {
	for _, c := range []struct {
		file       string
		generation int
		want       Verdict
	}{
		{"record-running.json", 3, Confirmed}, {"record-running.json", 2, Stale}, {"record-in-doubt.json", 3, Undecided},
		{"record-lost.json", 3, Undecided}, {"record-paused.json", 3, Stale}, {"record-moving.json", 3, Stale},
		{"record-resuming.json", 4, Undecided}, {"record-ended.json", 4, Stale}, {"28a3192/record.json", 4, Undecided},
	} {
		record := golden.From[json.RawMessage](t, "../catalog", c.file)
		mock := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			_ = json.NewEncoder(w).Encode(map[string]any{"Items": map[string]string{"version": "1", "value": string(record)}})
		}))
		t.Cleanup(mock.Close)
		w := NewWitness(t.TempDir(), "acme", "node")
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
