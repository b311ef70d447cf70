package stack

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/wait"
)

// Patience bounds every wait. It is generous, since emulated guests on a busy machine are slow.
var Patience = func() time.Duration {
	patience, err := time.ParseDuration(cmp.Or(os.Getenv("YURT_TEST_PATIENCE"), "4m"))
	if err != nil {
		panic("YURT_TEST_PATIENCE: " + err.Error())
	}
	return patience
}()

type Result struct {
	Stdout, Stderr string
	Code           int
}

func (r Result) String() string {
	return fmt.Sprintf("exit status %d\nstdout: %s\nstderr: %s", r.Code, r.Stdout, r.Stderr)
}

// Command prepares a program with the stack's variables. yurt, nomad and vault are on PATH.
// It is killed when the test ends.
func (s *Stack) Command(t testing.TB, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Env = s.Environ()
	return cmd
}

// Environ is the process's environment with the variables of `yurt env`.
func (s *Stack) Environ() []string {
	env := os.Environ()
	for name, value := range s.Vars {
		env = append(env, name+"="+value)
	}
	return env
}

// Run runs a program to its end, whatever its exit status. Unlike Command, it works in t.Cleanup.
func (s *Stack) Run(t testing.TB, name string, args ...string) Result {
	t.Helper()
	return s.RunInput(t, nil, name, args...)
}

// RunInput is Run with standard input.
func (s *Stack) RunInput(t testing.TB, stdin io.Reader, name string, args ...string) Result {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Env, cmd.Stdin = s.Environ(), stdin
	result := Capture(t, cmd)
	if ctx.Err() != nil {
		t.Fatalf("%s did not end within %s: %s", cmd, Patience, result)
	}
	return result
}

// Must runs a program that has to succeed, and returns its output without the final newline.
func (s *Stack) Must(t testing.TB, name string, args ...string) string {
	t.Helper()
	result := s.Run(t, name, args...)
	if result.Code != 0 {
		t.Fatalf("%s %q: %s", name, args, result)
	}
	return strings.TrimSuffix(result.Stdout, "\n")
}

func Capture(t testing.TB, cmd *exec.Cmd) Result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &stdout, &stderr, 10*time.Second
	if err := cmd.Run(); err != nil {
		if _, exited := errors.AsType[*exec.ExitError](err); !exited {
			t.Fatalf("%s: %v", cmd, err)
		}
	}
	return Result{Stdout: stdout.String(), Stderr: stderr.String(), Code: cmd.ProcessState.ExitCode()}
}

// Eventually waits until check returns nil, or fails the test with its last error.
func Eventually(t testing.TB, what string, check func() error) {
	t.Helper()
	if err := poll(check); err != nil {
		t.Fatalf("waiting for %s: %v", what, err)
	}
}

func poll(check func() error) error {
	deadline := time.Now().Add(Patience)
	for pauses := wait.Backoff(20*time.Millisecond, 500*time.Millisecond); ; time.Sleep(pauses.NextBackOff()) {
		if err := check(); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

// Sandbox is a sandbox that ends with its test.
type Sandbox struct {
	ID    string
	stack *Stack
}

// Sandbox runs `yurt create` with the given flags. It lasts 30 minutes unless they say otherwise.
func (s *Stack) Sandbox(t testing.TB, flags ...string) *Sandbox {
	t.Helper()
	id := s.Must(t, "yurt", append([]string{"create", "--timeout", "30m"}, flags...)...)
	t.Cleanup(func() { s.Run(t, "yurt", "kill", id) })
	return &Sandbox{ID: id, stack: s}
}

// Exec runs a program in the sandbox, as its default user.
func (b *Sandbox) Exec(t testing.TB, argv ...string) Result {
	t.Helper()
	return b.stack.Run(t, "yurt", append([]string{"exec", b.ID, "--"}, argv...)...)
}

// Sh runs a bash script that has to succeed, and returns its output without the final newline.
func (b *Sandbox) Sh(t testing.TB, script string) string {
	t.Helper()
	return b.stack.Must(t, "yurt", "exec", b.ID, "--", "bash", "-c", script)
}
