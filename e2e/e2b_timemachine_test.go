package e2e

import (
	"testing"

	"github.com/yurt-sandbox/yurt/e2e/stack"
)

func TestE2BPythonTimeMachine(t *testing.T) {
	t.Parallel()
	pytest(t, "newest", e2bStack(t).Environ(), "test_timemachine.py")
}

func TestE2BJavaScriptTimeMachine(t *testing.T) {
	t.Parallel()
	runSuite(t, nodeCommand(t, e2bStack(t).Environ(), "--test", "--test-reporter=spec", "timemachine.test.js"))
}

// TestE2BPauseAndFork is the part of the Python suite that `make test-firecracker` has time for.
func TestE2BPauseAndFork(t *testing.T) {
	if stack.Template() == "base" {
		t.Skip("TestE2BPythonTimeMachine runs the whole suite")
	}
	pytest(t, "newest", stack.Shared(t).Environ(), "test_timemachine.py::test_pause_and_connect", "test_timemachine.py::test_async_fork_and_pause",
		"test_timemachine.py::test_a_pause_that_keeps_only_the_files")
}
