package e2e

import (
	"encoding/json"
	"encoding/xml"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/e2e/stack"
	"github.com/yurt-sandbox/yurt/internal/bench"
)

func TestBenchMeasuresAndLeavesNothing(t *testing.T) {
	r := poolRigOn(t, stack.Shared(t).NewTenant(t))
	out := filepath.Join(t.TempDir(), "results")
	table := r.stack.Must(t, "yurt", "bench", "--rounds", "1", "--batch", "2", "--file-mib", "1", "--gap", "0", "--out", out, "--", "/bin/echo", "<&>")

	encoded, err := os.ReadFile(filepath.Join(out, "bench.json"))
	r.check(err)
	var report bench.Report
	r.check(json.Unmarshal(encoded, &report))
	var names []string
	for _, result := range report.Results {
		if names = append(names, result.Name); result.P50 <= 0 || !strings.Contains(table, result.Name) {
			t.Errorf("%+v has no figure, or is not in the table:\n%s", result, table)
		}
	}
	want := []string{
		"cold create", "cold create to first output", "command round trip", "upload 1 MiB", "download 1 MiB", "first snapshot", "snapshot",
		"pause", "resume", "fork into 2", "first output in a burst of 2", "memory of an idle sandbox",
	}
	if !slices.Equal(names, want) {
		t.Fatalf("it measured %q, want %q", names, want)
	}
	if create := report.Results[0]; !slices.ContainsFunc(create.Phases, bench.Phase.OnNode) || !strings.Contains(create.Note, "keeps no sandbox warm") {
		t.Errorf("the create lacks the node's phases, or why it was cold: %+v", create)
	} else if other := create.Phases[len(create.Phases)-1]; other.P50 <= 0 {
		t.Errorf("the phases leave no time for the way to the API and back: %+v", create.Phases)
	}
	chart, err := os.ReadFile(filepath.Join(out, "bench.svg"))
	r.check(err)
	var drawn struct {
		Text []string `xml:"text"`
	}
	if r.check(xml.Unmarshal(chart, &drawn)); !strings.HasSuffix(drawn.Text[0], "/bin/echo <&>") {
		t.Errorf("the chart's title is %q", drawn.Text[0])
	}

	if result := r.stack.Run(t, "yurt", "bench", "--", "/bin/true"); result.Code != 1 || !strings.Contains(result.Stderr, "prints nothing") {
		t.Errorf("a silent command gave %+v", result)
	}
	snapshots, err := r.api.Snapshots(r.ctx(), model.ListSnapshotsParams{})
	if left := r.listed(r.api); err != nil || len(left)+len(snapshots) > 0 {
		t.Errorf("it left sandboxes %q and snapshots %+v (%v)", left, snapshots, err)
	}
}
