package service

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/yurt-sandbox/yurt/internal/catalog"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

func TestHistoryLinksEachSnapshotToItsNearestSurvivingAncestor(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := catalog.Record{Origin: "origin"}
		var all []Snapshot
		parents, head, now := map[string]string{}, r.Origin, time.Unix(0, 0)
		for i := range rapid.IntRange(1, 20).Draw(t, "snapshots") {
			now = now.Add(time.Second)
			taken := Snapshot{Info: snapshot.Info{ID: fmt.Sprint(i), Parent: head, Time: now}}
			all, parents[taken.ID], head = append(all, taken), head, taken.ID
			if rapid.Bool().Draw(t, "rewinds") {
				target := rapid.SampledFrom(all).Draw(t, "target")
				r.Rewinds, head = append(r.Rewinds, catalog.Rewind{At: now, To: target.Time}), target.ID
			}
		}
		gone := map[string]bool{r.Origin: true}
		all = slices.DeleteFunc(all, func(s Snapshot) bool {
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

func TestDiffIsBoundedInCountAndSize(t *testing.T) {
	for path, want := range map[string]int{"/short": MaxChanges, strings.Repeat("x", 4096): maxChangeBytes / 4096} {
		if got := firstChanges(slices.Repeat([]guest.FileChange{{Path: path}}, 2*MaxChanges)); len(got) != want {
			t.Errorf("with paths of %d bytes it lists %d, want %d", len(path), len(got), want)
		}
	}
}

func TestSnapshotNameCannotBeTakenForSomethingElse(t *testing.T) {
	for name, ok := range map[string]bool{"before-upgrade": true, "team/s1:default": true, "5m": false, "i" + strings.Repeat("a", 20): false, "A B": false} {
		if err := checkSnapshotName(name); (err == nil) != ok {
			t.Errorf("the name %q gives %v", name, err)
		}
	}
}
