package catalog

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// asIfCrowded puts off a replica's next full list of the records, as a great many of them would.
func asIfCrowded(t testing.TB, c *Catalog) {
	must(c.recordSyncs.get(t.Context()))(t)
	c.records.listedAt = time.Now().Add(time.Hour)
}

func (n *tenancy) wantListed(c *Catalog, want map[string]State) {
	n.Helper()
	got := map[string]State{}
	for _, e := range must(c.List(n.Context(), n.name))(n) {
		got[e.ID] = e.State
	}
	if fmt.Sprint(got) != fmt.Sprint(want) {
		n.Fatalf("the list has %v, want %v", got, want)
	}
}

func TestListShowsWhatAnotherReplicaAcknowledgedWithoutAFullList(t *testing.T) {
	w := newWorld(t)
	writer, reader, ctx := w.replica(), w.replica(), t.Context()
	asIfCrowded(t, reader)
	listedAt := reader.records.listedAt

	a := w.create("a")
	w.wantListed(reader, map[string]State{a.ID: Running})
	b := w.create("b") // which the reader never sees running
	for _, r := range []Record{a, b} {
		_, _, err := writer.Pause(ctx, r)
		check(t, err)
	}
	w.wantListed(reader, map[string]State{a.ID: Paused, b.ID: Paused})
	must(writer.Resume(ctx, a, time.Hour))(t)
	check(t, writer.Kill(ctx, must(writer.Reload(ctx, w.name, b.ID))(t)))
	w.wantListed(reader, map[string]State{a.ID: Running})

	check(t, newKeeper(writer, nil).round(ctx))
	writer.records.flush(ctx)
	must(reader.records.poll(ctx, 0))(t)
	if rows := reader.records.cached(b.ID); len(rows) != 0 {
		t.Errorf("the reader still has the erased record")
	}
	if reader.records.listedAt != listedAt {
		t.Error("the reader listed all records")
	}
}

func TestWhatNoJournalNamesIsFoundByAFullList(t *testing.T) {
	n := newTenancy(t)
	writer, reader, ctx := n.replica(), n.replica(), t.Context()
	want := map[string]State{}
	unannounced := func() {
		r := Record{ID: "i" + randomHex(10), Tenant: n.name, State: Paused}
		must(save(ctx, server.root, place{n.name, recordsPrefix + r.ID}, 0, r))(t)
		want[r.ID] = Paused
	}
	announce := func(changes int) {
		for range changes {
			writer.records.of(n.name).note(recordChange{ID: "i" + randomHex(10)})
		}
		writer.records.flush(ctx)
	}

	asIfCrowded(t, reader)
	unannounced()
	announce(journalLength)
	n.wantListed(reader, nil)

	t.Log("The reader falls behind the journal.")
	announce(journalLength + 1)
	n.wantListed(reader, want)

	t.Log("The journal is purged, and begun again.")
	asIfCrowded(t, reader)
	unannounced()
	must(server.root.Variables().Delete(journalPrefix+journalName, write(ctx, n.name)))(t)
	announce(1)
	n.wantListed(reader, want)

	t.Log("The full list comes due.")
	unannounced()
	must(reader.records.poll(ctx, 0))(t)
	n.wantListed(reader, want)
}

func TestSlowReadDoesNotBringARemovedRowBack(t *testing.T) {
	rows := newTable[chore](nil, nil, choresPrefix, nil)
	r, asked := row[chore]{tenant: "t", name: "n", index: 7, value: &chore{}}, time.Now().Add(-time.Second)
	rows.drop(r)
	if rows.keep(r, asked); rows.size() != 0 {
		t.Error("the row is back")
	}
	if rows.keep(r, time.Now()); rows.size() != 1 {
		t.Error("a read from after the removal is not believed")
	}
}

func TestIndexSelectsWhatAWalkWould(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pick := func(values ...string) string { return rapid.SampledFrom(values).Draw(t, "value") }
		moment := func() time.Time { return time.Unix(rapid.Int64Range(0, 4).Draw(t, "second"), 0) }
		m := newMirror(nil, nil)
		for i := range rapid.IntRange(0, 60).Draw(t, "writes") {
			r := &Record{
				ID: pick("a", "b", "c", "d", "e", "f", "g", "h"), Tenant: pick("t", "t", "other"), State: State(pick("paused", "paused", "", "ended")),
				Pool: pick("p", "q"), Template: pick("x", "x:1", "y"), Build: pick("", "x", "z"), StartedAt: moment(), Metadata: map[string]string{"k": pick("", "1")},
			}
			if written := (row[Record]{tenant: r.Tenant, name: r.ID, index: uint64(i + 1), value: r}); pick("keep", "keep", "keep", "drop") == "keep" {
				m.keep(written, time.Now())
			} else {
				m.drop(written)
			}
		}
		s := Selection{
			Pool: pick("", "p"), Template: pick("", "", "x:1", "z"), Metadata: map[string]string{"k": pick("", "1")}, StartedAfter: moment().Add(-2 * time.Second),
			OldestFirst: rapid.Bool().Draw(t, "oldest first"), Limit: rapid.IntRange(1, 4).Draw(t, "limit"), After: &Position{moment().UnixNano(), pick("c", "dd")},
		}
		s.Match = func(r Record) bool {
			return (s.Pool == "" || s.Pool == r.Pool) && slices.Contains([]string{"", r.Template, r.Build}, s.Template) &&
				r.Metadata["k"] == s.Metadata["k"] && r.StartedAt.After(s.StartedAfter)
		}
		order := func(a, b Position) int {
			if !s.OldestFirst {
				a, b = b, a
			}
			return a.Compare(b)
		}
		var want []*Record
		awake := 0
		for _, r := range m.all() {
			if r.tenant == "t" && r.value.State == Running {
				awake++
			} else if r.tenant == "t" && r.value.State == Paused && s.Match(*r.value) && order(r.value.Position(), *s.After) > 0 {
				want = append(want, r.value)
			}
		}
		slices.SortFunc(want, func(a, b *Record) int { return order(a.Position(), b.Position()) })
		if got, want := m.page("t", s), want[:min(len(want), s.Limit)]; !slices.Equal(got, want) || len(m.awake("t")) != awake {
			t.Fatalf("got %s and %d awake, want %s and %d", encode(got), len(m.awake("t")), encode(want), awake)
		}
	})
}
