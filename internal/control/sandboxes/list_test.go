package sandboxes

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/spec"
)

func TestPagingShowsEachLastingSandboxOnceWhateverElseChanges(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		made := 0
		draw := func(prefix string) (entries []tracker.Entry) {
			for _, second := range rapid.SliceOfN(rapid.Int64Range(0, 5), 0, 12).Draw(t, prefix) {
				made++
				entries = append(entries, tracker.Entry{Record: lifecycle.Record{ID: fmt.Sprint(prefix, made), StartedAt: time.Unix(second, 0)}})
			}
			return entries
		}
		lasting := draw("lasting")
		request := ListRequest{Limit: rapid.IntRange(1, 5).Draw(t, "limit"), OldestFirst: rapid.Bool().Draw(t, "oldest first")}
		seen := map[string]int{}
		var starts []int64
		for {
			page, err := request.page(slices.Concat(lasting, draw("passing")))
			if err != nil || len(page.Sandboxes) > request.Limit {
				t.Fatalf("page = %+v, %v", page, err)
			}
			for _, s := range page.Sandboxes {
				seen[s.ID]++
				starts = append(starts, s.StartedAt.Unix())
			}
			if request.Cursor = page.Next; page.Next == "" {
				break
			}
		}
		for _, e := range lasting {
			if seen[e.ID] != 1 {
				t.Errorf("%s was listed %d times", e.ID, seen[e.ID])
			}
		}
		if !request.OldestFirst {
			slices.Reverse(starts)
		}
		if !slices.IsSorted(starts) {
			t.Errorf("out of order: %v", starts)
		}
	})
}

func TestListFilters(t *testing.T) {
	record := lifecycle.Record{Template: "base", Pool: "p", StartedAt: time.Unix(5, 0), Metadata: map[string]string{"a": "1", "b": ""}}
	for _, test := range []struct {
		request ListRequest
		want    bool
	}{
		{ListRequest{}, true},
		{ListRequest{Template: "base", Pool: "p", StartedAfter: time.Unix(4, 0), Metadata: record.Metadata}, true},
		{ListRequest{Template: "slim"}, false},
		{ListRequest{Pool: "q"}, false},
		{ListRequest{StartedAfter: time.Unix(6, 0)}, false},
		{ListRequest{Metadata: map[string]string{"a": "1", "b": "2"}}, false},
		{ListRequest{Metadata: map[string]string{"c": ""}}, false},
	} {
		if got := test.request.matches(record); got != test.want {
			t.Errorf("%+v matches: %v", test.request, got)
		}
	}
	for _, bad := range []ListRequest{{Limit: -1}, {Limit: spec.MaxPageSize + 1}, {Cursor: "!"}, {Cursor: "aGk"}} {
		if _, err := bad.page(nil); fault.CodeOf(err) != fault.Invalid {
			t.Errorf("%+v gives %v", bad, err)
		}
	}
}
