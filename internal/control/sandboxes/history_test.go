package sandboxes

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/yurt-sandbox/yurt/internal/control/snapshots"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

func TestHistoryLinksEachSnapshotToItsNearestSurvivingAncestor(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := lifecycle.Record{Origin: "origin"}
		var all []snapshots.Snapshot
		parents, head, now := map[string]string{}, r.Origin, time.Unix(0, 0)
		for i := range rapid.IntRange(1, 20).Draw(t, "snapshots") {
			now = now.Add(time.Second)
			taken := snapshots.Snapshot{Info: snapshot.Info{ID: fmt.Sprint(i), Parent: head, Time: now}}
			all, parents[taken.ID], head = append(all, taken), head, taken.ID
			if rapid.Bool().Draw(t, "rewinds") {
				target := rapid.SampledFrom(all).Draw(t, "target")
				r.Rewinds, head = append(r.Rewinds, lifecycle.Jump{At: now, To: target.Time}), target.ID
			}
		}
		gone := map[string]bool{r.Origin: true}
		all = slices.DeleteFunc(all, func(s snapshots.Snapshot) bool {
			gone[s.ID] = rapid.Bool().Draw(t, "thinned")
			return gone[s.ID]
		})
		surviving := func(id string) string {
			for gone[id] {
				id = parents[id]
			}
			return id
		}

		history := newHistory(r, all, head, now.Add(time.Second))
		if history.Head != surviving(head) {
			t.Errorf("the head is %q, want %q", history.Head, surviving(head))
		}
		for _, s := range history.Snapshots {
			if want := surviving(parents[s.ID]); s.Parent != want {
				t.Errorf("the parent of %s is %q, want %q", s.ID, s.Parent, want)
			}
		}
	})
}
