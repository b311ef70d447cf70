package snapshot

import (
	"bytes"
	"slices"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
)

const week = lifecycle.DefaultRetention

// oneOfEach gives a paused sandbox a snapshot of each kind, and returns their ids by what they are.
func oneOfEach(r *rig) map[string]string {
	v, ids := r.process().boot(1), map[string]string{}
	for name, info := range map[string]Info{
		"named": {Kind: Manual, Kept: true}, "manual": {Kind: Manual}, "checkpoint": {Kind: Checkpoint},
		"rolling": {Kind: Rolling}, "undo": {Kind: Undo}, "asked-for pause": {Kind: Pause},
	} {
		ids[name] = must(v.scribble(2).save(r.Context(), info))(r.T)
	}
	ok(r.T, v.repo.Snapshots.MarkAskedFor(r.Context(), ids["asked-for pause"]))
	ids["pause"] = must(v.scribble(2).pause(r.Context(), time.Now()))(r.T)
	return ids
}

func TestOnlyAnEndingCostsASandboxItsSnapshots(t *testing.T) {
	askedFor := []string{"asked-for pause", "checkpoint", "manual", "named"}
	all := []string{"asked-for pause", "checkpoint", "manual", "named", "pause", "rolling", "undo"}
	for _, c := range []struct {
		why         lifecycle.Reason
		retention   time.Duration
		soon, later []string
	}{
		{"", 0, all, []string{"named", "pause"}}, // nobody knows of it, and it is only thinned
		{lifecycle.Killed, week, []string{"named"}, []string{"named"}},
		{lifecycle.Timeout, week, askedFor, []string{"named"}},
		{lifecycle.Timeout, 0, []string{"named"}, []string{"named"}},
		{lifecycle.JobStopped, week, askedFor, []string{"named"}},
		{lifecycle.NodeDown, week, all, []string{"named"}},
	} {
		r := newRig(t)
		ids, api, now := oneOfEach(r), r.process(), time.Now()
		if c.why != "" {
			ok(t, api.MarkEnded(t.Context(), Ending{Sandbox: sandboxID(1), Time: now, Code: c.why, KeptUntil: lifecycle.KeptUntil(c.why, now, c.retention)}))
		}
		wantAfter := func(after time.Duration, want []string) {
			t.Helper()
			must(api.Collect(t.Context(), now.Add(after), nobody))(t)
			var got []string
			for name, id := range ids {
				if _, err := r.process().restore(t.Context(), id); err == nil {
					got = append(got, name)
				}
			}
			if slices.Sort(got); !slices.Equal(got, want) {
				t.Errorf("%s after the end %q, with a retention of %s, there are %q; want %q", after, c.why, c.retention, got, want)
			}
		}
		if wantAfter(time.Minute, c.soon); c.why != "" {
			wantAfter(week-time.Minute, c.soon)
			wantAfter(week, c.later)
		}
		wantAfter(100*week, c.later)
		if left := slices.Concat(r.in(endedFolder), r.in(askedFolder)); len(left) > 0 {
			t.Errorf("after the end %q, %q stay for good", c.why, left)
		}
	}
}

func TestHistoryIsBoundedAndSealsMetadata(t *testing.T) {
	r := newRig(t)
	api := r.process()
	safe := api.Safe(bytes.Repeat([]byte{1}, keySize), r.safeKeys)
	oneOfEach(r)
	ok(t, safe.MarkEnded(t.Context(), Ending{
		Sandbox: sandboxID(1), Code: lifecycle.Timeout, KeptUntil: time.Now().Add(5 * week), Metadata: map[string]string{"user": "canary"},
	}))
	if bytes.Contains(r.get(r.in(endedFolder)[0]).data, []byte("canary")) {
		t.Error("the metadata is in clear")
	}
	if endings := must(safe.Endings(t.Context()))(t); len(endings) != 1 || endings[0].Metadata["user"] != "canary" {
		t.Errorf("the history is %+v", endings)
	}

	for n := range MaxEndings + 5 {
		ok(t, api.MarkEnded(t.Context(), Ending{Sandbox: sandboxID(2 + n), Code: lifecycle.Killed}))
	}
	if endings := must(safe.Endings(t.Context()))(t); len(endings) != MaxEndings {
		t.Errorf("the history shows %d", len(endings))
	}
	// The oldest is kept beyond both bounds, since it still has snapshots to delete.
	for _, step := range []struct {
		after time.Duration
		left  int
	}{{time.Hour, MaxEndings + 1}, {2 * week, 1}, {6 * week, 0}} {
		if must(api.Collect(t.Context(), time.Now().Add(step.after), nobody))(t); len(r.in(endedFolder)) != step.left {
			t.Errorf("after %s there are %d endings, want %d", step.after, len(r.in(endedFolder)), step.left)
		}
	}
}

func TestReportSealsItsLogAndSparesALaterOne(t *testing.T) {
	r, id := newRig(t), sandboxID(1)
	node := r.process()
	for _, generation := range []int{2, 1} {
		log := []byte{'c', 'a', 'n', 'a', 'r', 'y', byte(generation)}
		ok(t, node.PutReport(t.Context(), node.ring.SealReport(t.Context(), r.vault, id, Report{Generation: generation}, log)))
	}
	if log := must(r.process().ring.OpenLog(t.Context(), r.vault, id))(t); string(log) != "canary\x02" {
		t.Errorf("the log is %q", log)
	}
	key := r.in(sandboxLogsFolder)[0]
	stored := r.get(key).data
	if bytes.Contains(stored, []byte("canary")) {
		t.Error("the log is in clear")
	}
	r.set(key, flipped(stored, len(stored)-1))
	_, err := node.ring.OpenLog(t.Context(), r.vault, id)
	wantFault(t, err, fault.SnapshotDamaged, id)
}
