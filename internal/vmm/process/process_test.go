//go:build linux

package process

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/cgroup"
	"github.com/yurt-sandbox/yurt/internal/needs"
	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

// A shell stands in for the VMM here, to do what no real one does on request.

func newSpec(t *testing.T) vmm.Spec {
	needs.Root(t, "to make cgroups")
	if err := cgroup.Check(); err != nil {
		t.Skip(err)
	}
	spec := vmm.Spec{
		ID: "test-" + rand.Text(), Dir: t.TempDir(), Netns: "/unused", BaseDisk: "/unused",
		VCPUs: 1, MemoryMiB: 1, DiskMiB: 1, Limits: cgroup.Limits{MemoryMiB: 16},
	}
	t.Cleanup(func() { check(t, Cleanup(spec)) })
	return spec
}

func shellPlan(script string) Plan {
	return Plan{
		VMM:      "shell",
		MakeDisk: func(string) error { return nil },
		Command:  func() (*exec.Cmd, error) { return exec.Command("sh", "-c", script), nil },
		Enter:    func(start func() error) error { return start() },
		Run:      func(context.Context, *Process) error { return nil },
	}
}

// launch returns once script has started, and so is in its cgroup.
func launch(t *testing.T, spec vmm.Spec, script string) *Process {
	t.Helper()
	p, err := Launch(t.Context(), spec, shellPlan("echo started; "+script))
	check(t, err)
	eventually(t, "the script starts", func() bool { return p.Console() != "" })
	return p
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestOutOfMemory(t *testing.T) {
	spec := newSpec(t)
	p := launch(t, spec, "exec dd if=/dev/zero of=/dev/null bs=64M count=1")
	eventually(t, "it ends", func() bool { return wait.Closed(p.Done()) })
	if _, err := Reattach(spec, "shell"); !errors.Is(err, vmm.ErrGone) || !strings.Contains(err.Error(), "memory limit") {
		t.Errorf("Reattach gave %v", err)
	}
	check(t, Cleanup(spec))
	if !p.OOMKilled() {
		t.Error("OOMKilled is false")
	}
}

func TestADetachedChildLeavesNoZombie(t *testing.T) {
	p := launch(t, newSpec(t), "exec sleep 600")
	p.Detach()
	if err := p.Kill(t.Context()); err == nil {
		t.Error("a detached handle killed the VM")
	}
	check(t, unix.Kill(p.PID(), unix.SIGKILL))
	eventually(t, "it is reaped", func() bool { return errors.Is(unix.Kill(p.PID(), 0), unix.ESRCH) })
}

func TestReattachChecksItsRecord(t *testing.T) {
	spec := newSpec(t)
	p := launch(t, spec, "exec sleep 600")
	p.Detach()
	for _, test := range []struct{ name, record, want string }{
		{"format 1", fmt.Sprintf(`{"version":1,"vmm":"shell","pid":%d}`, p.PID()), ""},
		{"reused pid", fmt.Sprintf(`{"version":1,"vmm":"shell","pid":%d}`, os.Getpid()), vmm.ErrGone.Error()},
		{"power cut", ``, vmm.ErrGone.Error()},
		{"other VMM", fmt.Sprintf(`{"version":1,"vmm":"qemu","pid":%d}`, p.PID()), "runs on qemu"},
		{"later format", `{"version":2}`, "version 2"},
	} {
		check(t, os.WriteFile(filepath.Join(Dir(spec), recordFile), []byte(test.record), 0o600))
		again, err := Reattach(spec, "shell")
		if (err == nil) != (test.want == "") || err != nil && !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s: got %v, want %q", test.name, err, test.want)
		}
		if err == nil {
			if got := again.Console(); got != "started" {
				t.Errorf("the console came back as %q", got)
			}
			again.Detach()
		}
	}
}

func TestEndlessOutputIsBounded(t *testing.T) {
	spec := newSpec(t)
	p := launch(t, spec, "while :; do echo 0123456789012345678901234567890123456789; done 2>/dev/null")
	eventually(t, "the start scrolls away", func() bool { return !strings.Contains(p.Console(), "started") })
	check(t, p.Kill(t.Context()))
	info, err := os.Stat(filepath.Join(Dir(spec), consoleLog))
	check(t, err)
	if info.Size() != consoleSize || len(p.Console()) > consoleSize {
		t.Errorf("the log has %d bytes and the console %d, want %d", info.Size(), len(p.Console()), consoleSize)
	}
}

func TestAnEarlyExitEndsTheLaunchAndSaysWhy(t *testing.T) {
	plan := shellPlan("echo no such device >&2; exit 1")
	plan.Run = func(ctx context.Context, _ *Process) error {
		<-ctx.Done()
		return ctx.Err()
	}
	_, err := Launch(t.Context(), newSpec(t), plan)
	if err == nil || errors.Is(err, context.Canceled) || !strings.Contains(err.Error(), "exited; its last output: no such device") {
		t.Errorf("Launch gave %v", err)
	}
}

func TestATakenIDHarmsNeitherVM(t *testing.T) {
	spec := newSpec(t)
	launch(t, spec, "exec sleep 600")
	twin := spec
	twin.Dir = t.TempDir()
	if _, err := Launch(t.Context(), twin, shellPlan("true")); !errors.Is(err, os.ErrExist) {
		t.Errorf("Launch gave %v", err)
	}
	if left, _ := os.ReadDir(twin.Dir); len(left) > 0 {
		t.Errorf("%v is left", left)
	}
	_, err := Reattach(spec, "shell")
	check(t, err)
}

func TestDialFollowsNoLink(t *testing.T) {
	socket, link := filepath.Join(t.TempDir(), "socket"), filepath.Join(t.TempDir(), "link")
	listener, err := Listen("unix", socket)
	check(t, err)
	defer listener.Close()
	check(t, os.Symlink(socket, link))

	conn, err := Dial(t.Context(), "unix", socket)
	check(t, err)
	check(t, conn.Close())
	if _, err := Dial(t.Context(), "unix", link); !errors.Is(err, unix.ENOTSOCK) {
		t.Errorf("dialling through a link gave %v", err)
	}
}
