package e2e

import (
	"bufio"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/e2e/stack"
)

// processIdentity is the same only for the same process in the same boot.
const processIdentity = `cat /proc/sys/kernel/random/boot_id; cut -d' ' -f1,2,22 /proc/$(pgrep -fx 'sleep 4321')/stat`

func TestSandboxesOutliveThePluginAndTheAgent(t *testing.T) {
	s := stack.Shared(t)
	site := "survivor.example"
	var pluginIsDown atomic.Bool
	stack.Net(t).Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/down" && !pluginIsDown.Load() {
			w.WriteHeader(http.StatusNotFound)
		}
	}), site)
	box := s.Sandbox(t, "--allow", site)
	box.Sh(t, `setsid sleep 4321 >/dev/null 2>&1 & until pgrep -fx 'sleep 4321'; do :; done`)
	before := box.Sh(t, processIdentity)

	for i, part := range []stack.Part{stack.Plugin, stack.NomadClient} {
		code := 41 + i
		// The task hears through its gateway that the plugin is down, and exits then.
		pluginIsDown.Store(false)
		job := runJob(t, s, "outlive-"+string(part), "", shellConfig(fmt.Sprintf(`
			echo before
			until [ -e /tmp/go ]; do sleep 0.1; done
			echo armed
			until curl -fs http://%s/down; do sleep 0.1; done
			echo after; exit %d`, site, code), fmt.Sprintf("egress { allow = [%q] }", site)))
		job.await(t, "running")
		id := job.sh(t, "touch /tmp/go; hostname")
		job.awaitLog(t, "stdout", "armed\n")
		job.sh(t, `pid=$(pgrep -of 'echo armed'); (while [ -e /proc/$pid ]; do sleep 0.1; done; echo task-has-exited | sudo tee /dev/ttyS0) >/dev/null 2>&1 &`)

		// With the agent stopped, nothing relaunches the plugin until the task has exited.
		plugin := s.PID(t, stack.Plugin)
		resumeAgent := s.Suspend(t, stack.NomadClient)
		signal := map[stack.Part]syscall.Signal{stack.Plugin: syscall.SIGKILL, stack.NomadClient: syscall.SIGSTOP}[part]
		if err := syscall.Kill(plugin, signal); err != nil {
			t.Fatal(err)
		}
		pluginIsDown.Store(true)
		awaitConsole(t, s, id, "task-has-exited")
		if part == stack.NomadClient {
			agent := s.PID(t, stack.NomadClient)
			if err := errors.Join(syscall.Kill(agent, syscall.SIGKILL), syscall.Kill(plugin, syscall.SIGCONT)); err != nil {
				t.Fatal(err)
			}
		} else {
			resumeAgent()
		}

		if exit := job.termination(t); exit.ExitCode != code {
			t.Errorf("after the %s was killed the task ended with %s, want code %d", part, exit.DisplayMessage, code)
		}
		if log := job.awaitLog(t, "stdout", "after\n"); log != "before\narmed\nafter\n" {
			t.Errorf("after the %s was killed the task's log is %q", part, log)
		}
		stack.Eventually(t, "the sandbox answers", func() error {
			if got := box.Exec(t, "curl", "-fsS", "http://"+site); got.Code != 0 {
				return errors.New(got.String())
			}
			return nil
		})
		if after := box.Sh(t, processIdentity); after != before {
			t.Errorf("after the %s was killed the sandbox has %q, and it had %q", part, after, before)
		}
	}
}

// awaitConsole reads a guest's serial console from the VMM's pipe, since it is the plugin that writes console.log.
func awaitConsole(t *testing.T, s *stack.Stack, id, want string) {
	t.Helper()
	pipe, err := os.OpenFile(filepath.Join(s.DataDir, "node", "sandboxes", id, "vm", "console.pipe"), os.O_RDWR, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer pipe.Close()
	if err := pipe.SetReadDeadline(time.Now().Add(stack.Patience)); err != nil {
		t.Fatal(err)
	}
	lines := bufio.NewScanner(pipe)
	for lines.Scan() {
		if strings.Contains(lines.Text(), want) {
			return
		}
	}
	t.Fatalf("waiting for the console to show %s: %v", want, lines.Err())
}
