package doctor

import (
	"errors"
	"slices"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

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

func TestDoctorPassesOnWhatNodesSayOfThemselves(t *testing.T) {
	for attribute, want := range map[string]string{
		"advice.seccomp": "failed", "advice.userfaultfd": "failed", "advice.smt": "warning", "store_full": "failed", "cpu": "",
	} {
		driver := &nomad.DriverInfo{Detected: true, Healthy: true, Attributes: map[string]string{"driver.yurt.endpoint": "a:1", "driver.yurt." + attribute: "true"}}
		findings := judgeNodes([]*nomad.NodeListStub{{
			Name: "one", Status: nomad.NodeStatusReady, SchedulingEligibility: nomad.NodeSchedulingEligible, Drivers: map[string]*nomad.DriverInfo{"yurt": driver},
		}})
		if got := append(slices.Clone(findings), finding{})[1].Status; got != want {
			t.Errorf("%s gave %+v, want %q", attribute, findings, want)
		}
	}
}
