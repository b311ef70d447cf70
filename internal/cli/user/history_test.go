package user

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/cli/format"
)

func TestATimeCopiedFromTheHistoryReachesItsSnapshot(t *testing.T) {
	taken := time.Date(2030, 1, 2, 15, 4, 5, 700e6, time.UTC)
	if got := parsePoint(format.Time(taken)).Time; got.Before(taken) || got.Sub(taken) > time.Second {
		t.Errorf("%s became %s", format.Time(taken), got)
	}
}

// historyOf reads snapshots written as PARENT>ID.
func historyOf(head, kind string, edges ...string) model.History {
	history := model.History{Head: head, State: model.StateRunning}
	for _, edge := range edges {
		parent, id, _ := strings.Cut(edge, ">")
		history.Snapshots = append(history.Snapshots, model.Snapshot{ID: id, Parent: parent, Kind: kind})
	}
	return history
}

func TestHistoryIsDrawnAsATree(t *testing.T) {
	long := strings.Fields(">a a>b b>c c>d d>e e>f f>g g>h h>i")
	named := historyOf("i", "rolling", long...)
	named.Snapshots[3].Kept = true
	for name, test := range map[string]struct {
		history model.History
		all     bool
		want    []string
	}{
		"a line":   {history: historyOf("b", "manual", ">a", "a>b"), want: []string{"o a", "o b", "@ now (running)"}},
		"a rewind": {history: historyOf("a", "manual", ">a", "a>b", "b>c"), want: []string{"o a", "├─o b", "│ o c", "@ now (running)"}},
		"an undone rewind": {history: historyOf("b", "manual", ">a", "a>b", "a>c", "c>d", "c>e"),
			want: []string{"o a", "├─o c", "│ ├─o d", "│ o e", "o b", "@ now (running)"}},
		"a gap":   {history: historyOf("c", "manual", ">a", "b>c"), want: []string{"┬ (start)", "├─o a", "o c", "@ now (running)"}},
		"a fork":  {history: model.History{Origin: "x", State: "paused"}, want: []string{"┬ x", "@ now (paused)"}},
		"a cycle": {history: historyOf("a", "manual", "a>a"), want: []string{"o a", "@ now (running)"}},
		"a long run": {history: historyOf("i", "rolling", long...),
			want: []string{"o a", "┆ 3 more; see --all", "o e", "o f", "o g", "o h", "o i", "@ now (running)"}},
		"all of it": {history: historyOf("i", "rolling", long...), all: true,
			want: []string{"o a", "o b", "o c", "o d", "o e", "o f", "o g", "o h", "o i", "@ now (running)"}},
		"a name in it": {history: named,
			want: []string{"o a", "o b", "o c", "o d", "o e", "o f", "o g", "o h", "o i", "@ now (running)"}},
	} {
		var got []string
		for _, row := range drawHistory(test.history, test.all)[1:] {
			got = append(got, row[0])
		}
		if !slices.Equal(got, test.want) {
			t.Errorf("%s:\n%s\nwant\n%s", name, strings.Join(got, "\n"), strings.Join(test.want, "\n"))
		}
	}
}
