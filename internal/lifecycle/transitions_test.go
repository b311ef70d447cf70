package lifecycle

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

var (
	noon      = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	down      = Suspicion{Since: noon}
	requested = Pause{Generation: 1, Snapshot: "s", Code: Requested}
)

// samples has a record in each phase. Those with a VM, and the starting one, hold the start "h" where held says so.
func samples(held bool) map[Phase]Record {
	base := Record{ID: "i1", Generation: 1, Issued: 1, NodeID: "n1"}
	with := func(change func(*Record)) Record {
		r := base
		change(&r)
		if held && r.state == Running {
			r.Start = Start{Holder: "h"}
		}
		return r
	}
	return map[Phase]Record{
		PhaseRunning: with(func(*Record) {}),
		PhaseSuspect: with(func(r *Record) { r.Suspicion = down }),
		PhaseLost:    with(func(r *Record) { r.Suspicion = Suspicion{Since: noon, Lost: true} }),
		PhasePaused:  with(func(r *Record) { r.state, r.Pause = Paused, requested }),
		PhaseCrashed: with(func(r *Record) { r.state, r.Pause = Paused, Pause{Generation: 1, Code: Crashed} }),
		PhaseMoving:  with(func(r *Record) { r.state, r.Pause, r.Move = Paused, requested, Move{From: "n1"} }),
		PhaseStarting: with(func(r *Record) {
			r.state, r.Pause, r.Move, r.Start = Paused, requested, Move{From: "n1"}, Start{Holder: "h"}
		}),
		PhaseEnded: with(func(r *Record) { r.state = Ended }),
	}
}

var columns = []Phase{PhaseRunning, PhaseSuspect, PhaseLost, PhasePaused, PhaseCrashed, PhaseMoving, PhaseStarting, PhaseEnded}

// everyPair gives, for each change, the phase that it leaves in each of columns. "-" is a refusal.
var everyPair = []struct {
	change func(Record) Change
	held   bool
	want   string
}{
	{func(Record) Change { return NotePause{requested} }, false, "paused paused paused - - - - -"},
	{func(Record) Change { return NoteEnd{Generation: 1} }, false, "ended ended ended - - - - -"},
	{func(r Record) Change { return SetSuspicion{1, r.Suspicion, down} }, false, "suspect suspect suspect - - - - -"},
	{func(r Record) Change { return Recover{1, r.Suspicion, Pause{Lost: 1}} }, false, "- moving moving - - - - -"},
	{func(Record) Change { return KillUnreached }, false, "- ended ended - - - - -"},
	{func(Record) Change { return TakeStart{"other", 1} }, false, "running suspect lost starting starting starting - -"},
	{func(r Record) Change { return CancelMove{r.state, 1} }, false, "running suspect lost paused crashed paused - -"},
	{func(Record) Change { return RenewStart{"h"} }, true, "running suspect lost - - - starting -"},
	{func(Record) Change { return BeginMove{Holder: "h"} }, true, "running suspect lost - - - starting -"},
	{func(Record) Change { return AbortMove{"h"} }, true, "running suspect lost - - - starting -"},
	{func(Record) Change { return IssueGeneration{Holder: "h", NodeID: "n2"} }, true, "starting starting starting - - - starting -"},
	{func(Record) Change { return FinishStart{Holder: "h"} }, true, "running running running - - - running -"},
	{func(Record) Change { return SettleStart{Start{Holder: "h"}, 1, Outcome{}} }, true, "running suspect lost - - - moving -"},
	{func(Record) Change { return MarkMoveStuck{"no room"} }, false, "- - - - - moving starting -"},
	{func(Record) Change { return TimeOutMove{1} }, false, "- - - - - ended - -"},
	{func(Record) Change { return Expire{} }, false, "- - - - ended - - -"},
	{func(Record) Change { return Kill{1} }, false, "ended ended ended ended ended ended ended -"},
	{func(Record) Change { return Restore{Trail{Pause: Pause{Generation: 2, Snapshot: "later"}}} }, false, "paused paused paused paused paused paused paused -"},
}

func TestEveryPairOfPhaseAndChange(t *testing.T) {
	for _, row := range everyPair {
		var got []string
		for _, phase := range columns {
			r := samples(row.held)[phase]
			next, err := r.Apply(row.change(r), noon)
			switch {
			case r.Phase() != phase:
				t.Fatalf("the sample for %s is %s", phase, r.Phase())
			case err == nil:
				got = append(got, string(next.Phase()))
			case !reflect.DeepEqual(next, r):
				t.Errorf("%T was refused, and changed a %s record", row.change(r), phase)
			default:
				got = append(got, "-")
			}
		}
		if strings.Join(got, " ") != row.want {
			t.Errorf("%T gives %q, want %q", row.change(Record{}), got, row.want)
		}
	}
}

func TestEveryChangeIsInTheTest(t *testing.T) {
	var tested, declared []string
	for _, row := range everyPair {
		tested = append(tested, reflect.TypeOf(row.change(Record{})).Name())
	}
	files, _ := filepath.Glob("*.go")
	for _, file := range files {
		source, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for _, match := range regexp.MustCompile(`(?m)^func \((?:c )?(\w+)\) apply\(`).FindAllSubmatch(source, -1) {
			declared = append(declared, string(match[1]))
		}
	}
	slices.Sort(tested)
	if slices.Sort(declared); !slices.Equal(tested, declared) {
		t.Errorf("everyPair has %v, and the package %v", tested, declared)
	}
}

func TestAChangeThatWasOvertakenIsRefused(t *testing.T) {
	for _, c := range []struct {
		phase  Phase
		change Change
		want   error
	}{
		{PhaseRunning, NotePause{Pause{Generation: 0}}, ErrRefused},
		{PhaseRunning, Kill{0}, ErrRefused},
		{PhaseRunning, NoteEnd{}, ErrRefused},
		{PhaseRunning, CancelMove{Paused, 1}, ErrRefused},
		{PhaseRunning, Restore{Trail{Pause: requested}}, ErrRefused},
		{PhaseSuspect, SetSuspicion{0, down, Suspicion{}}, ErrRefused},
		{PhaseSuspect, Recover{1, Suspicion{Since: noon.Add(-time.Hour)}, requested}, ErrRefused},
		{PhasePaused, TakeStart{"h", 0}, ErrRefused},
		{PhasePaused, RenewStart{""}, ErrStartLost},
		{PhaseMoving, TimeOutMove{0}, ErrRefused},
		{PhaseStarting, FinishStart{Holder: "other"}, ErrStartLost},
		{PhaseStarting, SettleStart{Start{Holder: "h", Beat: 1}, 1, Outcome{}}, ErrRefused},
		{PhaseStarting, SettleStart{Start{Holder: "h"}, 0, Outcome{}}, ErrRefused},
	} {
		if _, err := samples(false)[c.phase].Apply(c.change, noon); !errors.Is(err, c.want) {
			t.Errorf("%#v on a %s record gives %v", c.change, c.phase, err)
		}
	}
	crashed := samples(false)[PhaseCrashed]
	crashed.Pause.Time = noon
	if _, err := crashed.Apply(Expire{}, noon.Add(DefaultRetention-time.Second)); err == nil {
		t.Error("a crashed sandbox expires within its retention")
	}
}
