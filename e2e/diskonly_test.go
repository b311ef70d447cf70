package e2e

import (
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/e2e/stack"
)

// Each start from such a snapshot is a boot, which is what makes this slow.
func TestSlowDiskOnlySnapshotsServeLikeAnyOther(t *testing.T) {
	stack.Slow(t)
	s := stack.Shared(t)
	r, box := newTravelRig(t, s), s.Sandbox(t, "--wake-on-request", "--env", "WORD=env")
	box.Sh(t, startSleeper)
	early := s.Must(t, "yurt", "snapshot", "--disk-only", box.ID)

	// The source runs on, and its next snapshot has all its memory.
	r.pause(box.ID)
	r.resume(box.ID, 1800)
	wantSleeper(t, s, box.ID, "precious 1")

	box.Sh(t, "echo late >~/late")
	s.Must(t, "yurt", "pause", "--disk-only", box.ID)
	paused := r.get(box.ID)
	if got := s.Run(t, "yurt", "exec", box.ID, "--", "true"); !paused.DiskOnly || !strings.Contains(got.Stderr, "without its memory") {
		t.Errorf("a request to %+v gave %+v", paused, got)
	}
	if got := s.Must(t, "yurt", "snapshot", box.ID); got != paused.Head {
		t.Errorf("its snapshot is %s, and it is paused at %s", got, paused.Head)
	}
	s.Must(t, "yurt", "snapshot", "rewrap")
	if got := s.Must(t, "yurt", "diff", early, box.ID); !strings.Contains(got, "/late") {
		t.Errorf("the diff is %q", got)
	}

	fork := r.started(r.fork(box.ID, 1)[0])
	wantSleeper(t, s, fork, "precious 0")
	if got := s.Must(t, "yurt", "exec", fork, "--", "sh", "-c", "echo $(cat ~/late) $WORD $YURT_SANDBOX_ID"); got != "late env "+fork {
		t.Errorf("the fork has %q", got)
	}
	r.pause(fork)
	_, err := r.api.PauseDiskOnly(r.ctx(), fork)
	r.wantError(err, "conflict", "already paused")

	s.Must(t, "yurt", "rewind", box.ID, "--to", early)
	wantSleeper(t, s, box.ID, "precious 0")
	box.Sh(t, "test ! -e ~/late")
}
