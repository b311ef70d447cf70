package api

import (
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/telemetry"
)

func TestCallsToNomadOverItsSocketAreMeasured(t *testing.T) {
	dir, err := os.MkdirTemp("", "api") // t.TempDir is too long for a socket
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(dir)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "Permission denied", http.StatusForbidden)
	}))
	_ = server.Listener.Close()
	if server.Listener, err = net.Listen("unix", filepath.Join(dir, "api.sock")); err != nil {
		t.Fatal(err)
	}
	server.Start()
	defer server.Close()

	client, err := newNomadClient(nomad.Config{Address: "unix://" + server.Listener.Addr().String()})
	if err != nil {
		t.Fatal(err)
	}
	if _, _, err := client.Nodes().List(nil); err == nil || !strings.Contains(err.Error(), "Permission denied") {
		t.Fatalf("the call gave %v", err)
	}
	metrics := httptest.NewRecorder()
	telemetry.API.Handler().ServeHTTP(metrics, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	if want := `yurt_dependency_calls_total{dependency="nomad",outcome="denied"}`; !strings.Contains(metrics.Body.String(), want) {
		t.Errorf("the metrics lack %s", want)
	}
}
