package lifecycle

import (
	"slices"
	"testing"
	"time"
)

func TestKeeperRestartsOnlyWhatNobodyMeantToStop(t *testing.T) {
	now := time.Now()
	looping := slices.Repeat([]time.Time{now}, MaxReboots)
	for name, c := range map[string]struct {
		Record
		pause Pause
		want  State
		cause Cause
		why   Reason
	}{
		"a preemption":       {Record{}, Pause{Code: Preempted, Stopped: now}, Paused, CauseStop, Preempted},
		"a stopped job":      {Record{}, Pause{Code: JobStopped, Stopped: now}, Ended, "", JobStopped},
		"a reboot":           {Record{}, Pause{Code: Rebooted, Time: now}, Paused, CauseReboot, Rebooted},
		"a boot loop":        {Record{Reboots: looping}, Pause{Code: Rebooted, Time: now}, Paused, "", Crashed},
		"a drain":            {Record{Move: Move{From: "n1", Cause: CauseDrain}}, Pause{Code: Requested}, Paused, CauseDrain, Drained},
		"a crash in a drain": {Record{Move: Move{From: "n1", Cause: CauseDrain}}, Pause{Code: Crashed}, Paused, "", Crashed},
		"a build's crash":    {Record{Building: "build"}, Pause{Code: Crashed}, Ended, "", Crashed},
	} {
		c.NodeID = "n1"
		if c.pauseAt(c.pause); c.state != c.want || c.Move.Cause != c.cause || c.Pause.Code != c.why {
			t.Errorf("after %s the record is %+v", name, c.Record)
		}
	}
}
