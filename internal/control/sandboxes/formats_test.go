package sandboxes

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/idempotency"
	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/golden"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

// A retry is told from another request by an HMAC of the CreateRequest's JSON. So even the order of its fields, and a
// new one that is not omitted when empty, change the format: a retry across that upgrade would be refused as a conflict.
func TestFormatOfACreatesFingerprint(t *testing.T) {
	full := CreateRequest{
		Template: "app", Pool: "pool", Options: spec.Options{Timeout: time.Hour, Env: map[string]string{"NAME": "value"}, Lifecycle: spec.LifecycleRequest{SnapshotEvery: new(time.Minute), PauseAtTimeout: new(true), PauseAfterIdle: new(time.Duration(0)), WakeOnRequest: new(false)}}, Metadata: map[string]string{"user": "ada"},
		VCPUs: 2, MemoryMiB: 512, DiskMiB: 4096, Ingress: spec.Ingress{Private: true, Host: "localhost:${PORT}", TLSPorts: []int{8443}},
		Egress: Egress{
			Request:    golden.From[policy.Request](t, "../../egress/policy", "request.json"),
			HeaderSets: map[string]map[string]string{"www.example.com": {"X-Key": "value"}}, Note: "note", Amend: true,
		},
		Snapshot: "snapshot", FromDisk: true, IdempotencyKey: "once",
	}
	var fields map[string]any
	if body, err := full.fingerprinted(); err != nil || json.Unmarshal(body, &fields) != nil {
		t.Fatal(err)
	}
	golden.Written(t, golden.Files{"create.json": fields, "fingerprint.json": fingerprintOf(t, full)})
}

func TestFormatOfTheFirstReleasesFingerprint(t *testing.T) {
	r := CreateRequest{IdempotencyKey: "once"}
	body, err := r.fingerprinted()
	if err != nil {
		t.Fatal(err)
	}
	golden.Bytes(t, "28a3192/create.json", body)
	golden.Written(t, golden.Files{"28a3192/fingerprint.json": fingerprintOf(t, r)})
}

// fingerprintOf returns the path and the fingerprint that a create writes to Nomad, which refuses them.
func fingerprintOf(t *testing.T, r CreateRequest) map[string]string {
	var written nomad.Variable
	mock := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = json.NewDecoder(r.Body).Decode(&written)
		w.WriteHeader(http.StatusForbidden)
	}))
	defer mock.Close()
	client, err := nomad.NewClient(&nomad.Config{Address: mock.URL})
	if err != nil {
		t.Fatal(err)
	}
	s := &Service{Idempotency: &idempotency.Keys{Table: nomadvar.NewTable[idempotency.Request](client, nil, idempotency.Prefix, nil)}}
	_, refusal := s.createOnce(t.Context(), auth.Caller{Tenant: "acme"}, r)
	var value map[string]string
	if err := json.Unmarshal([]byte(written.Items["value"]), &value); err != nil {
		t.Fatal(err, refusal)
	}
	return map[string]string{"path": written.Path, "fingerprint": value["fingerprint"]}
}

func TestFormatOfAPolicysDigest(t *testing.T) {
	golden.Complete(t, golden.Files{
		"policy-digests.json": []string{digestOf(policy.Policy{}), digestOf(golden.From[policy.Policy](t, "../../egress/policy", "policy.json"))},
	})
}
