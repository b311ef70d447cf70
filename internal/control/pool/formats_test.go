package pool

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/golden"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

// If the same job got another revision, replicas of two releases would replace each other's slots.
func TestFormatOfASlotsMeta(t *testing.T) {
	var dispatched nomad.JobDispatchRequest
	mock := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = json.NewDecoder(r.Body).Decode(&dispatched)
		_, _ = w.Write([]byte("{}"))
	}))
	defer mock.Close()
	client, err := nomad.NewClient(&nomad.Config{Address: mock.URL})
	if err != nil {
		t.Fatal(err)
	}
	p := readPool(golden.From[*nomad.Job](t, ".", "pool-job.json"))
	if p.Problem != "" || p.Warm != 2 || p.Retention == nil || *p.Retention != 48*time.Hour || p.Shape != (spec.Shape{Template: "app", VCPUs: 2, MemoryMiB: 512, DiskMiB: 2048}) {
		t.Errorf("the pool is %+v", p)
	}
	p.Build = "build"
	if _, _, err := New(client, nil, nil, nil, nil).MakeSlot(t.Context(), p, ColdPrefix); err != nil {
		t.Fatal(err)
	}
	golden.Complete(t, golden.Files{
		"slot-meta.json":     dispatched.Meta,
		"slot-prefixes.json": []string{ColdPrefix, customPrefix, slotPrefix, PrimerPrefix, ReservedPrefix},
	})
}
