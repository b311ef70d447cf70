package cluster

import (
	"cmp"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/sorted"
)

// FailureOf returns, in the task's own words, why an allocation failed.
func FailureOf(alloc *nomad.AllocationListStub) string {
	for _, state := range sorted.Map(alloc.TaskStates) {
		if state.Failed {
			for _, event := range state.Events {
				if message := complaint(event); message != "" {
					return Tidy(message)
				}
			}
		}
	}
	return cmp.Or(alloc.ClientDescription, "the task failed")
}

func complaint(event *nomad.TaskEvent) string {
	switch event.Type {
	case nomad.TaskTerminated:
		return cmp.Or(event.Message, event.DisplayMessage)
	case nomad.TaskDriverFailure, nomad.TaskFailedValidation, nomad.TaskSetupFailure, nomad.TaskArtifactDownloadFailed:
		return event.DisplayMessage
	case nomad.TaskNotRestarting:
		return ""
	}
	if event.FailsTask {
		return event.DisplayMessage
	}
	return ""
}

// Tidy takes off the wrapping that an error gets on its way from the plugin to Nomad.
func Tidy(message string) string {
	if _, after, wrapped := strings.Cut(message, " desc = "); wrapped {
		message = after
	}
	return strings.Join(strings.Fields(message), " ")
}
