package auditlog

import (
	"testing"

	"github.com/yurt-sandbox/yurt/internal/golden"
)

func TestFormats(t *testing.T) {
	golden.Complete(t, golden.Files{"entry.json": Entry{
		Version: Version, ID: "request", Time: golden.Time(1), Replica: "replica", Client: "192.0.2.1", ForwardedFor: "192.0.2.2",
		Tenant: "acme", KeyID: "key", KeyName: "ci", Via: ViaKey, Action: "create", Target: "target", Created: []string{"i1"}, Secrets: []string{"token"},
		Outcome: "limit_exceeded", Status: 429, Limit: "sandboxes", Dropped: 2,
	}})
}
