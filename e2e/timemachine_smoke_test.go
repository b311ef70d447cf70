package e2e

import (
	"fmt"
	"testing"

	"github.com/yurt-sandbox/yurt/api/model"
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

// TestRevocationPausesForks is as short. Its VMs have started from a snapshot, so the node holds more of them than of a new one.
func TestRevocationPausesForks(t *testing.T) {
	s := stack.Shared(t).NewTenant(t)
	parent := newMarkedSandbox(t, s)
	r := newTravelRig(t, s)
	forks := r.fork(parent.ID, 2)
	ids := []string{parent.ID, r.started(forks[0]), r.started(forks[1])}
	parent.wantIntact(t, ids[1])
	r.output(ids[1], "touch", "/dev/shm/late")

	name := "yurt-snapshots-" + s.Tenant
	policy, err := s.Vault.Sys().GetPolicy(name)
	r.check(err)
	r.check(s.Vault.Sys().DeletePolicy(name))
	wantYurtToFail(t, s, "is revoked", "create")
	stack.Eventually(t, "the sandboxes to be paused, and the tenant's cache to be gone", func() error {
		for _, id := range ids {
			if state := r.get(id).State; state != model.StatePaused {
				return fmt.Errorf("%s is %s", id, state)
			}
		}
		if cached := cachedPacks(s); len(cached) > 0 {
			return fmt.Errorf("the cache has %d packs", len(cached))
		}
		return nil
	})
	parent.wantNowhere(t)
	wantYurtToFail(t, s, "is revoked", "resume", ids[1])

	r.check(s.Vault.Sys().PutPolicy(name, policy))
	r.resume(ids[1], 1800)
	parent.wantIntact(t, ids[1])
	r.output(ids[1], "test", "-e", "/dev/shm/late")
}
