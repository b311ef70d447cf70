package sandbox_test

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/node"
	"github.com/yurt-sandbox/yurt/internal/node/sandbox"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// rig has a whole node, which finds the sandbox on its disk.
type rig struct {
	*sandbox.Rig
	node    *node.Node
	crash   func()
	dataKey string
}

func newRig(t *testing.T, pool string) *rig {
	r := &rig{Rig: sandbox.NewRig(t, pool), crash: func() {}}
	t.Cleanup(func() { r.crash() })
	r.restart()
	r.dataKey = r.Tenant().Keyring.Current()
	return r
}

// restart leaves the node only what is on its disk. Each process reaches that through a link of its own, which goes when it dies.
func (r *rig) restart() {
	r.crash()
	ctx, stop := context.WithCancel(context.Background())
	config := r.Config
	config.DataDir = filepath.Join(r.TempDir(), "data")
	r.check(os.Symlink(r.Config.DataDir, config.DataDir))
	n, err := node.Open(ctx, config)
	r.check(err)
	r.node, r.Sandbox = n, n.Find("alloc", "")
	r.crash = func() {
		r.check(os.Remove(config.DataDir))
		stop()
		r.End(sandbox.Outcome{})
		synctest.Wait()
	}
	synctest.Wait()
}

func (r *rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// round is the time in which a node checks each key, and tries each failed save again.
const round = 10 * time.Second

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// canDecrypt reports whether the node still has the tenant's data keys.
func (r *rig) canDecrypt() bool {
	last, _ := r.Tenant().LastKeys()
	return r.Tenant().Keyring.Current() != "" || last != nil && last.Current() == r.dataKey
}

// wantLockedAway checks that a snapshot opens only once the key is back, and that the node has kept nothing.
func (r *rig) wantLockedAway(id string) {
	r.Helper()
	if err := r.Restore(id); fault.CodeOf(err) != fault.KeyRevoked {
		r.Errorf("without the key, a restore gave %v", err)
	}
	if left, _ := filepath.Glob(filepath.Join(r.Config.DataDir, "*", "acme@*")); len(left) > 0 || r.canDecrypt() {
		r.Errorf("the node has kept a key, or %q", left)
	}
	r.SetRevoked(false)
	r.check(r.Restore(id))
}

func (r *rig) wantFrozen() {
	r.Helper()
	if _, err := r.Ports.Envd(); r.Ended() || !r.Frozen() || fault.CodeOf(err) != fault.KeyRevoked && fault.CodeOf(err) != fault.SandboxPaused {
		r.Fatalf("ended %v (%+v), frozen %v, and a call gives %v", r.Ended(), r.Record().Outcome, r.Frozen(), err)
	}
}

func TestRevocationAfterARestartLosesNothing(t *testing.T) {
	for _, snapshots := range []int{0, 1} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, "pool")
			for range snapshots {
				_, err := r.Snapshots.Take(t.Context(), nodeapi.SnapshotRequest{Kind: snapshot.Manual})
				r.check(err)
			}
			r.Scribble()
			r.SetRevoked(true)
			r.restart()
			r.wantLockedAway(r.PausedAt())
		})
	}
}

func TestRevocationWaitsForTheStore(t *testing.T) {
	for _, pool := range []string{"pool", ""} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, pool)
			if pool != "" {
				r.check(r.SetTimeout(nodeapi.Timeout{Timeout: time.Minute}))
			}
			r.SetStoreDown(true)
			r.SetRevoked(true)
			pass(3*time.Minute + time.Second)
			if r.wantFrozen(); r.canDecrypt() {
				t.Error("the node still has the data keys")
			}
			r.restart()
			r.wantFrozen()

			// A check that finds the key revoked again must not take away the disk that the save needs.
			pass(round + time.Second)
			r.SetStoreDown(false)
			pass(2 * round)
			if pool != "" {
				r.wantLockedAway(r.PausedAt())
				return
			}
			infos, err := r.Config.Store.Repository("acme").Snapshots.List(t.Context(), r.ID())
			if len(infos) != 1 || !infos[0].Kept || !r.Ended() {
				t.Fatalf("the job's sandbox left %+v, %v", infos, err)
			}
			r.wantLockedAway(infos[0].ID)
		})
	}
}

// The first release wrote no public key, and its sandboxes may meet a revocation before a good check.
func TestRevocationWithNoPublicKeyWaitsForTheKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, "pool")
		r.check(os.Remove(filepath.Join(r.Config.DataDir, "public-keys", "acme.json")))
		r.SetRevoked(true)
		r.restart()
		pass(10*time.Minute + time.Second)
		r.wantFrozen()

		r.SetRevoked(false)
		pass(2 * round)
		r.check(r.Restore(r.PausedAt()))
	})
}

// A boot may outlive its create by minutes, with the tenant's files in clear.
func TestRevocationEndsTheBootOfATenantsTemplate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, "pool")
		r.BootForEver()
		r.restart()
		start := func(template string) *sandbox.Sandbox {
			spec := *r.Spec()
			spec.AllocID, spec.Template = template, template
			slot, err := r.node.Start(spec, sandbox.Workload{}, nil)
			r.check(err)
			t.Cleanup(func() { slot.End(sandbox.Outcome{}); synctest.Wait() })
			return slot
		}
		own, builtIn := start(r.StoreBuild()), start("base")
		if pass(round + time.Second); !own.View().Booting || !builtIn.View().Booting {
			t.Fatalf("the slots do not boot: %+v, %+v", own.Record().Outcome, builtIn.Record().Outcome)
		}
		r.SetRevoked(true)
		if pass(2 * round); !own.Ended() || own.View().Booting || builtIn.Ended() {
			t.Errorf("the slot of the tenant's template has ended: %t; that of a built-in one: %t", own.Ended(), builtIn.Ended())
		}
	})
}
