package control

import (
	"fmt"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/control/nomadcall"
	"github.com/yurt-sandbox/yurt/internal/control/nomadvar"
	"github.com/yurt-sandbox/yurt/internal/control/quota"
	"github.com/yurt-sandbox/yurt/internal/control/records"
	"github.com/yurt-sandbox/yurt/internal/hexid"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
)

// asIfCrowded puts off a replica's next full list of the records, as a great many of them would.
func asIfCrowded(t testing.TB, c *Plane) {
	must(c.Records.Relists.Get(t.Context()))(t)
	c.Records.ListedAt = time.Now().Add(time.Hour)
}

func (n *tenancy) wantListed(c *Plane, want map[string]lifecycle.State) {
	n.Helper()
	got := map[string]lifecycle.State{}
	for _, e := range must(c.Tracker.Select(n.Context(), n.name, records.Selection{}))(n) {
		got[e.ID] = e.State()
	}
	if fmt.Sprint(got) != fmt.Sprint(want) {
		n.Fatalf("the list has %v, want %v", got, want)
	}
}

func TestListShowsWhatAnotherReplicaAcknowledgedWithoutAFullList(t *testing.T) {
	w := newWorld(t)
	writer, reader, ctx := w.replica(), w.replica(), t.Context()
	asIfCrowded(t, reader)
	listedAt := reader.Records.ListedAt

	a := w.create("a")
	w.wantListed(reader, map[string]lifecycle.State{a.ID: lifecycle.Running})
	b := w.create("b") // which the reader never sees running
	for _, r := range []lifecycle.Record{a, b} {
		_, _, err := writer.Pauser.Pause(ctx, r)
		check(t, err)
	}
	w.wantListed(reader, map[string]lifecycle.State{a.ID: lifecycle.Paused, b.ID: lifecycle.Paused})
	must(writer.Pauser.Resume(ctx, quota.Unlimited(), a, time.Hour))(t)
	check(t, writer.Sandboxes.Kill(ctx, must(writer.Records.Reload(ctx, w.name, b.ID))(t)))
	w.wantListed(reader, map[string]lifecycle.State{a.ID: lifecycle.Running})

	check(t, newKeeper(writer, nil).Round(ctx))
	writer.Records.Flush(ctx)
	must(reader.Records.Poll(ctx, 0))(t)
	if rows := reader.Records.Cached(b.ID); len(rows) != 0 {
		t.Errorf("the reader still has the erased record")
	}
	if reader.Records.ListedAt != listedAt {
		t.Error("the reader listed all records")
	}
}

func TestWhatNoJournalNamesIsFoundByAFullList(t *testing.T) {
	n := newTenancy(t)
	writer, reader, ctx := n.replica(), n.replica(), t.Context()
	want := map[string]lifecycle.State{}
	unannounced := func() {
		r := asPaused(lifecycle.Record{ID: "i" + hexid.Random(10), Tenant: n.name})
		must(nomadvar.Save(ctx, server.root, nomadvar.Path{Namespace: n.name, Name: records.Prefix + r.ID}, 0, r))(t)
		want[r.ID] = lifecycle.Paused
	}
	announce := func(changes int) {
		for range changes {
			writer.Records.Announce(n.name, records.RecordChange{ID: "i" + hexid.Random(10)})
		}
		writer.Records.Flush(ctx)
	}

	asIfCrowded(t, reader)
	unannounced()
	announce(records.JournalLength)
	n.wantListed(reader, nil)

	t.Log("The reader falls behind the journal.")
	announce(records.JournalLength + 1)
	n.wantListed(reader, want)

	t.Log("The journal is purged, and begun again.")
	asIfCrowded(t, reader)
	unannounced()
	must(server.root.Variables().Delete(records.JournalPrefix+records.JournalName, nomadcall.Write(ctx, n.name)))(t)
	announce(1)
	n.wantListed(reader, want)

	t.Log("The full list comes due.")
	unannounced()
	must(reader.Records.Poll(ctx, 0))(t)
	n.wantListed(reader, want)
}
