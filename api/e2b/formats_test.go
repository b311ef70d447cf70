package e2b

import (
	"testing"

	"github.com/yurt-sandbox/yurt/internal/control/sandboxes"
	"github.com/yurt-sandbox/yurt/internal/golden"
)

// The note is kept in a sandbox's record.
func TestFormatOfTheEgressNote(t *testing.T) {
	var secret rule
	secret.Transform.Headers = map[string]string{"X-Key": "value"}
	n := network{AllowOut: []string{"www.example.com"}, DenyOut: []string{"0.0.0.0/0"}, Rules: map[string][]rule{"www.example.com": {secret}}}
	egress, err := n.egress(new(true))
	if err != nil {
		t.Fatal(err)
	}
	golden.Bytes(t, "egress-note.json", []byte(egress.Note))

	secret.Transform.Headers["X-Key"], n.Public = redacted, new(true)
	shown, internet := networkOf(sandboxes.Sandbox{EgressNote: string(golden.Read(t, "egress-note.json"))})
	golden.Equal(t, shown, nil, n)
	golden.Equal(t, internet, nil, new(true))
}
