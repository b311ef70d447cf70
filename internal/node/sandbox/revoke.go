package sandbox

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/node/keys"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// ReasonRevoked is why a revocation stops a sandbox.
const ReasonRevoked = "its tenant's key was revoked"

// Revoker freezes a sandbox at once when its tenant's key is revoked, and saves it so that its
// owner has it back with the key. The VM stays frozen on the node for as long as that takes.
type Revoker struct {
	st        *state
	vm        *vm
	snapshots *Snapshots
	pauser    *Pauser
	finishing atomic.Bool
}

// Begin refuses all later calls to the sandbox. It reports false if that was so already, and else Finish is to follow.
func (v *Revoker) Begin() bool { return !v.st.revoked.Swap(true) }

// Unsaved reports whether the sandbox is revoked, and its last save is still to come.
func (v *Revoker) Unsaved() bool {
	return v.st.revoked.Load() && !v.st.ended() && v.st.current().Paused == nil
}

// Finish returns once the sandbox is saved or has ended, or at once if another call is seeing to that.
func (v *Revoker) Finish() {
	st := v.st
	if v.finishing.Swap(true) {
		return
	}
	if err := st.update(func(r *Record) { r.Revoked = true }); err != nil && !st.ended() {
		st.log.Warn("cannot store that the key is revoked", "error", err)
	}
	if st.identity == nil || st.current().Still {
		st.end(Outcome{Failed: true, Why: lifecycle.KeyRevoked, Reason: ReasonRevoked})
		return
	}
	if st.awaitReady(st.life) == nil && st.current().hasVM() {
		v.vm.halt()
	}
	// The first try may join a pause that was under way, and that had the keys which are gone. So the second does not wait.
	for delay := time.Duration(0); v.Unsaved() && !v.save(); delay = retryPause {
		st.sleep(delay)
	}
}

// save pauses a pool's sandbox. A plain job's cannot be paused, so it ends and leaves a kept snapshot.
func (v *Revoker) save() (saved bool) {
	if v.st.spec.Pool != "" {
		return v.pauser.try(lifecycle.KeyRevoked, ReasonRevoked)
	}
	info, err := v.snapshots.save(v.st.life, snapshot.Info{Kind: snapshot.Pause, Kept: true})
	if err == nil {
		v.st.end(Outcome{Failed: true, Why: lifecycle.KeyRevoked, Reason: ReasonRevoked + "; snapshot " + info.ID + " has its state"})
	} else if !v.st.ended() {
		v.st.warn("The sandbox stays frozen until it can be saved", err)
	}
	return err == nil
}

// checkKey refuses a start when the key is revoked, and also when Vault cannot say.
// A task with no identity of its own is refused only if another task's identity shows a revocation.
func checkKey(ctx context.Context, st *state, tenants *keys.Tenants) error {
	if st.identity != nil {
		return st.identity.Check(ctx)
	}
	if _, err := tenants.Checked(ctx, st.spec.Tenant); fault.CodeOf(err) == fault.KeyRevoked {
		return err
	}
	return nil
}
