package e2e

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/e2e/stack"
)

// awaitReason waits until a sandbox is paused for that reason.
func (r travelRig) awaitReason(id, code string) (sandbox model.Sandbox) {
	r.Helper()
	stack.Eventually(r, id+" to pause as "+code, func() error {
		if sandbox = r.get(id); sandbox.State != model.StatePaused || sandbox.ReasonCode != code {
			return fmt.Errorf("it is %s: %s %s", sandbox.State, sandbox.ReasonCode, sandbox.PauseReason)
		}
		return nil
	})
	return sandbox
}

// asRoot starts a command that may take the guest down, and does not wait for it.
func (r travelRig) asRoot(id, script string) {
	r.Helper()
	_, err := r.api.StartBackground(r.ctx(), id, model.CommandRequest{User: "root", Command: []string{"sh", "-c", "sleep 1; " + script}})
	r.check(err)
}

func (r travelRig) wantOutput(id, script, want string) {
	r.Helper()
	if got := r.output(id, "sh", "-c", script); got != want {
		r.Fatalf("%s gives %q, want %q", script, got, want)
	}
}

// awaitLog waits until a command's output has a text. A node stores a log a moment after its sandbox has paused or ended.
func (r travelRig) awaitLog(text string, args ...string) {
	r.Helper()
	stack.Eventually(r, "the log to say "+text, func() error {
		if log := r.stack.Run(r, "yurt", append([]string{"logs"}, args...)...); !strings.Contains(log.Stdout, text) {
			return fmt.Errorf("it is %s", log)
		}
		return nil
	})
}

func wantAWeekFromNow(t testing.TB, what string, date time.Time) {
	t.Helper()
	if left := time.Until(date); left > 7*24*time.Hour || left < 7*24*time.Hour-time.Hour {
		t.Errorf("%s is kept until %s", what, date)
	}
}

// TestCrashKeepsTheDisk is part of `make test-firecracker` too.
func TestCrashKeepsTheDisk(t *testing.T) {
	t.Parallel()
	r := newTravelRig(t, stack.Shared(t))
	id := r.own(r.create(model.CreateRequest{
		TimeoutSeconds: 3600, Env: map[string]string{"WORD": "env"}, Lifecycle: model.LifecycleRequest{WakeOnRequest: new(true)},
	}).ID)
	token := r.token(id)
	r.output(id, "sh", "-c", "echo memory >/dev/shm/note")

	crash := r.stack.Run(t, "yurt", "exec", "--checkpoint", "-u", "root", id, "--", "sh", "-c", "echo disk >/note; sync; echo c >/proc/sysrq-trigger")
	undo := regexp.MustCompile(`to undo this step: yurt (rewind .*)`).FindStringSubmatch(crash.Stderr)
	if crash.Code == 0 || undo == nil {
		t.Fatalf("the command gave %s", crash)
	}
	wantAWeekFromNow(t, "a crashed sandbox", r.awaitReason(id, "crashed").KeptUntil)
	if status := r.knock(id, token); status == http.StatusOK || r.get(id).State != model.StatePaused {
		t.Errorf("traffic gives %d, and leaves it %s", status, r.get(id).State)
	}
	r.awaitLog("Kernel panic", id)

	r.resume(id, 3600)
	r.wantOutput(id, "echo $(cat /note) $(ls /dev/shm) $WORD", "disk env")
	if until := r.get(id).KeptUntil; !until.IsZero() {
		t.Errorf("once resumed, it is kept until %s", until)
	}

	r.asRoot(id, "echo rebooted >/note; reboot")
	r.wantEvents(id, "created", "paused", "resumed", "paused", "rebooted")
	r.wantOutput(id, "echo $(cat /note) $WORD", "rebooted env")

	r.asRoot(id, "poweroff")
	r.awaitReason(id, "powered_off")
	r.stack.Must(t, "yurt", strings.Fields(undo[1])...)
	r.wantOutput(id, "cat /dev/shm/note; test ! -e /note", "memory")
}

func killVMM(t testing.TB, n *stack.Node, vm string) {
	t.Helper()
	pids := n.VMs()[vm]
	if len(pids) == 0 {
		t.Fatalf("%s has no VM %s", n.Name, vm)
	}
	for _, pid := range pids {
		_ = syscall.Kill(pid, syscall.SIGKILL) // one may take the others with it
	}
}

func testKilledVMM(t *testing.T) {
	r := newClusterRig(t)
	id := r.create(model.CreateRequest{}).ID
	r.output(id, "sh", "-c", "echo never snapshotted >note; sync")
	n := r.stack.NodeOf(t, id)

	t.Log("The VMM dies while the plugin is down, and the store is away when the plugin finds that.")
	r.stack.Store.Stop(t)
	r.stack.Suspend(t, n.Plugin)
	killVMM(t, n, id)
	r.stack.Kill(t, n.Plugin)
	stack.Eventually(t, "the node to fail at its first try", func() error {
		log, err := r.api.Logs(r.ctx(), id)
		if err == nil && !strings.Contains(fmt.Sprint(log), "could not be paused") {
			return fmt.Errorf("the log is %v", log)
		}
		return err
	})
	r.stack.Kill(t, n.Plugin)
	r.stack.Store.Start()
	r.awaitReason(id, "crashed")

	r.wantOutput(r.started(r.fork(id, 1)[0]), "cat note", "never snapshotted")
}
