package records

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/control/paging"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
)

func TestIndexSelectsWhatAWalkWould(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pick := func(values ...string) string { return rapid.SampledFrom(values).Draw(t, "value") }
		moment := func() time.Time { return time.Unix(rapid.Int64Range(0, 4).Draw(t, "second"), 0) }
		m := NewMirror(nil, nil)
		for i := range rapid.IntRange(0, 60).Draw(t, "writes") {
			r := &lifecycle.Record{
				ID: pick("a", "b", "c", "d", "e", "f", "g", "h"), Tenant: pick("t", "t", "other"),
				Pool: pick("p", "q"), Template: pick("x", "x:1", "y"), Build: pick("", "x", "z"), StartedAt: moment(), Metadata: map[string]string{"k": pick("", "1")},
			}
			if err := json.Unmarshal(fmt.Appendf(nil, `{"state":%q}`, pick("paused", "paused", "", "ended")), r); err != nil {
				t.Fatal(err)
			}
			if written := (nomadvar.Row[lifecycle.Record]{Tenant: r.Tenant, Name: r.ID, Index: uint64(i + 1), Value: r}); pick("keep", "keep", "keep", "drop") == "keep" {
				m.Keep(written, time.Now())
			} else {
				m.Drop(written)
			}
		}
		s := Selection{
			Pool: pick("", "p"), Template: pick("", "", "x:1", "z"), Metadata: map[string]string{"k": pick("", "1")}, StartedAfter: moment().Add(-2 * time.Second),
			OldestFirst: rapid.Bool().Draw(t, "oldest first"), Limit: rapid.IntRange(1, 4).Draw(t, "limit"), After: &paging.Position{Started: moment().UnixNano(), ID: pick("c", "dd")},
		}
		s.Match = func(r lifecycle.Record) bool {
			return (s.Pool == "" || s.Pool == r.Pool) && slices.Contains([]string{"", r.Template, r.Build}, s.Template) &&
				r.Metadata["k"] == s.Metadata["k"] && r.StartedAt.After(s.StartedAfter)
		}
		order := func(a, b paging.Position) int {
			if !s.OldestFirst {
				a, b = b, a
			}
			return a.Compare(b)
		}
		var want []*lifecycle.Record
		awake := 0
		for _, r := range m.All() {
			if r.Tenant == "t" && r.Value.State() == lifecycle.Running {
				awake++
			} else if r.Tenant == "t" && r.Value.State() == lifecycle.Paused && s.Match(*r.Value) && order(PositionOf(r.Value), *s.After) > 0 {
				want = append(want, r.Value)
			}
		}
		slices.SortFunc(want, func(a, b *lifecycle.Record) int { return order(PositionOf(a), PositionOf(b)) })
		if got, want := m.page("t", s), want[:min(len(want), s.Limit)]; !slices.Equal(got, want) || len(m.Awake("t")) != awake {
			t.Fatalf("got %v and %d awake, want %v and %d", got, len(m.Awake("t")), want, awake)
		}
	})
}
