package snapshot

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

func thinned(history []Info, now time.Time) []Info {
	drop := map[string]bool{}
	for _, id := range thin(history, now) {
		drop[id] = true
	}
	return slices.DeleteFunc(slices.Clone(history), func(info Info) bool { return drop[info.ID] })
}

func TestRetentionThinsWithAge(t *testing.T) {
	const every, day = 30 * time.Second, 24 * time.Hour
	now := time.Date(2026, 1, 1, 0, 0, 7, 0, time.UTC)
	var history []Info
	for i := range 35 * day / every {
		now = now.Add(every)
		if history = append(history, Info{ID: fmt.Sprint(i), Kind: Rolling, Time: now}); i%97 == 0 {
			history = thinned(history, now)
		}
	}
	history = thinned(history, now)
	if oldest := now.Sub(history[0].Time); len(history) > 290 || oldest > 30*day || oldest < 29*day {
		t.Errorf("%d snapshots are left, back to %s", len(history), oldest)
	}
	// However often it thins, no gap is wider than its tier promises.
	for i, info := range history[1:] {
		age, gap := now.Sub(history[i].Time), info.Time.Sub(history[i].Time)
		for _, tier := range tiers {
			if age < tier.upTo && gap > max(every, tier.oneEvery) {
				t.Errorf("%s ago there is a gap of %s", age, gap)
			}
		}
	}
}

func TestRetentionSparesWhatIsWanted(t *testing.T) {
	r := newRig(t)
	v, now := r.process().boot(1), time.Now().Truncate(time.Hour)
	var want []string
	for _, s := range []struct {
		info  Info
		age   time.Duration
		stays bool
	}{
		{Info{Kind: Manual, Kept: true}, 1000 * time.Hour, true},
		{Info{Kind: Checkpoint}, 999 * time.Hour, false},
		{Info{Kind: Rolling}, 5 * time.Hour, true},
		{Info{Kind: Rolling}, 5*time.Hour - time.Minute, false},
		{Info{Kind: Checkpoint}, 5*time.Hour - 2*time.Minute, true},
		{Info{Kind: Rolling}, 5*time.Hour - 3*time.Minute, true}, // the newest
	} {
		s.info.Time = now.Add(-s.age)
		if id := must(v.scribble(2).save(t.Context(), s.info))(t); s.stays {
			want = append(want, id)
		}
	}
	ok(t, v.Close(t.Context()))
	for _, step := range []struct {
		after time.Duration
		alive func(string) bool
		want  []string
	}{{0, everybody, want}, {10000 * time.Hour, everybody, []string{want[0], want[3]}}, {0, nobody, want[:1]}} {
		r.collect(step.after, step.alive)
		if got := ids(must(v.repo.Snapshots.List(t.Context(), v.sandbox))(t)); !slices.Equal(got, step.want) {
			t.Errorf("got %v, want %v", got, step.want)
		}
	}
}
