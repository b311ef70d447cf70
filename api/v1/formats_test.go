package v1

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/control"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/golden"
	"github.com/yurt-sandbox/yurt/vault"
)

// A signed URL must work on a replica of another release.
func TestFormatOfASignature(t *testing.T) {
	mock := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write([]byte(`{"data": {"hmac": "vault:v1:a2V5"}}`))
	}))
	defer mock.Close()
	keys, err := vault.NewAPI(vault.Config{Address: mock.URL}, "token")
	if err != nil {
		t.Fatal(err)
	}
	plane := control.New(control.Config{Vault: keys, Log: slog.New(slog.DiscardHandler)})
	defer plane.Close()
	signature, err := signedAPI{plane.Traffic}.sign(t.Context(), tracker.Ref{ID: "i1", Tenant: "acme"}, grant{method: "GET", user: "user", path: "/a file", expires: 1767323045})
	if err != nil {
		t.Fatal(err)
	}
	golden.Complete(t, golden.Files{"signature.json": signature})
}
