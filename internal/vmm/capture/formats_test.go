//go:build linux

package capture

import (
	"testing"

	"github.com/yurt-sandbox/yurt/internal/golden"
)

func TestFormats(t *testing.T) {
	want := record{Version: recordVersion, Generation: 2, Name: "baseline", Usable: true}
	golden.Complete(t, golden.Files{"baseline.json": want})
	got, err := baselineDir(golden.Dir(t, "baseline.json", "baseline.json")).read()
	golden.Equal(t, got, err, want)
}
