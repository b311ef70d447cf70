package audit

import (
	"path/filepath"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/golden"
)

func TestFormats(t *testing.T) {
	decision := Decision{
		Version: Version, Time: golden.Time(1), Sandbox: "i1", Verdict: Allow, Protocol: HTTPS, Host: "api.example.com", Port: 443,
		Address: "192.0.2.1", Method: "POST", Path: "/v1/things", Rule: "*.example.com", Reason: "a reason",
		Secrets: []string{"token"}, Env: map[string]string{"token": "TOKEN"}, HeaderSet: "headers-1-a", Omitted: 2,
	}
	old := decision
	old.Omitted = 0
	golden.Complete(t, golden.Files{
		"decision.json": decision,
		"outbound.json": Outbound{
			Version: outboundVersion, Count: 7, Hosts: map[string]int{"api.example.com:443": 6}, Latest: []Decision{decision},
			Open: []string{"db.example.com:5432"}, Gaps: 3,
		},
		"verdicts.json":  []Verdict{Allow, Deny, Failed},
		"protocols.json": []Protocol{DNS, TCP, TLS, HTTP, HTTPS},
	})
	golden.Opens(t, golden.Files{"28a3192/outbound.json": Outbound{Count: 7, Latest: []Decision{old}}})

	golden.Bytes(t, "log.jsonl", encode(decision))
	for name, want := range map[string]Decision{"log.jsonl": decision, "28a3192/log.jsonl": old} {
		got, err := Read(filepath.Join(golden.Dir(t, name, "log"), "log"))
		golden.Equal(t, got, err, []Decision{want})
	}
}
