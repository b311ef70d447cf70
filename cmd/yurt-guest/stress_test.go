package main

import (
	"io"
	"strings"
	"syscall"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/guest/envd"
)

// answers checks each thing that the host asks of an agent.
func (v *vm) answers(t *testing.T) {
	t.Helper()
	check(t, v.Ping(within(t)))
	must(v.Metrics(within(t)))(t)
	must(v.envd.Stat(within(t), "", "/etc/passwd"))(t)
	v.expect(t, "echo alive", "alive")
}

func (v *vm) kill(t *testing.T, process *envd.Process) {
	t.Helper()
	check(t, v.envd.Signal(within(t), process.PID, int(syscall.SIGKILL)))
	must(process.Wait(io.Discard, io.Discard))(t)
}

func TestAgentAnswersUnderStress(t *testing.T) {
	t.Parallel()
	v := prepared(t)
	t.Run("busy loops", func(t *testing.T) {
		loops := v.start(t, `for i in {1..20}; do while :; do :; done & done; echo started; wait`)
		must(loops.Next())(t)
		v.answers(t)
		v.kill(t, loops)
	})
	t.Run("memory hog", func(t *testing.T) {
		if output, exit := v.try(t, `tail /dev/zero`); !exit.OOM || !strings.Contains(output, "out of memory") {
			t.Errorf("%+v: %s", exit, output)
		}
		v.answers(t)
	})
	t.Run("full shared memory", func(t *testing.T) {
		if output, _ := v.try(t, `cat /dev/zero >/dev/shm/full`); !strings.Contains(output, "No space left") {
			t.Errorf("got %s", output)
		}
		v.answers(t)
		v.sh(t, `rm /dev/shm/full`)
	})
	t.Run("full disk", func(t *testing.T) {
		if output, _ := v.try(t, `cat /dev/zero >full`); !strings.Contains(output, "No space left") {
			t.Errorf("got %s", output)
		}
		v.answers(t)
		v.sh(t, `rm full; echo room >again`)
	})
	t.Run("fork bomb", func(t *testing.T) {
		bomb := v.start(t, `exec 2>/dev/null; mkfifo never; f() { while :; do f & done; }; f & read <never`)
		eventually(t, "the bomb meets its limit", func() bool {
			events, _, err := v.envd.Read(within(t), "", "/sys/fs/cgroup/user/pids.events")
			check(t, err)
			defer events.Close()
			return string(must(io.ReadAll(events))(t)) != "max 0\n"
		})
		v.answers(t)
		v.kill(t, bomb)
		eventually(t, "the bomb is gone", func() bool { return v.sh(t, `exec ps -u user -o comm=`) == "ps" })
	})
}
