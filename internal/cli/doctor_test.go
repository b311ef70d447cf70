package cli

import (
	"errors"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/dev"
)

func TestAMissingPrerequisiteFailsOnlyAMachineWithoutAnAPI(t *testing.T) {
	missing := []dev.Prerequisite{{Name: "nomad", Err: errors.New("nomad is not on PATH")}}
	for hasAPI, want := range map[bool]string{false: "failed", true: "warning"} {
		if got := machineFindings(missing, hasAPI)[0]; got.Status != want {
			t.Errorf("with an API: %t; got %+v, want %s", hasAPI, got, want)
		}
	}
}
