package cmdline

import (
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/cli/format"
)

func TestSizesAndDurationsAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]SizeFlag{"512": 512, "512m": 512, "512MiB": 512, "2G": 2048, "2 gb": 2048, "0.5Gi": 512, "1T": 1 << 20,
		"": 0, "0": 0, "-1G": 0, "1K": 0, "512B": 0, "1e3": 0, "99999999T": 0} {
		var got SizeFlag
		if err := got.Set(text); got != want || (err != nil) != (want == 0) {
			t.Errorf("size %q = %d, %v; want %d", text, got, err, want)
		}
	}
	for text, want := range map[string]int{"90": 90, "90s": 90, "1.5m": 90, "1h30m": 5400, "1d": 86400, "1d2h": 93600, "1500ms": 2,
		"": 0, "0": 0, "-5m": 0, "5 minutes": 0, "d": 0, "99999999999": 0} {
		var got DurationFlag
		if err := got.Set(text); got.Seconds() != want || (err != nil) != (want == 0) {
			t.Errorf("duration %q = %d, %v; want %d", text, got.Seconds(), err, want)
		}
	}
	for seconds, want := range map[int]string{-3: "0s", 45: "45s", 270: "4m30s", 7200: "2h", 97200: "1d3h"} {
		if got := format.Duration(time.Duration(seconds) * time.Second); got != want {
			t.Errorf("%d seconds show as %q, want %q", seconds, got, want)
		}
	}
}
