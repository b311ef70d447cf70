package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/e2e/stack"
)

// These tests run the suites under sdk/, which drive E2B's own, unmodified SDKs. scripts/setup-sdks installs them.

// sdkTool returns the path of an installed program.
func sdkTool(t *testing.T, elem ...string) string {
	t.Helper()
	path := stack.RepoPath(elem...)
	if _, err := os.Stat(path); err != nil {
		t.Skipf("%s is not installed: run scripts/setup-sdks, or `make test`", path)
	}
	return path
}

// e2bStack returns the shared stack, if its sandboxes are what the SDKs ask for by default.
func e2bStack(t *testing.T) *stack.Stack {
	t.Helper()
	if stack.Template() != "base" {
		t.Skip("the E2B SDKs ask for the template base")
	}
	return stack.Shared(t)
}

// pytest runs test files with the "newest" or the "oldest" Python SDK.
func pytest(t *testing.T, sdk string, env []string, files ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), sdkTool(t, ".cache", "sdks", sdk, "bin", "python"), append([]string{"-B", "-m", "pytest"}, files...)...)
	cmd.Dir, cmd.Env = stack.RepoPath("e2e", "sdk", "python"), env
	runSuite(t, cmd)
}

func nodeCommand(t *testing.T, env []string, args ...string) *exec.Cmd {
	t.Helper()
	sdkTool(t, "e2e", "sdk", "js", "node_modules")
	cmd := exec.CommandContext(t.Context(), sdkTool(t, ".cache", "sdks", "node", "node"), args...)
	cmd.Dir, cmd.Env = stack.RepoPath("e2e", "sdk", "js"), env
	return cmd
}

func runSuite(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	result := stack.Capture(t, cmd)
	t.Log(result.Stdout, result.Stderr)
	if result.Code != 0 {
		t.Errorf("the suite ended with status %d", result.Code)
	}
}

func TestE2BPython(t *testing.T) {
	t.Parallel()
	pytest(t, "newest", e2bStack(t).Environ(),
		"test_sandboxes.py", "test_commands.py", "test_files.py", "test_git.py", "test_ports.py", "test_unsupported.py",
		"test_async.py", "test_async_files.py")
}

func TestE2BOldestPython(t *testing.T) {
	t.Parallel()
	pytest(t, "oldest", e2bStack(t).Environ(), "test_oldest.py")
}

func TestE2BJavaScript(t *testing.T) {
	t.Parallel()
	runSuite(t, nodeCommand(t, e2bStack(t).Environ(), "--test", "--test-reporter=spec", "sdk.test.js"))
}

func TestE2BWildcardDomain(t *testing.T) {
	t.Parallel()
	s, ca := e2bStack(t), stack.Net(t).CA.File
	env := slices.DeleteFunc(s.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "E2B_") })
	env = append(env, "E2B_DOMAIN="+stack.Domain, "E2B_API_KEY="+s.Key, "SSL_CERT_FILE="+ca, "NODE_EXTRA_CA_CERTS="+ca)
	pytest(t, "newest", env, "test_wildcard.py", "test_commands.py::test_standard_input", "test_commands.py::test_timeout_kills",
		"test_files.py::test_text_bytes_and_streams", "test_files.py::test_signed_urls", "test_async_files.py::test_watch")
	runSuite(t, nodeCommand(t, env, "--test", "--test-reporter=spec", "--test-name-pattern=^(commands|signed URLs|a port|kill)$", "sdk.test.js"))
}

func TestE2BGuestUnderStress(t *testing.T) {
	t.Parallel()
	pytest(t, "newest", e2bStack(t).Environ(), "test_stress.py")
}

func TestE2BTenants(t *testing.T) {
	t.Parallel()
	s := e2bStack(t)
	pytest(t, "newest", append(s.Environ(), "OTHER_API_KEY="+s.NewTenant(t).Key), "test_tenants.py")
}

func TestE2BDocsListEveryCall(t *testing.T) {
	t.Parallel()
	pytest(t, "newest", os.Environ(), "test_docs.py")
}

func TestE2BCLI(t *testing.T) {
	t.Parallel()
	s := e2bStack(t)
	id, env := s.Sandbox(t).ID, append(s.Environ(), "HOME="+t.TempDir(), "NO_UPDATE_NOTIFIER=1")
	cli := func(stdin string, args ...string) stack.Result {
		cmd := nodeCommand(t, env, append([]string{"node_modules/.bin/e2b", "sandbox"}, args...)...)
		cmd.Stdin = strings.NewReader(stdin)
		return stack.Capture(t, cmd)
	}
	listed := func() bool {
		var list []struct{ SandboxID string }
		result := cli("", "list", "--format", "json")
		if err := json.Unmarshal([]byte(result.Stdout), &list); err != nil {
			t.Fatalf("list: %v: %v", err, result)
		}
		return slices.Contains(list, struct{ SandboxID string }{id})
	}

	if !listed() {
		t.Error("list lacks the sandbox")
	}
	// The CLI adds the command's error to its output.
	if got := cli("in\n", "exec", id, "cat; echo err >&2; exit 7"); got != (stack.Result{Stdout: "in\n", Stderr: "err\nexit status 7\n", Code: 7}) {
		t.Errorf("exec: %v", got)
	}
	for verb, shows := range map[string]string{"logs": "INFO", "metrics": "Memory"} {
		if got := cli("", verb, id); got.Code != 0 || !strings.Contains(got.Stdout, shows) {
			t.Errorf("%s: %v", verb, got)
		}
	}
	if got := cli("", "kill", id); got.Code != 0 || listed() {
		t.Errorf("after kill (%v) the sandbox is still listed", got)
	}
}

// TestE2BLargeFileAndSlowClients is not parallel, so that what the API and the driver take is its own doing.
func TestE2BLargeFileAndSlowClients(t *testing.T) {
	const limitKiB = 64 << 10
	s := e2bStack(t)
	pids, before := map[stack.Part]int{}, map[stack.Part]int{}
	for _, part := range []stack.Part{stack.API, stack.Plugin} {
		pids[part] = s.PID(t, part)
		// This resets the kernel's record of the peak, which unlike sampling misses nothing.
		if err := os.WriteFile("/proc/"+strconv.Itoa(pids[part])+"/clear_refs", []byte("5"), 0); err != nil {
			t.Fatal(err)
		}
		before[part] = peakMemoryKiB(t, pids[part])
	}
	pytest(t, "newest", s.Environ(), "test_large.py")
	for part, pid := range pids {
		growth := peakMemoryKiB(t, pid) - before[part]
		t.Logf("%s grew by %d KiB at its peak", part, growth)
		if growth > limitKiB {
			t.Errorf("%s grew by more than %d KiB", part, limitKiB)
		}
	}
}

func peakMemoryKiB(t *testing.T, pid int) int {
	t.Helper()
	status, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/status")
	if err != nil {
		t.Fatal(err)
	}
	words := strings.Fields(string(status))
	peak, err := strconv.Atoi(words[slices.Index(words, "VmHWM:")+1])
	if err != nil {
		t.Fatal(err)
	}
	return peak
}
