package e2e

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/e2e/stack"
)

// runningCLI is a yurt command that a test talks to while it runs.
type runningCLI struct {
	*exec.Cmd
	output *os.File // both of its streams, or its terminal
	unread string
}

func startCLI(t *testing.T, s *stack.Stack, args ...string) *runningCLI {
	t.Helper()
	output, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer w.Close()
	t.Cleanup(func() { output.Close() })
	cmd := s.Command(t, "yurt", args...)
	cmd.Stdout, cmd.Stderr = w, w
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	return &runningCLI{Cmd: cmd, output: output}
}

// await reads up to want, and returns what came before it.
func (c *runningCLI) await(t *testing.T, want string) string {
	t.Helper()
	defer time.AfterFunc(stack.Patience, func() { _ = c.Process.Kill() }).Stop()
	for buffer := make([]byte, 4096); ; {
		if before, after, found := strings.Cut(c.unread, want); found {
			c.unread = after
			return before
		}
		n, err := c.output.Read(buffer)
		if err != nil {
			t.Fatalf("%s printed %q and then %v, want %q", c.Cmd, c.unread, err, want)
		}
		c.unread += string(buffer[:n])
	}
}

func (c *runningCLI) signal(t *testing.T, signal os.Signal) {
	t.Helper()
	if err := c.Process.Signal(signal); err != nil {
		t.Fatal(err)
	}
}

func (c *runningCLI) exits(t *testing.T, want int) {
	t.Helper()
	defer time.AfterFunc(stack.Patience, func() { _ = c.Process.Kill() }).Stop()
	if err := c.Wait(); c.ProcessState.ExitCode() != want {
		t.Fatalf("%s ended with %v after %q, want status %d", c.Cmd, err, c.unread, want)
	}
}

func cliLists(t *testing.T, s *stack.Stack, id string) bool {
	t.Helper()
	return strings.Contains(s.Must(t, "yurt", "list", "--quiet"), id)
}

func TestCLIRunLeavesNoSandbox(t *testing.T) {
	t.Parallel()
	s := stack.Shared(t)
	for name, test := range map[string]struct {
		then   string
		end    func(*testing.T, *runningCLI)
		status int
	}{
		"Ctrl-C":      {"exec sleep 600", func(t *testing.T, c *runningCLI) { c.signal(t, os.Interrupt) }, 130},
		"closed pipe": {"exec yes", func(_ *testing.T, c *runningCLI) { c.output.Close() }, 141},
	} {
		t.Run(name, func(t *testing.T) {
			run := startCLI(t, s, "run", "--", "sh", "-c", "echo $YURT_SANDBOX_ID; "+test.then)
			id := run.await(t, "\n")
			if !cliLists(t, s, id) {
				t.Fatalf("%q is not listed while it runs", id)
			}
			test.end(t, run)
			run.exits(t, test.status)
			if cliLists(t, s, id) {
				t.Errorf("%s is left", id)
			}
		})
	}
}

func TestCLIKeepsASandboxAliveOnlyWhileItLives(t *testing.T) {
	t.Parallel()
	s := stack.Shared(t)
	run := startCLI(t, s, "run", "--timeout", "4s", "--", "sh", "-c", "echo $YURT_SANDBOX_ID; sleep 10; echo outlived; exec sleep 600")
	id := run.await(t, "\n")
	run.await(t, "outlived")
	run.signal(t, os.Kill)
	run.exits(t, -1)
	stack.Eventually(t, "the sandbox to time out", func() error {
		if cliLists(t, s, id) {
			return errors.New("it is still listed")
		}
		return nil
	})
}

func TestCLIInASandbox(t *testing.T) {
	t.Parallel()
	s := stack.Shared(t)
	box := s.Sandbox(t)
	awaitNoCommands := func(t *testing.T) {
		stack.Eventually(t, "the command to be killed", func() error {
			if left := s.Must(t, "yurt", "ps", "--json", box.ID); left != "[]" {
				return errors.New(left)
			}
			return nil
		})
	}

	t.Run("64 MiB in and out", func(t *testing.T) {
		content := make([]byte, 64<<20)
		rand.Read(content)
		in, out := filepath.Join(t.TempDir(), "in"), filepath.Join(t.TempDir(), "out")
		if err := os.WriteFile(in, content, 0o600); err != nil {
			t.Fatal(err)
		}
		s.Must(t, "yurt", "cp", in, box.ID+":big")
		s.Must(t, "yurt", "cp", box.ID+":big", out)
		if got, err := os.ReadFile(out); !bytes.Equal(got, content) {
			t.Errorf("%d bytes with the hash %x came back: %v", len(got), sha256.Sum256(got), err)
		}

		piped := content[:4<<20]
		if got := s.RunInput(t, bytes.NewReader(piped), "yurt", "exec", box.ID, "--", "cat"); got.Code != 0 || got.Stdout != string(piped) {
			t.Errorf("cat gave %d of %d bytes, status %d, %s", len(got.Stdout), len(piped), got.Code, got.Stderr)
		}
		if got := s.RunInput(t, bytes.NewReader(content), "yurt", "exec", box.ID, "--", "head", "-c", "1"); got.Code != 0 || got.Stderr != "" {
			t.Errorf("input that the command did not want gave status %d, %s", got.Code, got.Stderr)
		}
	})

	t.Run("signals are passed on, and a second one kills", func(t *testing.T) {
		cli := startCLI(t, s, "exec", box.ID, "--", "bash", "-c",
			`trap 'echo usr1' USR1; trap 'sleep 1; echo term' TERM; echo ready; while :; do sleep 600 & wait; done`)
		cli.await(t, "ready")
		cli.signal(t, syscall.SIGUSR1)
		cli.await(t, "usr1")
		cli.signal(t, syscall.SIGTERM)
		cli.await(t, "term")
		cli.signal(t, syscall.SIGTERM)
		cli.exits(t, 143)
		awaitNoCommands(t)
	})

	t.Run("a closed pipe kills the command", func(t *testing.T) {
		cli := startCLI(t, s, "exec", box.ID, "--", "yes")
		cli.await(t, "y\n")
		cli.output.Close()
		cli.exits(t, 141)
		awaitNoCommands(t)
	})

	t.Run("shell", func(t *testing.T) {
		cmd := s.Command(t, "yurt", "shell", box.ID)
		terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 30, Cols: 100})
		if err != nil {
			t.Fatal(err)
		}
		defer terminal.Close()
		shell := &runningCLI{Cmd: cmd, output: terminal}
		shell.await(t, "$ ")
		fmt.Fprint(terminal, "stty size; echo $TERM\r")
		shell.await(t, "30 100\r\nxterm-256color")

		if err := pty.Setsize(terminal, &pty.Winsize{Rows: 50, Cols: 120}); err != nil {
			t.Fatal(err)
		}
		// tail itself says that it is ready for Ctrl-C. A shell that is about to start a program would swallow the signal.
		fmt.Fprint(terminal, "until stty size | grep ^50; do sleep .1; done; echo sleeping >/tmp/said; tail -f /tmp/said\r")
		shell.await(t, " 120\r\nsleeping")
		fmt.Fprint(terminal, "\x03")
		shell.await(t, "$ ")
		fmt.Fprint(terminal, "exit\r")
		shell.exits(t, 130)
		if state, err := unix.IoctlGetTermios(int(terminal.Fd()), unix.TCGETS); err != nil || state.Lflag&unix.ECHO == 0 {
			t.Errorf("the terminal was left raw: %v", err)
		}
	})

	t.Run("watch", func(t *testing.T) {
		box.Sh(t, "mkdir -p watched/sub")
		watch := startCLI(t, s, "file", "watch", "--recursive", box.ID+":watched")
		watch.await(t, "watching")
		box.Sh(t, `touch watched/sub/$'a\e[2J'`)
		watch.await(t, `create  sub/a\x1b[2J`)
		watch.signal(t, syscall.SIGTERM)
		watch.exits(t, -1)
	})

	t.Run("forward", func(t *testing.T) {
		// It answers only after the end of its input, so the half-close must arrive.
		server := startCLI(t, s, "exec", box.ID, "--", "perl", "-MIO::Socket::INET", "-e",
			`$|=1; $l=IO::Socket::INET->new(LocalAddr=>"127.0.0.1:7000",Listen=>1); print "up\n"; $c=$l->accept; print $c uc join "", <$c>`)
		server.await(t, "up")
		forward := startCLI(t, s, "forward", box.ID, "0:7000")
		conn, err := net.Dial("tcp", forward.await(t, "\n"))
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		fmt.Fprint(conn, "quiet")
		if err := errors.Join(conn.(*net.TCPConn).CloseWrite(), conn.SetDeadline(time.Now().Add(stack.Patience))); err != nil {
			t.Fatal(err)
		}
		if got, err := io.ReadAll(conn); string(got) != "QUIET" {
			t.Errorf("the server answered %q, %v", got, err)
		}
		server.exits(t, 0)
		forward.signal(t, syscall.SIGTERM)
		forward.exits(t, -1)
	})

	t.Run("out of memory", func(t *testing.T) {
		if got := box.Exec(t, "tail", "/dev/zero"); got.Code != 137 || strings.Count(got.Stderr, "out of memory") != 1 {
			t.Error(got)
		}
	})

	t.Run("the sandbox ends under a command", func(t *testing.T) {
		cli := startCLI(t, s, "exec", box.ID, "--", "sh", "-c", "echo ready; exec sleep 600")
		cli.await(t, "ready")
		s.Must(t, "yurt", "kill", box.ID)
		cli.await(t, box.ID+" has ended")
		cli.exits(t, 125)
	})
}
