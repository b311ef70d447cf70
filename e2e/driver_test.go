package e2e

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/creack/pty"
	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/e2e/stack"
)

func TestDriverRunsTheExampleJob(t *testing.T) {
	t.Parallel()
	s := stack.Shared(t)
	s.Must(t, "nomad", "job", "run", "-detach", stack.RepoPath("jobs", "sandbox.nomad.hcl"))
	job := findJob(t, s, "yurt-sandbox")
	if exit := job.termination(t); exit.ExitCode != 0 {
		t.Fatalf("the job ended with %s", exit.DisplayMessage)
	}
	job.awaitLog(t, "stdout", "memory")
	if logs := s.Must(t, "nomad", "alloc", "logs", job.allocID); !strings.HasPrefix(logs, "Hello from microVM i") || !strings.Contains(logs, "with 1 vCPU") {
		t.Errorf("nomad alloc logs: %q", logs)
	}

	node, _, err := s.Nomad.Nodes().Info(job.await(t, "dead").NodeID, nil)
	if err != nil {
		t.Fatal(err)
	}
	if driver := node.Drivers["yurt"]; !strings.HasPrefix(driver.HealthDescription, stack.VMM()+" "+driver.Attributes["driver.yurt.vmm_version"]) ||
		driver.Attributes["driver.yurt.vmm"] != stack.VMM() || driver.Attributes["driver.yurt.vmm_version"] == "" {
		t.Errorf("the fingerprint does not name the VMM and its version: %+v", driver)
	}
}

func TestDriverDoesWhatNomadUsersExpect(t *testing.T) {
	t.Parallel()
	s := stack.Shared(t)
	artifacts := stack.Net(t).Serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "fetched") }), "artifacts.example")
	setMotto := func(motto string) {
		s.Must(t, "nomad", "var", "put", "-force", "nomad/jobs/expectations", "motto="+motto)
	}
	setMotto("first")
	job := runJob(t, s, "expectations", "network {\n port \"web\" { to = 8000 }\n}", shellConfig(`
		trap 'echo "hup: $(cat motto)"' HUP
		trap 'echo usr1' USR1
		trap 'echo goodbye; exit 3' INT
		python3 -m http.server --bind 127.0.0.1 8000 2>/dev/null >&2 &
		echo "out $GREETING"; echo err >&2
		while :; do wait; done`, `work_dir = "/local"`)+fmt.Sprintf(`
		kill_timeout = "30s"
		env { GREETING = "it's $HOME" }
		identity {
			env  = true
			file = true
		}
		vault {}
		artifact { source = "http://%s/artifact.txt" }
		template {
			destination   = "local/motto"
			data          = "{{ with nomadVar \"nomad/jobs/expectations\" }}{{ .motto }}{{ end }}"
			change_mode   = "signal"
			change_signal = "SIGHUP"
			splay         = "0s"
		}
		template {
			destination = "secrets/password"
			data        = "kept-outside"
		}
		template {
			destination = "secrets/renamed.env"
			data        = "RENAMED={{ env \"VAULT_TOKEN\" }}"
			env         = true
		}
		resources {
			cpu    = 100
			memory = 320
		}`, artifacts))
	alloc := job.await(t, "running")
	job.awaitLog(t, "stdout", "out it's $HOME\n")
	job.awaitLog(t, "stderr", "err\n")

	t.Run("files and size", func(t *testing.T) {
		if got := job.sh(t, `cd $NOMAD_TASK_DIR; echo $(cat motto) $(cat artifact.txt) $(nproc) $USER`); got != "first fetched 1 user" {
			t.Errorf("got %q", got)
		}
		// The kernel keeps some of the guest's 256 MiB for itself.
		if mib, _ := strconv.Atoi(job.sh(t, `awk '/MemTotal/ { print int($2 / 1024) }' /proc/meminfo`)); mib < 190 || mib > 256 {
			t.Errorf("the guest has %d MiB of a task's 320", mib)
		}
	})
	t.Run("secrets and tokens stay outside", func(t *testing.T) {
		taskDir := taskDirOf(t, s, job.allocID)
		for name, target := range map[string]string{"relative": "../secrets/password", "absolute": filepath.Join(taskDir, "secrets")} {
			if err := os.Symlink(target, filepath.Join(taskDir, "local", name)); err != nil {
				t.Fatal(err)
			}
		}
		seen := job.sh(t, `readlink /local/relative; env; sudo grep -Rs . /local/ /secrets /local/absolute/ /proc/[0-9]*/environ -a; true`)
		if !strings.HasPrefix(seen, "../secrets/password\n") || !strings.Contains(seen, "fetched") {
			t.Fatalf("the search missed what is there:\n%s", seen)
		}
		for _, name := range []string{"password", "nomad_token", "vault_token"} {
			secret, err := os.ReadFile(filepath.Join(taskDir, "secrets", name))
			if err != nil || strings.Contains(seen, string(secret)) {
				t.Errorf("secrets/%s is in the guest, or was not made: %v", name, err)
			}
		}
	})
	t.Run("exec", func(t *testing.T) {
		got := s.RunInput(t, strings.NewReader("piped"), "nomad", "alloc", "exec", "-t=false", job.allocID, "sh", "-c", "cat; echo oops >&2; exit 5")
		if want := (stack.Result{Stdout: "piped", Stderr: "oops\n", Code: 5}); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
		if got := job.exec(t, "no-such-program"); got.Code != 127 || !strings.Contains(got.Stderr, "no-such-program: command not found") {
			t.Errorf("a missing program: %s", got)
		}
		cmd := s.Command(t, "nomad", "alloc", "exec", "-t", job.allocID, "sh", "-c", "tty; stty size")
		terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 33, Cols: 111})
		if err != nil {
			t.Fatal(err)
		}
		defer terminal.Close()
		screen, _ := io.ReadAll(terminal) // a terminal ends with an error
		if err := cmd.Wait(); err != nil || !strings.Contains(string(screen), "/dev/pts/") || !strings.Contains(string(screen), "33 111") {
			t.Errorf("on a terminal: %q, %v", screen, err)
		}
	})
	t.Run("port", func(t *testing.T) {
		port := alloc.AllocatedResources.Shared.Ports[0]
		stack.Eventually(t, "the guest's server answers", func() error {
			if got := s.Run(t, "curl", "-sS", fmt.Sprintf("http://%s:%d/artifact.txt", port.HostIP, port.Value)); got.Stdout != "fetched" {
				return errors.New(got.String())
			}
			return nil
		})
	})
	t.Run("statistics", func(t *testing.T) {
		job.sh(t, `(while [ ! -e /tmp/enough ]; do :; done) >/dev/null 2>&1 &`)
		defer job.sh(t, "touch /tmp/enough")
		stack.Eventually(t, "Nomad shows the load", func() error {
			stats, err := s.Nomad.Allocations().Stats(alloc, nil)
			if err != nil {
				return err
			}
			if cpu, memory := stats.ResourceUsage.CpuStats, stats.ResourceUsage.MemoryStats; cpu.Percent < 5 || cpu.TotalTicks == 0 || memory.RSS < 1<<20 {
				return fmt.Errorf("%+v %+v", cpu, memory)
			}
			return nil
		})
	})
	t.Run("the API serves it", func(t *testing.T) {
		id := job.sh(t, "hostname")
		if history := taskHistory(job.await(t, "running")); !strings.Contains(history, "Sandbox "+id+" is running, on "+stack.VMM()) {
			t.Errorf("no task event names the sandbox:\n%s", history)
		}
		if got := s.Must(t, "yurt", "exec", id, "--", "cat", "/local/motto"); got != "first" {
			t.Errorf("got %q", got)
		}
	})
	t.Run("signals", func(t *testing.T) {
		s.Must(t, "nomad", "alloc", "signal", "-s", "SIGUSR1", job.allocID)
		job.awaitLog(t, "stdout", "usr1\n")
		setMotto("second")
		job.awaitLog(t, "stdout", "hup: second\n")
	})

	s.Must(t, "nomad", "job", "stop", "-detach", job.id)
	if exit := job.termination(t); exit.ExitCode != 3 {
		t.Errorf("a stop that the task caught ended with %s, want its own code 3", exit.DisplayMessage)
	}
	job.awaitLog(t, "stdout", "goodbye\n")
}

func taskDirOf(t *testing.T, s *stack.Stack, allocID string) string {
	t.Helper()
	found, _ := filepath.Glob(filepath.Join(s.DataDir, "alloc*", allocID, "vm"))
	if len(found) != 1 {
		t.Fatalf("the task's directory: found %q", found)
	}
	return found[0]
}

func TestDriverKillsATaskThatOutstaysItsKillTimeout(t *testing.T) {
	t.Parallel()
	s := stack.Shared(t)
	job := runJob(t, s, "stubborn", "", shellConfig(`trap 'echo "not yet"' TERM; id -un; while :; do sleep 1000 & wait; done`, "")+`
		user         = "root"
		kill_signal  = "SIGTERM"
		kill_timeout = "3s"`)
	job.awaitLog(t, "stdout", "root\n")
	s.Must(t, "nomad", "job", "stop", "-detach", job.id)
	if exit := job.termination(t); exit.ExitCode != 137 || exit.Signal != 9 {
		t.Errorf("it ended with %s, want SIGKILL", exit.DisplayMessage)
	}
	job.awaitLog(t, "stdout", "not yet\n")
}

func TestDriverNamesWhatIsWrongWithAJob(t *testing.T) {
	t.Parallel()
	s := stack.Shared(t)
	const plain = "config { template = \"base\" }\n" // Nomad refuses an empty block.
	cases := map[string]struct{ group, task, want string }{
		"misspelt":     {"", `config { comand = "true" }`, `comand`},
		"template":     {"", `config { template = "ubuntu" }`, `"ubuntu"`},
		"memory":       {"", plain + "resources {\n memory = 64\n}", "set resources.memory to at least 192"},
		"agent-port":   {"network {\n port \"x\" { to = 49983 }\n}", plain, "belongs to yurt's agent"},
		"control-port": {"network {\n port \"x\" { static = 49982 }\n}", plain, "belongs to yurt's agent"},
		"rule":         {"", "config {\n egress { allow = [\"a..b\"] }\n}", "a..b"},
		"no-identity":  {"", "config {\n egress {\n credential {\n host = \"a.example\"\n secret = \"a\"\n}\n}\n}", `identity { name = "yurt_egress"`},
	}
	// Nomad takes seconds to close the logs of a task that never wrote to them, so all run at once.
	jobs := map[string]*plainJob{}
	for name, c := range cases {
		jobs[name] = runJob(t, s, "wrong-"+name, c.group, c.task)
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			alloc := jobs[name].await(t, "dead")
			if history := taskHistory(alloc); !alloc.TaskStates["vm"].Failed || !strings.Contains(history, c.want) {
				t.Errorf("want a failure that says %q, got:\n%s", c.want, history)
			}
		})
	}
}

func TestDriverNeverStartsAUsedSlotAgain(t *testing.T) {
	s := stack.Shared(t)
	box := s.Sandbox(t)
	box.Sh(t, "printf kept >work")
	var allocID string
	stack.Eventually(t, "Nomad shows the claim", func() error {
		allocs, _, err := s.Nomad.Allocations().List(nil)
		for _, alloc := range allocs {
			if history := taskHistory(&nomad.Allocation{TaskStates: alloc.TaskStates}); alloc.ClientStatus == "running" && strings.Contains(history, box.ID+" is claimed") {
				allocID = alloc.ID
				return nil
			}
		}
		return errors.Join(err, errors.New("no such task event"))
	})
	// The API would clear the job away before its failure could be read.
	resume := s.Suspend(t, stack.API)
	s.Must(t, "nomad", "alloc", "restart", allocID)
	history := taskHistory((&plainJob{stack: s, allocID: allocID}).await(t, "dead"))
	resume()
	if !strings.Contains(history, "never started again") {
		t.Errorf("the restart was not refused:\n%s", history)
	}
	// Its owner did not end it, so the sandbox goes on elsewhere.
	if got := box.Sh(t, "cat work"); got != "kept" {
		t.Errorf("after the restart its file holds %q", got)
	}
	if got := s.Must(t, "yurt", "inspect", box.ID); strings.Contains(got, allocID) {
		t.Errorf("the sandbox is in the used slot again:\n%s", got)
	}
}
