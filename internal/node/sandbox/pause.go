package sandbox

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

// retryPause is the wait before a pause that nobody is waiting for, or its mark, is tried again.
const retryPause = 10 * time.Second

// Pauser ends a VM so that its sandbox can go on later. A pause has three steps:
//
//  1. The VM is frozen and saved. If that fails, it runs on.
//  2. The node's record says that it is paused, and the VM is removed. This is the point of no return.
//  3. A mark in the store says so too. Only then does the allocation end, since the mark is all that tells the API a pause from a death.
type Pauser struct {
	st        *state
	vm        *vm
	snapshots *Snapshots
	store     *snapshot.Store
	// current is the attempt under way, or the one that succeeded. st.mu guards it.
	current *attempt
}

// attempt is one try at a pause. Its other fields are set before done is closed.
type attempt struct {
	done   chan struct{}
	paused lifecycle.Pause
	err    error
}

func (a *attempt) wait(ctx context.Context) (lifecycle.Pause, error) {
	if err := wait.Until(ctx, a.done); err != nil {
		return lifecycle.Pause{}, err
	}
	return a.paused, a.err
}

// Pause is for a user's request. as has the snapshot's Kind and DiskOnly. The pause goes on if ctx ends first.
func (p *Pauser) Pause(ctx context.Context, as snapshot.Info) (lifecycle.Pause, error) {
	st := p.st
	switch {
	case st.spec.Pool == "":
		return lifecycle.Pause{}, fault.New(fault.Conflict,
			"sandbox %s lives as long as the Nomad job %q, so it cannot be paused; take a snapshot of it, or fork it", st.id, st.spec.JobID)
	case st.identity == nil:
		return lifecycle.Pause{}, errNoIdentity
	}
	why, reason := lifecycle.Requested, "it was asked to"
	if as.Kind == snapshot.Undo {
		why, reason = lifecycle.Rewind, "it is being rewound"
	}
	a := p.beginIf(as, why, reason, func(*Record) bool { st.requester.Store(&ctx); return true })
	if a == nil {
		return lifecycle.Pause{}, st.current().errGone()
	}
	return a.wait(ctx)
}

// try pauses the sandbox, or joins the pause under way, and reports whether it is paused. A failure has been logged.
func (p *Pauser) try(why lifecycle.Reason, reason string) bool {
	a := p.beginIf(snapshot.Info{Kind: snapshot.Pause}, why, reason, always)
	if a == nil {
		return false
	}
	_, err := a.wait(p.st.life)
	return err == nil
}

// settle waits until no pause is under way.
func (p *Pauser) settle(ctx context.Context) error {
	p.st.mu.Lock()
	a := p.current
	p.st.mu.Unlock()
	if a != nil {
		_, _ = a.wait(ctx)
		return ctx.Err()
	}
	return nil
}

// beginIf returns the attempt under way, or begins one if condition, which it calls with st.mu held. Otherwise it returns nil.
// Whoever asks, the pause of a crashed VM is that of its crash.
func (p *Pauser) beginIf(as snapshot.Info, why lifecycle.Reason, reason string, condition func(*Record) bool) *attempt {
	st := p.st
	st.mu.Lock()
	defer st.mu.Unlock()
	if p.current != nil {
		return p.current
	}
	if c := st.record.Crash; c != nil && st.record.Status.Is(lifecycle.VMPausing) {
		as, why, reason = snapshot.Info{Kind: snapshot.Crash}, c.Code, c.Reason
	} else if !st.record.running() || !condition(&st.record) {
		return nil
	}
	a := &attempt{done: make(chan struct{})}
	p.current = a
	st.record.Status.Apply(lifecycle.BeginPause)
	// The guest sees its clients leave now, so that the snapshot holds no stream that nobody will read.
	st.closeTunnels()
	go func() {
		defer close(a.done)
		if a.paused, a.err = p.saveAndStop(as, why, reason); a.err != nil {
			p.runOn(a.err)
		} else {
			go p.markAndEnd(a.paused)
		}
	}()
	return a
}

func (p *Pauser) saveAndStop(as snapshot.Info, why lifecycle.Reason, reason string) (_ lifecycle.Pause, err error) {
	ctx, end := p.st.traced("pause sandbox")
	defer end(&err)
	info, err := p.snapshots.save(ctx, as)
	// A guest must not outlive its timeout by refusing to flush. Its memory has the writes that its disk lacks.
	if errors.Is(err, errNotFlushed) && why != lifecycle.Requested && p.st.current().Crash == nil && !p.st.ended() {
		p.st.warn("The pause keeps the memory after all", err)
		info, err = p.snapshots.save(ctx, snapshot.Info{Kind: as.Kind})
	}
	switch {
	case p.st.ended():
		return lifecycle.Pause{}, ErrNotFound(p.st.id)
	case as.Kind == snapshot.Crash && errors.Is(err, vmm.ErrWriteFailed):
		return p.giveUpDisk(why, reason)
	case err != nil:
		return lifecycle.Pause{}, err
	}
	_, stopped := telemetry.Phase(ctx, "stop_vm")
	defer stopped(&err)
	paused := p.st.current().pauseAt(info.ID, why, reason)
	paused.DiskOnly = info.DiskOnly
	return p.stopAt(paused)
}

// giveUpDisk is for a dead VM's disk that the node failed to write to, and that no capture will ever accept.
func (p *Pauser) giveUpDisk(why lifecycle.Reason, reason string) (lifecycle.Pause, error) {
	reason += ", and its node had failed to store a write to its disk"
	if why == lifecycle.Rebooted { // nothing must go on by itself from an older state
		why = lifecycle.Crashed
	}
	if r := p.st.current(); r.Head != "" {
		paused := r.pauseAt(r.Head, why, reason+", so it stands at its last snapshot")
		paused.Lost = lifecycle.Died(r.Generation, r.Head, r.HeadAt, r.StartedAt).Lost
		return p.stopAt(paused)
	}
	p.st.end(Outcome{Failed: true, Why: why, Reason: reason})
	return lifecycle.Pause{}, ErrNotFound(p.st.id)
}

// stopAt is the point of no return. Once it is recorded, a later process finishes what this one does not.
func (p *Pauser) stopAt(paused lifecycle.Pause) (lifecycle.Pause, error) {
	if p.st.current().Paused == nil {
		if err := p.st.advance(lifecycle.BeginPause, func(r *Record) { r.Paused = &paused }); err != nil {
			return lifecycle.Pause{}, err
		}
	}
	if err := p.vm.node.VMM.Cleanup(p.vm.spec()); err != nil {
		p.st.log.Error("cannot remove the paused VM", "error", err)
	}
	return paused, nil
}

// finishAt does the last two steps for a sandbox that a new process has found with no VM to save.
func (p *Pauser) finishAt(paused lifecycle.Pause) error {
	if _, err := p.stopAt(paused); err != nil {
		return err
	}
	a := &attempt{done: make(chan struct{}), paused: paused}
	close(a.done)
	p.st.mu.Lock()
	defer p.st.mu.Unlock()
	p.current = a
	go p.markAndEnd(paused)
	return nil
}

// runOn undoes an attempt that has failed.
func (p *Pauser) runOn(cause error) {
	st := p.st
	if st.ended() {
		return
	}
	p.vm.thaw()
	st.warn("The sandbox could not be paused", cause)
	st.mu.Lock()
	defer st.mu.Unlock()
	if p.current = nil; st.record.hasVM() && st.record.Status.Apply(lifecycle.FailPause) {
		st.openTunnels()
		if time.Now().After(st.record.Deadline) { // expire has left the deadline to this attempt
			st.armTimer(retryPause)
		}
	}
}

func (p *Pauser) markAndEnd(paused lifecycle.Pause) {
	for st := p.st; !st.ended(); {
		ctx, cancel := st.limited(st.life, guestTimeout)
		err := p.mark(ctx, paused)
		cancel()
		if err == nil {
			st.end(Outcome{Reason: fmt.Sprintf("it is paused at snapshot %s, because %s", paused.Snapshot, paused.Reason)})
		} else if !errors.Is(err, context.Canceled) {
			st.log.Warn("cannot mark the sandbox as paused yet", "error", err)
			st.sleep(retryPause)
		}
	}
}

// mark never replaces a later generation's mark, which another node may have written while this one could not.
func (p *Pauser) mark(ctx context.Context, paused lifecycle.Pause) error {
	marks := p.store.Repository(p.st.spec.Tenant).Markers
	last, found, err := marks.Paused(ctx, p.st.id)
	if err != nil && fault.CodeOf(err) != fault.SnapshotDamaged {
		return err
	}
	if !found || last.Generation <= paused.Generation {
		if err := marks.MarkPaused(ctx, p.st.id, paused); err != nil {
			return err
		}
	}
	p.st.mu.Lock()
	defer p.st.mu.Unlock()
	p.st.record.Marked = true
	return nil
}

// markLate is the last try for a paused sandbox that was ended before its mark was stored.
func (p *Pauser) markLate() {
	r := p.st.current()
	if r.Paused == nil || r.Marked {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), cleanupTimeout)
	defer cancel()
	if err := p.mark(ctx, *r.Paused); err != nil {
		p.st.log.Error("the sandbox has ended with no mark of its pause, so the API will look for its newest snapshot", "snapshot", r.Paused.Snapshot, "error", err)
	}
}
