package e2e

import "testing"

func TestE2BPythonTimeMachine(t *testing.T) {
	t.Parallel()
	pytest(t, "newest", e2bStack(t).Environ(), "test_timemachine.py")
}

func TestE2BJavaScriptTimeMachine(t *testing.T) {
	t.Parallel()
	runSuite(t, nodeCommand(t, e2bStack(t).Environ(), "--test", "--test-reporter=spec", "timemachine.test.js"))
}
