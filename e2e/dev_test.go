package e2e

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/yurt-sandbox/yurt/e2e/stack"
)

// One stack goes through all the ways that a run can end. Its data directory is long and odd.
// It is not parallel: it occupies ports that another stack could be about to bind.
func TestDevKeepsItsDataAndLeavesNothingElse(t *testing.T) {
	dir := stack.NewDataDir(t, ` it's "odd" ${HOME} é `+strings.Repeat("long", 30))
	s := stack.Start(t, stack.Options{DataDir: dir, Template: "slim"})
	key := s.Key
	if result := s.RunInput(t, strings.NewReader("hunter2-hunter2"), "yurt", "secret", "put", "kept", "--host", "example.com"); result.Code != 0 {
		t.Fatal(result)
	}
	pool, _, err := s.Nomad.Jobs().Info("yurt-base", nil)
	if err != nil {
		t.Fatal(err)
	}
	pool.SetMeta("edited", "yes")
	if _, _, err := s.Nomad.Jobs().Register(pool, nil); err != nil {
		t.Fatal(err)
	}
	id := s.Must(t, "yurt", "create", "--template", "slim", "--timeout", "30m")
	s.Must(t, "yurt", "exec", id, "--", "touch", "/tmp/mark")

	t.Log("A second one on the same directory is refused, and harms nothing.")
	if second := s.Run(t, "yurt", "dev", "--vmm", stack.VMM(), "--data-dir", dir); second.Code != 1 || !strings.Contains(second.Stderr, "another yurt dev is running") {
		t.Errorf("a second yurt dev: %s", second)
	}

	t.Log("The shell gets the same variables as JSON does.")
	if got := s.Must(t, "env", "-u", "YURT_TOKEN", "sh", "-c", `eval "$(yurt env --data-dir "$0")"; echo "$YURT_TOKEN"`, dir); got != key {
		t.Errorf("YURT_TOKEN = %q, want %q", got, key)
	}

	t.Log("No part holds a root token.")
	for _, part := range []stack.Part{stack.API, stack.NomadClient} {
		environ, err := os.ReadFile(fmt.Sprintf("/proc/%d/environ", s.PID(t, part)))
		if err != nil || strings.Contains(string(environ), s.Vars["NOMAD_TOKEN"]) || strings.Contains(string(environ), s.Vars["VAULT_TOKEN"]) {
			t.Errorf("the environment of %s holds a root token, or cannot be read: %v", part, err)
		}
	}

	checkNoRootToken(t, s)

	t.Log("Nomad wants a token, and the parts answer only on loopback.")
	if result := s.Run(t, "env", "-u", "NOMAD_TOKEN", "nomad", "job", "status"); result.Code == 0 || !strings.Contains(result.Stderr, "403") {
		t.Errorf("nomad without a token: %s", result)
	}
	for _, name := range []string{"YURT_ADDR", "NOMAD_ADDR", "VAULT_ADDR"} {
		addr := strings.Replace(s.Vars[name], "http://127.0.0.1", stack.NodeAddr.String(), 1)
		if conn, err := net.Dial("tcp", addr); err == nil {
			t.Errorf("%s also answers at %s", name, addr)
			conn.Close()
		} else if !errors.Is(err, syscall.ECONNREFUSED) {
			t.Error(err)
		}
	}

	t.Log("A Vault that dies comes back unsealed.")
	s.Kill(t, stack.Vault)

	t.Log("After kill -9, the next run takes the sandbox over.")
	s.Crash(t)
	if result := s.Run(t, "yurt", "env", "--data-dir", dir); result.Code == 0 {
		t.Error("yurt env found a stack that crashed")
	}
	s.Restart(t)
	s.Must(t, "yurt", "exec", id, "--", "test", "-e", "/tmp/mark")

	t.Log("Ctrl-C leaves nothing running.")
	during := footprintOf(t, dir)
	if len(during.processes) < 5 || len(during.mounts) == 0 || len(during.cgroups) == 0 {
		t.Fatalf("the check for leftovers does not see all of a running stack: %+v", during)
	}
	s.Stop(t)
	checkNothingLeft(t, dir, during.cgroups...)

	t.Log("The data lasts, even where every port has been taken meanwhile.")
	for _, name := range []string{"YURT_ADDR", "NOMAD_ADDR", "VAULT_ADDR"} {
		occupy(t, strings.TrimPrefix(s.Vars[name], "http://"))
	}
	var nomadPort int
	if _, err := fmt.Sscanf(s.Vars["NOMAD_ADDR"], "http://127.0.0.1:%d", &nomadPort); err != nil {
		t.Fatal(err)
	}
	occupy(t, fmt.Sprintf("127.0.0.1:%d", nomadPort+1)) // RPC, which Raft remembers
	s.Restart(t)
	checkNoRootToken(t, s)
	if s.Key != key {
		t.Error("the API key changed")
	}
	if secrets := s.Must(t, "yurt", "secret", "list"); !strings.Contains(secrets, "kept") {
		t.Errorf("the secret is gone: %s", secrets)
	}
	if pool, _, err := s.Nomad.Jobs().Info("yurt-base", nil); err != nil || pool.Meta["edited"] != "yes" {
		t.Errorf("the edit to the pool is gone: %v", err)
	}
	if paused := s.Must(t, "yurt", "list", "--quiet", "--state", "paused"); paused != id {
		t.Errorf("after Ctrl-C, paused are %q", paused)
	}
	s.Must(t, "yurt", "resume", id)
	s.Must(t, "yurt", "exec", id, "--", "test", "-e", "/tmp/mark")
	if got := s.Must(t, "yurt", "run", "--template", "slim", "--", "echo", "again"); got != "again" {
		t.Errorf("yurt run printed %q", got)
	}
}

func checkNoRootToken(t *testing.T, s *stack.Stack) {
	t.Helper()
	listed, err := s.Vault.Logical().List("auth/token/accessors")
	if err != nil {
		t.Fatal(err)
	}
	for _, accessor := range listed.Data["keys"].([]any) {
		token, _ := s.Vault.Auth().Token().LookupAccessor(accessor.(string)) // It may have ended meanwhile.
		if policies, _ := token.TokenPolicies(); slices.Contains(policies, "root") {
			t.Errorf("Vault still has a root token: %v", token.Data)
		}
	}
	if result := s.Run(t, "vault", "token", "create", "-policy", "root"); result.Code == 0 {
		t.Error("the user's token made a root token")
	}
}

func TestDevRunsACommand(t *testing.T) {
	t.Parallel()
	dir := stack.NewDataDir(t, "")
	cmd := devCommand(dir, "--", "sh", "-c", `{ "$0" && nomad job status yurt-base && vault token lookup; } >&2 </dev/null && cat; exit 7`,
		stack.RepoPath("scripts", "first-sandbox"))
	cmd.Stdin = strings.NewReader("through\n")
	// Settings for the user's own cluster would break each part, if they got that far.
	cmd.Env = append(os.Environ(), "NOMAD_REGION=elsewhere", "VAULT_CACERT=/nonexistent", "VAULT_LOG_LEVEL=nonsense")
	result := stack.Capture(t, cmd)
	if result.Code != 7 || result.Stdout != "through\n" {
		t.Errorf("want status 7 and the command's output alone, got %s", result)
	}
	if !strings.Contains(result.Stderr, "Template slim: booting") || !strings.Contains(result.Stderr, "Hello from inside a microVM.") {
		t.Errorf("want progress, and the greeting that `make run` ends with, got %s", result.Stderr)
	}
	if stack.VMM() == "qemu" && !strings.Contains(result.Stderr, "NO SECURITY BOUNDARY") {
		t.Errorf("no warning about QEMU in %s", result.Stderr)
	}
	checkNothingLeft(t, dir)
}

func TestDevInterruptedWhileStarting(t *testing.T) {
	t.Parallel()
	dir := stack.NewDataDir(t, "")
	for _, part := range []stack.Part{stack.Vault, stack.NomadClient} {
		cmd := devCommand(dir)
		output, err := cmd.StderrPipe()
		if err != nil {
			t.Fatal(err)
		}
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		(&stack.Stack{DataDir: dir}).PID(t, part)
		if err := cmd.Process.Signal(syscall.SIGINT); err != nil {
			t.Fatal(err)
		}
		for lines := bufio.NewScanner(output); lines.Scan(); {
			t.Log(lines.Text())
		}
		if err := cmd.Wait(); err != nil {
			t.Errorf("interrupted as %s started: %v", part, err)
		}
		checkNothingLeft(t, dir)
	}
}

func TestDevRefusals(t *testing.T) {
	t.Parallel()
	foreign := stack.NewDataDir(t, "")
	if err := os.Mkdir(filepath.Join(foreign, "vault"), 0o700); err != nil {
		t.Fatal(err)
	}
	for want, args := range map[string][]string{
		"holds files that are not yurt's": {"--data-dir", foreign},
		"other users can write":           {"--data-dir", os.TempDir()},
		"slim":                            {"--template", "nonesuch"},
		"not an address or a CIDR":        {"--allow-private", "everything"},
		"go together":                     {"--tls-listen", "127.0.0.1:8443"},
		"not an address with a port":      {"--listen", "8080"},
		"not found":                       {"--", "no-such-program"},
		"a command goes after --":         {"true"},
	} {
		if result := stack.Capture(t, devCommand(stack.NewDataDir(t, ""), args...)); result.Code == 0 || !strings.Contains(result.Stderr, want) {
			t.Errorf("yurt dev %q: want a refusal with %q, got %s", args, want, result)
		}
	}
}

func TestDevNeedsRoot(t *testing.T) {
	cmd := devCommand(stack.NewDataDir(t, ""))
	// Through a descriptor, because the user may not be able to reach the binary's directory.
	binary, err := os.Open(cmd.Path)
	if err != nil {
		t.Fatal(err)
	}
	defer binary.Close()
	cmd.Path, cmd.Dir, cmd.ExtraFiles = "/proc/self/fd/3", "/", []*os.File{binary}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	if result := stack.Capture(t, cmd); result.Code != 1 || !strings.Contains(result.Stderr, "needs root") || !strings.Contains(result.Stderr, "sudo") {
		t.Error(result)
	}
}

func devCommand(dir string, args ...string) *exec.Cmd {
	flags := []string{"dev", "--data-dir", dir, "--vmm", stack.VMM(), "--template", "slim", "--warm", "0"}
	return exec.Command(stack.Binary("yurt"), append(flags, args...)...)
}

func occupy(t *testing.T, addr string) {
	t.Helper()
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
}
