package e2e

import (
	"testing"

	"github.com/yurt-sandbox/yurt/e2e/stack"
)

// TestPauseResumeFork is short enough for `make test-firecracker` to run in an emulated host.
func TestPauseResumeFork(t *testing.T) {
	s := stack.Shared(t)
	box := s.Sandbox(t)
	// A process whose count is in its memory alone, and a file that the count is added to.
	box.Sh(t, `mkfifo ask answer; setsid -f sh -c 'while read _ <ask; do echo $((n+=1)) >answer; done' >/dev/null 2>&1`)
	expect := func(id, want string) {
		t.Helper()
		const count = `echo >ask; read n <answer; printf $n >>counts; read all <counts; echo $all`
		if got := s.Must(t, "yurt", "exec", id, "--", "sh", "-c", count); got != want {
			t.Fatalf("%s has counted %q, want %q", id, got, want)
		}
	}
	expect(box.ID, "1")

	s.Must(t, "yurt", "pause", box.ID)
	s.Must(t, "yurt", "resume", box.ID)
	expect(box.ID, "12")

	fork := s.Must(t, "yurt", "fork", box.ID)
	t.Cleanup(func() { s.Run(t, "yurt", "kill", fork) })
	expect(fork, "123")
	expect(box.ID, "123")
}
