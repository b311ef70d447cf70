// Package sandbox is the life of one VM on a node: its start, what is done for it while it runs, and its end.
// All that is needed to take a sandbox back, or to remove it, is on disk, so the VM outlives this process.
//
//	preparing ─┬─> warm ─> claiming ─┬─> running ─> ended
//	           └──── a job's own ────┘     ↕           (any state can end)
//	                                    pausing        (also while a crashed VM's disk is saved)
//
// Package lifecycle has the table of these states. A sandbox that starts from a snapshot takes
// the place of a warm slot in that slot's allocation, and begins at claiming.
//
// A [Sandbox] joins parts that each have one job. Each part builds only on those above it:
//
//	state     the record, the log and the context that ends with the sandbox
//	vm        the VMM's machine and the guest's agent; freezing and thawing
//	backlog   fetching the memory that the VM has resumed without
//	Egress    the gateway and its policy              Ports    connections into the guest
//	Task      a plain job's command and local/        Metrics  the guest's samples
//	Snapshots taking one, and checking the last       fencer   the lease
//	Pauser    a snapshot, and then the end            crashes  saving the disk of a dead VM
//	Revoker   the last save at a key's revocation     DiskWait waiting out a full disk
//	Builder   images and templates                    Slot     waiting for a claim
//	launch    the steps of a start                    reporter the end, in the store
package sandbox

import (
	"cmp"
	"context"
	"path/filepath"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/node/keys"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/vmm"
)

// Sandbox is one VM and all that serves it.
type Sandbox struct {
	Slot      *Slot
	Task      *Task
	Egress    *Egress
	Ports     *Ports
	Metrics   *Metrics
	Snapshots *Snapshots
	Pauser    *Pauser
	Builder   *Builder
	Revoker   *Revoker
	DiskWait  *DiskWait

	node     *Shared
	st       *state
	vm       *vm
	backlog  *backlog
	fencer   *fencer
	crashes  *crashes
	reporter *reporter

	// closed is closed when what the start's steps made is undone, and done when all else is released too.
	closed, done chan struct{}
	// successor is the sandbox that has taken this slot's place.
	successor atomic.Pointer[Sandbox]
}

// assemble joins the parts of a sandbox, and starts nothing. The caller calls begin, or else st.endLife.
func assemble(node *Shared, r Record) *Sandbox {
	st := &state{
		id: r.ID, vm: r.VM, dir: filepath.Join(Root(node.DataDir), r.VM), spec: r.Spec, record: r,
		log: node.Log.With("sandbox", r.ID, "alloc", r.Spec.AllocID), ready: make(chan struct{}), claimed: make(chan struct{}),
	}
	st.life, st.endLife = context.WithCancel(context.Background())
	st.tunnels, st.closeTunnels = context.WithCancel(st.life)
	st.revoked.Store(r.Revoked)
	if r.Spec.KeyIdentityFile != "" && node.Key != nil {
		st.identity = &keys.Identity{Tenant: node.Tenants.Of(r.Spec.Tenant), Key: node.Key(r.Spec.Tenant, r.Spec.KeyIdentityFile)}
		st.identity.Share(st.life, r.MadeAt)
	}
	if r.needsLease() && !r.Status.Unclaimed() {
		st.lease.Restore(time.Time{}) // lapsed, until a claim grants it or the API's record confirms it
	}
	if r.Spec.Pool == "" || r.running() {
		close(st.claimed)
	}

	v := &vm{st: st, node: node, saving: semaphore.NewWeighted(1), freezing: semaphore.NewWeighted(1)}
	s := &Sandbox{node: node, st: st, vm: v, closed: make(chan struct{}), done: make(chan struct{})}
	s.Egress = newEgress(st, v, node)
	s.Ports = &Ports{st: st, vm: v, space: node.Space}
	s.Task = &Task{st: st, vm: v}
	s.Metrics = &Metrics{st: st, vm: v}
	s.backlog = &backlog{st: st, vm: v, node: node}
	s.Snapshots = &Snapshots{st: st, vm: v, backlog: s.backlog, egress: s.Egress, node: node}
	s.fencer = newFencer(st, v, s.Egress.gateway, node)
	s.Pauser = &Pauser{st: st, vm: v, snapshots: s.Snapshots, store: node.Store}
	s.crashes = &crashes{st: st, vm: v, backlog: s.backlog, pauser: s.Pauser, node: node}
	s.Revoker = &Revoker{st: st, vm: v, snapshots: s.Snapshots, pauser: s.Pauser}
	s.DiskWait = &DiskWait{st: st, vm: v, pauser: s.Pauser, space: node.Space}
	s.Builder = &Builder{st: st, vm: v, egress: s.Egress, node: node}
	s.Slot = &Slot{st: st, vm: v, egress: s.Egress, fencer: s.fencer, node: node}
	s.reporter = &reporter{st: st, store: node.Store}
	st.onDeadline, v.outOfSpace, v.lacksMemory = s.Pauser.expire, s.DiskWait.Check, s.backlog.pending
	return s
}

func (s *Sandbox) ID() string { return s.st.id }

func (s *Sandbox) Spec() *Spec { return &s.st.spec }

// Record is the stored part of the sandbox, as it is now.
func (s *Sandbox) Record() Record { return s.st.current() }

// View is what the API sees of the sandbox.
func (s *Sandbox) View() nodeapi.Sandbox {
	s.st.mu.Lock()
	defer s.st.mu.Unlock()
	view := s.st.record.view()
	view.Booting = s.Builder.booting.Load()
	if s.st.reserved && s.st.record.Status.Unclaimed() {
		view.State = lifecycle.VMClaiming
	}
	if view.Unsavable = s.st.identity == nil; !view.Unsavable {
		view.DataKey = s.st.identity.Tenant.Keyring.Current()
	}
	return view
}

// Usage is what the VM costs the host. It is zero once the VM is gone.
func (s *Sandbox) Usage() vmm.Usage { return s.vm.usage() }

// AnnounceTo sends the sandbox's later events to f.
func (s *Sandbox) AnnounceTo(f Announcer) {
	s.st.mu.Lock()
	defer s.st.mu.Unlock()
	s.st.announce = f
}

// Ready waits until the sandbox is warm or running, or returns why it could not start.
func (s *Sandbox) Ready(ctx context.Context) error { return s.st.awaitReady(ctx) }

// AwaitRunning fails unless the sandbox can serve its user. It waits to see how a pause
// that is under way turns out, and gives a fence a moment to lift.
func (s *Sandbox) AwaitRunning(ctx context.Context) error {
	if err := s.Pauser.settle(ctx); err != nil {
		return err
	}
	s.fencer.awaitLease(ctx)
	return cmp.Or(s.st.mustBeRunning(), s.backlog.starved())
}

// Ended reports whether the sandbox has ended or is ending.
func (s *Sandbox) Ended() bool { return s.st.ended() }

// Within derives a context that also ends with the sandbox.
func (s *Sandbox) Within(ctx context.Context) (context.Context, context.CancelFunc) {
	return s.st.within(ctx)
}

// SetTimeout moves the deadline of a pool's sandbox.
func (s *Sandbox) SetTimeout(timeout nodeapi.Timeout) error {
	if s.st.spec.Pool == "" && timeout.OnlyLater {
		return nil
	} else if s.st.spec.Pool == "" {
		return fault.New(fault.Conflict, "sandbox %s lives as long as the Nomad job %q, so it has no timeout", s.st.id, s.st.spec.JobID)
	}
	s.st.touch()
	deadline := time.Now().Add(timeout.Timeout)
	return s.st.amend(func(r *Record) {
		if !timeout.OnlyLater || deadline.After(r.Deadline) {
			r.Deadline = deadline
		}
	})
}

// Inventory lists the files of a sandbox that was started only for that.
func (s *Sandbox) Inventory(ctx context.Context) ([]guest.FileEntry, error) {
	r := s.st.current()
	if !r.Still {
		return nil, fault.New(fault.Conflict, "sandbox %s is in use; compare a snapshot of it", r.ID)
	}
	ctx, cancel := s.st.within(ctx)
	defer cancel()
	entries, err := s.vm.net.Guest.Inventory(ctx)
	if fault.CodeOf(err) == fault.Internal {
		return nil, fault.Wrap(err, fault.Unavailable, "the guest of snapshot %s did not list its files", r.Head)
	}
	return entries, err
}
