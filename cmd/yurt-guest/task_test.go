package main

import (
	"bytes"
	"errors"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/guest"
)

func shellTask(script string) guest.Task {
	return guest.Task{Command: "bash", Args: []string{"-c", script}}
}

// collect reads the task's output from the start to its exit.
func (v *vm) collect(t *testing.T) guest.TaskOutput {
	t.Helper()
	var all guest.TaskOutput
	for all.Exit == nil {
		part := must(v.ReadTask(within(t), int64(len(all.Stdout)), int64(len(all.Stderr))))(t)
		all = guest.TaskOutput{Stdout: append(all.Stdout, part.Stdout...), Stderr: append(all.Stderr, part.Stderr...), Exit: part.Exit}
	}
	return all
}

func TestTaskExits(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name           string
		task           guest.Task
		stdout, stderr string
		exit           guest.Exit
	}{
		{"code", shellTask(`echo $USER $PWD $A; echo err >&2; exit 7`), "user /home/user claimed\n", "err\n", guest.Exit{Code: 7}},
		{"user and directory", guest.Task{Command: "sh", Args: []string{"-c", "id -un; pwd"}, User: "root", Dir: "/etc"}, "root\n/etc\n", "", guest.Exit{}},
		{"child holds the pipes", shellTask(`sleep 1000 & echo done`), "done\n", "", guest.Exit{}},
		{"missing command", guest.Task{Command: "nonesuch"}, "", "yurt: nonesuch: command not found\n", guest.Exit{Code: 127}},
		{"out of memory", guest.Task{Command: "tail", Args: []string{"/dev/zero"}}, "", "", guest.Exit{Code: 137, Signal: 9, OOM: true}},
	} {
		t.Run(c.name, func(t *testing.T) {
			v := prepared(t)
			check(t, v.Claim(within(t), map[string]string{"A": "claimed"}))
			check(t, v.StartTask(within(t), c.task))
			check(t, v.StartTask(within(t), shellTask("echo a second task")))
			v.collect(t)
			v.Close() // a driver that restarts finds all as it was
			if got := v.collect(t); string(got.Stdout) != c.stdout || string(got.Stderr) != c.stderr || *got.Exit != c.exit {
				t.Errorf("got %q, %q, %+v", got.Stdout, got.Stderr, *got.Exit)
			}
			check(t, v.SignalTask(within(t), int(syscall.SIGTERM)))
		})
	}
}

func TestTaskWaitsForItsReaderAndTakesSignals(t *testing.T) {
	t.Parallel()
	v := prepared(t)
	if err := v.SignalTask(within(t), int(syscall.SIGTERM)); !errors.Is(err, guest.ErrNoTask) {
		t.Errorf("with no task: %v", err)
	}
	const lines = 500_000
	var want []byte
	for i := range lines {
		want = append(strconv.AppendInt(want, int64(i+1), 10), '\n')
	}
	check(t, v.StartTask(within(t), shellTask(`trap 'echo caught >&2' USR1; seq `+strconv.Itoa(lines)+`; kill -TERM $$`)))
	eventually(t, "the task waits for room", func() bool {
		state, _ := v.try(t, `p=$(pgrep -x seq); cat /proc/$p/wchan; echo; awk '/^wchar/ { print ($2 >= 1048576) }' /proc/$p/io`)
		return state == "pipe_write\n1"
	})
	check(t, v.SignalTask(within(t), int(syscall.SIGUSR1)))

	got := v.collect(t)
	if !bytes.Equal(got.Stdout, want) || string(got.Stderr) != "caught\n" || *got.Exit != (guest.Exit{Code: 143, Signal: 15}) {
		t.Errorf("got %d of %d bytes, %q, %+v", len(got.Stdout), len(want), got.Stderr, *got.Exit)
	}
	if _, err := v.ReadTask(within(t), 0, 0); err == nil || !strings.Contains(err.Error(), "outside the kept output") {
		t.Errorf("reading what was let go: %v", err)
	}
}
