package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/e2e/stack"
)

// plainJob is a batch job of one yurt task, run through Nomad alone.
type plainJob struct {
	stack   *stack.Stack
	id      string
	allocID string
}

// runJob submits a job whose group and task hold the given HCL, and waits for its allocation.
func runJob(t *testing.T, s *stack.Stack, id, group, task string) *plainJob {
	t.Helper()
	if !strings.Contains(task, "resources {") {
		task += "\nresources {\n cpu = 100\n memory = 512\n}" // the pool's size, whose snapshot is there
	}
	hcl := fmt.Sprintf(`job %q {
		type = "batch"
		group "g" {
			restart { attempts = 0 }
			reschedule { attempts = 0 }
			%s
			task "vm" {
				driver = "yurt"
				%s
			}
		}
	}`, id, group, task)
	if result := s.RunInput(t, strings.NewReader(hcl), "nomad", "job", "run", "-detach", "-"); result.Code != 0 {
		t.Fatalf("nomad job run: %s", result)
	}
	return findJob(t, s, id)
}

func findJob(t *testing.T, s *stack.Stack, id string) *plainJob {
	t.Helper()
	job := &plainJob{stack: s, id: id}
	t.Cleanup(func() {
		if _, _, err := s.Nomad.Jobs().Deregister(id, true, nil); err != nil {
			t.Error(err)
		}
	})
	stack.Eventually(t, "job "+id+" is placed", func() error {
		allocs, _, err := s.Nomad.Jobs().Allocations(id, false, nil)
		if err != nil || len(allocs) == 0 {
			return errors.Join(err, errors.New("no allocation"))
		}
		job.allocID = allocs[0].ID
		return nil
	})
	return job
}

// shellConfig is a config block that runs a bash script, in which HCL interpolates nothing.
func shellConfig(script, more string) string {
	quoted, _ := json.Marshal(strings.ReplaceAll(script, "${", "$${"))
	return fmt.Sprintf("config {\n command = \"bash\"\n args = [\"-c\", %s]\n %s\n}\n", quoted, more)
}

// await waits for the task to be "running" or "dead", and returns its allocation.
func (j *plainJob) await(t *testing.T, state string) (alloc *nomad.Allocation) {
	t.Helper()
	stack.Eventually(t, "job "+j.id+" is "+state, func() (err error) {
		if alloc, _, err = j.stack.Nomad.Allocations().Info(j.allocID, nil); err != nil {
			return err
		}
		task := alloc.TaskStates["vm"]
		if task != nil && task.State == "dead" && state != "dead" {
			t.Fatalf("the task ended early:\n%s", taskHistory(alloc))
		}
		if task == nil || task.State != state {
			return fmt.Errorf("so far:\n%s", taskHistory(alloc))
		}
		return nil
	})
	return alloc
}

// termination waits for the task's end and returns the event that reports it.
func (j *plainJob) termination(t *testing.T) *nomad.TaskEvent {
	t.Helper()
	alloc := j.await(t, "dead")
	for _, event := range alloc.TaskStates["vm"].Events {
		if event.Type == nomad.TaskTerminated {
			return event
		}
	}
	t.Fatalf("the task has no exit:\n%s", taskHistory(alloc))
	return nil
}

func taskHistory(alloc *nomad.Allocation) string {
	var lines []string
	if task := alloc.TaskStates["vm"]; task != nil {
		for _, event := range task.Events {
			lines = append(lines, event.Type+": "+event.DisplayMessage)
		}
	}
	return strings.Join(lines, "\n")
}

// awaitLog waits until the task's stdout or stderr holds want, and returns all of it.
func (j *plainJob) awaitLog(t *testing.T, stream, want string) (log string) {
	t.Helper()
	stack.Eventually(t, fmt.Sprintf("%s has %q", stream, want), func() error {
		// AllocFS would leave a connection open for each call, until Nomad refuses more.
		file, err := j.stack.Nomad.Raw().Response("/v1/client/fs/cat/"+j.allocID+"?path=alloc/logs/vm."+stream+".0", nil)
		if err != nil {
			return err
		}
		defer file.Close()
		content, err := io.ReadAll(file)
		if log = string(content); err != nil || !strings.Contains(log, want) {
			return errors.Join(err, fmt.Errorf("it has %q", log))
		}
		return nil
	})
	return log
}

func (j *plainJob) exec(t *testing.T, argv ...string) stack.Result {
	t.Helper()
	return j.stack.Run(t, "nomad", append([]string{"alloc", "exec", "-i=false", "-t=false", j.allocID}, argv...)...)
}

// sh runs a script in the guest that has to succeed.
func (j *plainJob) sh(t *testing.T, script string) string {
	t.Helper()
	result := j.exec(t, "bash", "-c", script)
	if result.Code != 0 {
		t.Fatalf("%s: %s", script, result)
	}
	return strings.TrimSuffix(result.Stdout, "\n")
}
