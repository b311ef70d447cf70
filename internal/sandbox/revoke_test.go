package sandbox

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// wantLockedAway checks that a snapshot opens only once the key is back, and that the node has kept nothing.
func (r *keyRig) wantLockedAway(id string) {
	r.Helper()
	if err := r.restore(id); fault.CodeOf(err) != fault.KeyRevoked {
		r.Errorf("without the key, a restore gave %v", err)
	}
	left, _ := filepath.Glob(filepath.Join(r.dataDir, "*", "acme@*"))
	if last := &r.timeline.tenant.last; len(left) > 0 || last.spare != nil || last.sealed != nil {
		r.Errorf("the node has kept a key, or %q", left)
	}
	r.key.revoked.Store(false)
	check(r.T, r.restore(id))
}

func (r *keyRig) wantFrozen() {
	r.Helper()
	if err := r.mustBeRunning(); r.Ended() || !r.vm.frozen.Load() || fault.CodeOf(err) != fault.KeyRevoked {
		r.Fatalf("ended %v (%+v), frozen %v, and a call gives %v", r.Ended(), r.current().Outcome, r.vm.frozen.Load(), err)
	}
}

func TestRevocationAfterARestartLosesNothing(t *testing.T) {
	for _, snapshots := range []int{0, 1} {
		inBubble(t, func(t *testing.T) {
			r := newKeyRig(t, "pool")
			r.checkKey()
			for range snapshots {
				_, err := r.snapshot(t.Context(), snapshot.Info{Kind: snapshot.Rolling})
				check(t, err)
			}
			r.vm.memory[0]++
			r.vm.baseline = ""
			r.key.revoked.Store(true)
			r.restart()
			r.checkKey()
			r.wantLockedAway(r.pausedAt())
		})
	}
}

func TestRevocationWaitsForTheStore(t *testing.T) {
	for _, pool := range []string{"pool", ""} {
		inBubble(t, func(t *testing.T) {
			r := newKeyRig(t, pool)
			r.checkKey()
			if pool != "" {
				check(t, r.update(func(r *record) { r.Deadline = time.Now().Add(time.Minute) }))
			}
			r.bucket.down.Store(true)
			r.key.revoked.Store(true)
			r.checkKey()
			pass(spareLifetime + time.Second)
			if r.wantFrozen(); r.timeline.tenant.last.spare != nil {
				t.Error("the node still has the data keys")
			}
			r.restart()
			r.wantFrozen()

			// A check that finds the key revoked again must not take away the disk that the save needs.
			pass(time.Second)
			r.bucket.down.Store(false)
			r.checkKey()
			pass(retryPause)
			if pool != "" {
				r.wantLockedAway(r.pausedAt())
				return
			}
			infos, err := r.shelf().Snapshots.List(t.Context(), r.id)
			if len(infos) != 1 || !infos[0].Kept || !r.Ended() {
				t.Fatalf("the job's sandbox left %+v, %v", infos, err)
			}
			r.wantLockedAway(infos[0].ID)
		})
	}
}

// The first release wrote no public key, and its sandboxes may meet a revocation before a good check.
func TestRevocationWithNoPublicKeyWaitsForTheKey(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		r := newKeyRig(t, "pool")
		r.checkKey()
		check(t, os.Remove(r.timeline.tenant.last.file))
		r.key.revoked.Store(true)
		r.restart()
		r.checkKey()
		pass(time.Hour + time.Second)
		r.wantFrozen()

		r.key.revoked.Store(false)
		r.checkKey()
		pass(retryPause)
		check(t, r.restore(r.pausedAt()))
	})
}
