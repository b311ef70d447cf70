package fence

import (
	"encoding/json"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/lifecycle"
)

func TestAVMThatIsAheadOfItsRecordIsNotStale(t *testing.T) {
	for record, want := range map[string]lifecycle.Verdict{
		`{"generation":2,"issued":2}`:                  lifecycle.Confirmed,
		`{"generation":3,"issued":3}`:                  lifecycle.Stale,
		`{"state":"paused","generation":1,"issued":2}`: lifecycle.Stale,
		`{"state":"paused","generation":1,"issued":1}`: lifecycle.Undecided,
		`{}`:                lifecycle.Undecided,
		`{"state":"ended"}`: lifecycle.Stale,
	} {
		secrets, err := os.MkdirTemp("", "fence") // t.TempDir is too long for a socket
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = os.RemoveAll(secrets) })
		listener, err := net.Listen("unix", filepath.Join(secrets, SocketFile))
		if err == nil {
			err = os.WriteFile(filepath.Join(secrets, TokenFile), nil, 0o600)
		}
		if err != nil {
			t.Fatal(err)
		}
		server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { //nolint:gosec // It is a test's.
			_ = json.NewEncoder(w).Encode(map[string]any{"Items": map[string]string{"version": formatVersion, "value": record}})
		})}}
		server.Start()
		t.Cleanup(server.Close)
		if got, err := NewReader(secrets, "acme", "n1").Verdict(t.Context(), "i1", 2); got != want || err != nil {
			t.Errorf("generation 2 by the record %s: %d, %v; want %d", record, got, err, want)
		}
	}
}
