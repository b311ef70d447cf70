package driver

import (
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/golden"
)

func TestFormats(t *testing.T) {
	want := grant{Version: grantVersion, TaskID: "task", Boot: "boot", IdentityFile: "/alloc/node.jwt", Address: "192.0.2.1"}
	golden.Complete(t, golden.Files{"grant.json": want, "handle-version.json": handleVersion})
	got, err := (&nodeIdentity{dir: golden.Dir(t, "grant.json", "grant.json")}).grant()
	golden.Equal(t, got, err, want)

	meta := golden.From[map[string]string](t, "../internal/control/pool", "slot-meta.json")
	for _, variable := range []string{poolVariable, revisionVariable, buildVariable} {
		if meta[strings.TrimPrefix(variable, "NOMAD_META_")] == "" {
			t.Errorf("a slot's meta %v does not give %s", meta, variable)
		}
	}
}
