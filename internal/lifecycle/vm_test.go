package lifecycle

import (
	"strings"
	"testing"
)

func TestEveryPairOfVMStateAndEvent(t *testing.T) {
	states := []VMState{VMPreparing, VMWarm, VMClaiming, VMRunning, VMPausing, VMEnded}
	want := map[VMEvent]string{ // "-" is a refusal
		KeepWarm:   "warm - - - - -",
		BeginClaim: "- claiming - - - -",
		BeginRun:   "running - running - - -",
		BeginPause: "- - - pausing pausing -",
		FailPause:  "- - - - running -",
		EndVM:      "ended ended ended ended ended -",
	}
	for _, rule := range VMTransitions {
		var got []string
		for _, state := range states {
			switch status := (VMStatus{state}); {
			case status.Apply(rule.Event):
				got = append(got, string(status.State()))
			case status.Is(state):
				got = append(got, "-")
			}
		}
		if strings.Join(got, " ") != want[rule.Event] {
			t.Errorf("%s gives %q, want %q", rule.Event, got, want[rule.Event])
		}
		delete(want, rule.Event)
	}
	if len(want) > 0 {
		t.Errorf("the table lacks %v", want)
	}
}
