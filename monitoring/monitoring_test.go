//go:build linux

package monitoring

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	_ "github.com/yurt-sandbox/yurt/api" // for the metrics that the two programs declare
	_ "github.com/yurt-sandbox/yurt/driver"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
)

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func declared() map[string][]string {
	all := telemetry.API.Declared()
	maps.Copy(all, telemetry.Node.Declared())
	return all
}

func dashboardQueries(t *testing.T) (queries []string) {
	t.Helper()
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	if err := json.Unmarshal([]byte(read(t, "dashboard.json")), &dashboard); err != nil {
		t.Fatal(err)
	}
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, target.Expr)
		}
	}
	return queries
}

func alertQueries(t *testing.T) (queries []string) {
	t.Helper()
	for _, match := range regexp.MustCompile(`(?s)expr: (.*?)\n {8}\w`).FindAllStringSubmatch(read(t, "alerts.yml"), -1) {
		queries = append(queries, match[1])
	}
	return queries
}

var (
	selector = regexp.MustCompile(`\b((?:yurt|go|process)_\w+)(\{[^}]*\})?`)
	matcher  = regexp.MustCompile(`(\w+)(?:=|!=|=~|!~)"`)
	grouping = regexp.MustCompile(`\b(?:by|on|group_left) \(([^)]*)\)`)
	ofBucket = regexp.MustCompile(`(_seconds)_(bucket|count|sum)$`)
)

// mistakes returns the metrics and labels that a query names and no program exports.
func mistakes(query string) (wrong []string) {
	scrape := httptest.NewRecorder()
	telemetry.Node.Handler().ServeHTTP(scrape, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	inScope := []string{"le", "job", "instance"}
	for _, match := range selector.FindAllStringSubmatch(query, -1) {
		labels, known := declared()[ofBucket.ReplaceAllString(match[1], "$1")]
		if !known && !strings.Contains(scrape.Body.String(), "\n"+match[1]+" ") {
			wrong = append(wrong, match[1])
		}
		for _, label := range matcher.FindAllStringSubmatch(match[2], -1) {
			if !slices.Contains(labels, label[1]) {
				wrong = append(wrong, label[1])
			}
		}
		inScope = append(inScope, labels...)
	}
	for _, match := range grouping.FindAllStringSubmatch(query, -1) {
		for label := range strings.SplitSeq(match[1], ", ") {
			if !slices.Contains(inScope, label) {
				wrong = append(wrong, label)
			}
		}
	}
	return wrong
}

func TestQueriesNameWhatIsExported(t *testing.T) {
	if got := mistakes(`sum by (pol) (yurt_claims_total{slots="warm"}) / yurt_none`); !slices.Equal(got, []string{"slots", "yurt_none", "pol"}) {
		t.Fatalf("the check itself is broken: it found %q", got)
	}
	alerts, panels := alertQueries(t), dashboardQueries(t)
	if want := strings.Count(read(t, "alerts.yml"), "- alert:"); len(alerts) != want || len(panels) == 0 {
		t.Fatalf("found %d of %d alerts, and %d queries of panels", len(alerts), want, len(panels))
	}
	for _, query := range slices.Concat(alerts, panels) {
		if wrong := mistakes(query); wrong != nil {
			t.Errorf("nothing exports %q, which this names: %s", wrong, query)
		}
	}
}

func TestTheManualHasEveryMetricAndAlert(t *testing.T) {
	manual, all := read(t, "../docs/operating/monitoring.md"), declared()
	for name, labels := range all {
		if len(labels) > 0 {
			name += "{" + strings.Join(labels, ",") + "}"
		}
		if !strings.Contains(manual, "`"+name+"`") {
			t.Errorf("docs/operating/monitoring.md lacks the metric `%s`", name)
		}
	}
	for _, match := range regexp.MustCompile("`(yurt_\\w+)").FindAllStringSubmatch(manual, -1) {
		if _, known := all[match[1]]; !known {
			t.Errorf("docs/operating/monitoring.md has %s, which nothing exports", match[1])
		}
	}
	for _, match := range regexp.MustCompile(`- alert: (\w+)`).FindAllStringSubmatch(read(t, "alerts.yml"), -1) {
		if !strings.Contains(manual, match[1]) || !strings.Contains(read(t, "alerts_test.yml"), `{alertname="`+match[1]+`"}`) {
			t.Errorf("docs/operating/monitoring.md or alerts_test.yml lacks the alert %s", match[1])
		}
	}
}

func TestPromtool(t *testing.T) {
	if _, err := exec.LookPath("promtool"); err != nil {
		t.Skip("promtool is not on PATH; scripts/setup-servers installs it")
	}
	// promtool parses a query only as a rule.
	rules := "groups:\n- name: dashboard\n  rules:\n"
	for i, query := range dashboardQueries(t) {
		rules += fmt.Sprintf("  - {record: 'panel:%d', expr: %q}\n", i, strings.ReplaceAll(query, "$__rate_interval", "1m"))
	}
	panels := filepath.Join(t.TempDir(), "panels.yml")
	if err := os.WriteFile(panels, []byte(rules), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, args := range [][]string{{"check", "rules", "alerts.yml", panels}, {"test", "rules", "alerts_test.yml"}} {
		if out, err := exec.Command("promtool", args...).CombinedOutput(); err != nil {
			t.Errorf("promtool %s: %v\n%s", strings.Join(args, " "), err, out)
		}
	}
}
