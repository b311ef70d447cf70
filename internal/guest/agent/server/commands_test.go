package server_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"connectrpc.com/connect"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest/envd"
	"github.com/yurt-sandbox/yurt/internal/guest/envd/filesystempb"
	"github.com/yurt-sandbox/yurt/internal/guest/envd/processpb"
)

func TestStreamsEnvironmentAndExitCode(t *testing.T) {
	a, dir := newAgent(t), t.TempDir()
	out, errs, exit := a.finish(a.shell(`echo $SANDBOX $BOTH $PWD; echo err >/dev/stderr; exit 7`,
		envd.Command{Dir: dir, Env: map[string]string{"BOTH": "call"}}))
	equal(t, out, "wide call "+dir+"\n")
	equal(t, errs, "err\n")
	equal(t, exit, envd.Exit{Code: 7})
}

func TestCommandsThatCannotStart(t *testing.T) {
	a := newAgent(t)
	for name, test := range map[string]struct {
		command envd.Command
		kind    error
		says    string
	}{
		"missing name":  {envd.Command{Program: "no-such-program"}, envd.ErrNoProgram, "no-such-program: command not found"},
		"missing path":  {envd.Command{Program: "/no/such"}, envd.ErrNoProgram, "/no/such"},
		"not a program": {envd.Command{Program: "/etc/passwd"}, envd.ErrNotExecutable, "permission denied"},
		"directory":     {envd.Command{Program: "true", Dir: "/no/such"}, nil, "working directory"},
		"user":          {envd.Command{Program: "true", User: "nobody-at-all"}, nil, "unknown user"},
		"variable":      {envd.Command{Program: "true", Env: map[string]string{"A=B": ""}}, nil, `"A=B"`},
		"long":          {envd.Command{Program: "true", Args: []string{strings.Repeat("x", 200<<10)}}, nil, "128 KiB"},
	} {
		_, err := a.Start(t.Context(), test.command)
		missing := errors.Is(err, envd.ErrNoProgram)
		if fault.CodeOf(err) != fault.Invalid || !strings.Contains(err.Error(), test.says) ||
			missing != errors.Is(test.kind, envd.ErrNoProgram) || (test.kind != nil && !errors.Is(err, test.kind)) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestInputPassesWhole(t *testing.T) {
	a, input := newAgent(t), strings.Repeat("0123456789abcde\n", 200_000)
	cat := a.shell("cat", envd.Command{Stdin: true})
	sent := make(chan error, 1)
	go func() {
		sent <- errors.Join(a.SendInput(t.Context(), cat.PID, []byte(input)), a.CloseStdin(t.Context(), cat.PID))
	}()
	out, _, _ := a.finish(cat)
	must(t, <-sent)
	equal(t, out == input, true)
}

func TestAbandonedInputDoesNotBlockTheNext(t *testing.T) {
	a, gate := newAgent(t), filepath.Join(t.TempDir(), "gate")
	reader := a.shell(`until [ -e "$GATE" ]; do sleep 0.05; done; tail -c 4`, envd.Command{Stdin: true, Env: map[string]string{"GATE": gate}})
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	if a.SendInput(ctx, reader.PID, make([]byte, 1<<20)) == nil {
		t.Fatal("a full pipe took a megabyte")
	}
	must(t, os.WriteFile(gate, nil, 0o600))
	must(t, a.SendInput(t.Context(), reader.PID, []byte("last")))
	must(t, a.CloseStdin(t.Context(), reader.PID))
	_, _, exit := a.finish(reader)
	equal(t, exit, envd.Exit{})
}

func TestFollowerHoldsTheCommandBackAndLosesNothing(t *testing.T) {
	const size = 64 << 20
	a, done := newAgent(t), filepath.Join(t.TempDir(), "done")
	writer := a.shell(fmt.Sprintf("head -c %d /dev/zero; touch %s", size, done), envd.Command{})
	// A second command that writes as much gives the first all the time it would need.
	a.finish(a.shell(fmt.Sprintf("head -c %d /dev/zero", size), envd.Command{}))
	equal(t, exists(done), false)
	out, _, _ := a.finish(writer)
	equal(t, len(out), size)
}

func TestCommandOutlivesItsFollower(t *testing.T) {
	a, done := newAgent(t), filepath.Join(t.TempDir(), "done")
	writer := a.shell("head -c 67108864 /dev/zero; touch "+done+"; read line; exit 3", envd.Command{Stdin: true, Tag: "mine"})
	writer.Close()
	eventually(t, "the command to write everything", func() bool { return exists(done) })
	list, err := a.Processes(t.Context())
	must(t, err)
	if len(list) != 1 || list[0].PID != writer.PID || list[0].Tag != "mine" {
		t.Errorf("list: %+v", list)
	}
	must(t, a.CloseStdin(t.Context(), writer.PID))
	for range 2 { // the second time it has ended
		again, err := a.Attach(t.Context(), writer.PID)
		must(t, err)
		_, _, exit := a.finish(again)
		equal(t, exit.Code, 3)
	}
	equal(t, fault.CodeOf(a.Signal(t.Context(), writer.PID, 9)), fault.NotFound)
}

func TestSignalsAndTimeout(t *testing.T) {
	a := newAgent(t)
	for _, signal := range []int{9, 15, 2} {
		sleeper := a.shell("echo; exec sleep 600", envd.Command{})
		_, err := sleeper.Next()
		must(t, err)
		must(t, a.Signal(t.Context(), sleeper.PID, signal))
		_, _, exit := a.finish(sleeper)
		equal(t, exit, envd.Exit{Code: 128 + signal, Signal: signal})
	}
	_, _, exit := a.finish(a.shell("sleep 600 & sleep 600", envd.Command{Timeout: 50 * time.Millisecond}))
	equal(t, exit, envd.Exit{Code: 137, Signal: 9, TimedOut: true})
}

func TestTerminalEndsWithItsCommand(t *testing.T) {
	a := newAgent(t)
	shell := a.shell(`trap "" HUP; sleep 20 & read line; stty size; seq 5000; exit 4`, envd.Command{Terminal: &envd.Size{Cols: 100, Rows: 30}})
	defer syscall.Kill(-shell.PID, syscall.SIGKILL) //nolint:errcheck // only tidying
	must(t, a.Resize(t.Context(), shell.PID, envd.Size{Cols: 120, Rows: 40}))
	must(t, a.SendInput(t.Context(), shell.PID, []byte("\n")))
	out, _, exit := a.finish(shell)
	equal(t, strings.Contains(out, "40 120\r\n") && strings.HasSuffix(out, "\n5000\r\n"), true)
	equal(t, exit.Code, 4)
	must(t, syscall.Kill(-shell.PID, 0)) // the background child is still there
}

func TestSilentStreamsAreKeptAlive(t *testing.T) {
	a := newAgent(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute) // less than the default interval
	defer cancel()
	ctx, call := connect.NewClientContext(ctx)
	call.RequestHeader().Set("Keepalive-Ping-Interval", "1")
	command, err := processpb.NewProcessClient(http.DefaultClient, a.url).Start(ctx, &processpb.StartRequest{Process: &processpb.Config{Cmd: "cat"}})
	must(t, err)
	watch, err := filesystempb.NewFilesystemClient(http.DefaultClient, a.url).WatchDir(ctx, &filesystempb.WatchRequest{Path: t.TempDir()})
	must(t, err)

	equal(t, command.Receive() && watch.Receive(), true)
	pid := int(command.Msg().GetEvent().GetStart().GetPid())
	equal(t, command.Receive() && command.Msg().GetEvent().GetKeepalive() != nil, true)
	equal(t, watch.Receive() && watch.Msg().GetKeepalive() != nil, true)
	must(t, a.Signal(t.Context(), pid, int(syscall.SIGKILL)))
}

func TestCommandEndsThoughItsChildKeepsTheOutput(t *testing.T) {
	a, dir := newAgent(t), t.TempDir()
	// The child writes more than a pipe holds, to both streams, once the command has ended.
	parent := a.shell(`(until [ -e gate ]; do sleep 0.05; done; seq 100000 && seq 100000 >&2 && touch done) & seq 100000; exit 3`, envd.Command{Dir: dir})
	defer syscall.Kill(-parent.PID, syscall.SIGKILL) //nolint:errcheck // only tidying
	out, _, exit := a.finish(parent)
	equal(t, strings.Count(out, "\n"), 100000)
	equal(t, exit, envd.Exit{Code: 3})
	must(t, os.WriteFile(dir+"/gate", nil, 0o600))
	eventually(t, "the child to write on", func() bool { return exists(dir + "/done") })
}

func TestCommandEndsThoughItsChildNeverStopsWriting(t *testing.T) {
	a := newAgent(t)
	parent := a.shell(`yes >&2 & echo last`, envd.Command{})
	defer syscall.Kill(-parent.PID, syscall.SIGKILL) //nolint:errcheck // only tidying
	var out strings.Builder
	exit, err := parent.Wait(&out, io.Discard)
	must(t, err)
	equal(t, out.String(), "last\n")
	equal(t, exit, envd.Exit{})
}

func TestDeadlineOfTheCallKillsTheCommand(t *testing.T) {
	a := newAgent(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Second) // as the SDKs send their timeout
	defer cancel()
	stream, err := processpb.NewProcessClient(http.DefaultClient, a.url).Start(ctx,
		&processpb.StartRequest{Process: &processpb.Config{Cmd: "sleep", Args: []string{"600"}}})
	must(t, err)
	equal(t, stream.Receive(), true)
	again, err := a.Attach(t.Context(), int(stream.Msg().GetEvent().GetStart().GetPid()))
	must(t, err)
	_, _, exit := a.finish(again)
	equal(t, exit.TimedOut, true)
}

func TestTextIsUTF8(t *testing.T) {
	a := newAgent(t)
	out, _, _ := a.finish(a.shell(`printf é | wc -m`, envd.Command{}))
	equal(t, out, "1\n")
	out, _, _ = a.finish(a.shell(`printf é | wc -m`, envd.Command{Env: map[string]string{"LANG": "C"}}))
	equal(t, out, "2\n")

	shell := a.shell(`read line; echo "got <$line>"`, envd.Command{Terminal: &envd.Size{}})
	must(t, a.SendInput(t.Context(), shell.PID, []byte("aé\x7fb\n")))
	if out, _, _ := a.finish(shell); !strings.Contains(out, "got <ab>") {
		t.Errorf("after a backspace over é: %q", out)
	}
}
