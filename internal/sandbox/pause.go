package sandbox

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
	"github.com/yurt-sandbox/yurt/internal/vmm"
)

// retryPause is the wait before a pause that nobody is waiting for, or its mark, is tried again.
const retryPause = 10 * time.Second

// pause is one attempt to pause a sandbox. Its other fields are set before done is closed.
type pause struct {
	done   chan struct{}
	paused lifecycle.Pause
	err    error
}

func (p *pause) wait(ctx context.Context) (lifecycle.Pause, error) {
	select {
	case <-p.done:
		return p.paused, p.err
	case <-ctx.Done():
		return lifecycle.Pause{}, ctx.Err()
	}
}

// Pause implements nodeapi.Node.
func (h *Host) Pause(ctx context.Context, request nodeapi.PauseRequest) (lifecycle.Pause, error) {
	s, err := h.living(request.ID)
	switch {
	case err != nil:
		return lifecycle.Pause{}, err
	case s.spec.Pool == "":
		return lifecycle.Pause{}, fault.New(fault.Conflict,
			"sandbox %s lives as long as the Nomad job %q, so it cannot be paused; take a snapshot of it, or fork it", s.id, s.spec.JobID)
	case s.timeline == nil:
		return lifecycle.Pause{}, errNoIdentity
	}
	why, reason := lifecycle.Requested, "it was asked to"
	if request.Kind == snapshot.Undo {
		why, reason = lifecycle.Rewind, "it is being rewound"
	}
	p := s.pauseIf(request.Kind, why, reason, func() bool { s.asker.Store(&ctx); return true })
	if p == nil {
		return lifecycle.Pause{}, s.errGone()
	}
	return p.wait(ctx)
}

// pauseIf returns the pause under way, or begins one if condition, which it calls with mu held. Otherwise it returns nil.
// Whoever asks, the pause of a crashed VM is that of its crash.
func (s *Sandbox) pauseIf(kind snapshot.Kind, why lifecycle.Reason, reason string, condition func() bool) *pause {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pausing != nil {
		return s.pausing
	}
	if c := s.record.Crash; c != nil && s.record.State == nodeapi.Pausing {
		kind, why, reason = snapshot.Crash, c.Code, c.Reason
	} else if s.record.State != nodeapi.Running || !condition() {
		return nil
	}
	p := &pause{done: make(chan struct{})}
	s.pausing, s.record.State = p, nodeapi.Pausing
	// The guest sees its clients leave now, so that the snapshot holds no stream that nobody will read.
	s.closeTunnels()
	go func() {
		defer close(p.done)
		if p.paused, p.err = s.saveAndStop(kind, why, reason); p.err != nil {
			s.runOn(p.err)
		} else {
			go s.markPaused(p.paused)
		}
	}()
	return p
}

// saveAndStop keeps the VM frozen while it is uploaded, so that it does nothing which the snapshot lacks.
func (s *Sandbox) saveAndStop(kind snapshot.Kind, why lifecycle.Reason, reason string) (_ lifecycle.Pause, err error) {
	ctx, end := s.traced("pause sandbox")
	defer end(&err)
	info, err := s.save(ctx, snapshot.Info{Kind: kind}, func() {})
	switch {
	case s.Ended():
		return lifecycle.Pause{}, errNotFound(s.id)
	case kind == snapshot.Crash && errors.Is(err, vmm.ErrWriteFailed):
		return s.giveUpDisk(why, reason)
	case err != nil:
		return lifecycle.Pause{}, err
	}
	_, stopped := telemetry.Phase(ctx, "stop_vm")
	defer stopped(&err)
	return s.stopAt(s.current().markOf(info.ID, why, reason))
}

// stopAt is a pause's point of no return. Once it is recorded, a later process finishes what this one does not.
func (s *Sandbox) stopAt(paused lifecycle.Pause) (lifecycle.Pause, error) {
	if err := s.update(func(r *record) { r.State, r.Paused = nodeapi.Pausing, &paused }); err != nil {
		return lifecycle.Pause{}, err
	}
	s.removeVM()
	return paused, nil
}

func (s *Sandbox) removeVM() {
	if err := s.host.vmm.Cleanup(s.vmSpec()); err != nil {
		s.log.Error("cannot remove the paused VM", "error", err)
	}
}

func (s *Sandbox) runOn(cause error) {
	if s.Ended() {
		return
	}
	s.thaw()
	s.warn("The sandbox could not be paused", cause)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pausing = nil; s.record.State == nodeapi.Pausing && s.record.Paused == nil && s.record.Crash == nil {
		s.record.State = nodeapi.Running
		s.openTunnels()
		// A deadline that passed meanwhile was left to this pause.
		if deadline := s.record.Deadline; time.Now().After(deadline) {
			if s.timer != nil {
				s.timer.Stop()
			}
			s.timer = time.AfterFunc(retryPause, func() { s.expire(deadline) })
		}
	}
}

// markPaused ends the allocation only when the store says that the sandbox is paused, since nothing else tells the API so.
func (s *Sandbox) markPaused(paused lifecycle.Pause) {
	for !s.Ended() {
		ctx, cancel := s.bounded(s.life)
		err := s.mark(ctx, paused)
		cancel()
		if err == nil {
			s.End(Outcome{Reason: fmt.Sprintf("it is paused at snapshot %s, because %s", paused.Snapshot, paused.Reason)})
		} else if !errors.Is(err, context.Canceled) {
			s.log.Warn("cannot mark the sandbox as paused yet", "error", err)
			s.sleep(retryPause)
		}
	}
}

// mark never replaces a later generation's mark, which another node may have written while this one could not.
func (s *Sandbox) mark(ctx context.Context, paused lifecycle.Pause) error {
	shelf := s.host.store.Repository(s.spec.Tenant)
	last, found, err := shelf.Markers.Paused(ctx, s.id)
	if err != nil && fault.CodeOf(err) != fault.SnapshotDamaged {
		return err
	}
	if !found || last.Generation <= paused.Generation {
		if err := shelf.Markers.MarkPaused(ctx, s.id, paused); err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.record.Marked = true
	return nil
}

// markLate is the last try for a paused sandbox whose task was stopped before its mark was stored.
func (s *Sandbox) markLate() {
	r := s.current()
	if r.Paused == nil || r.Marked {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), revokeTimeout)
	defer cancel()
	if err := s.mark(ctx, *r.Paused); err != nil {
		s.log.Error("the sandbox has ended with no mark of its pause, so the API will look for its newest snapshot", "snapshot", r.Paused.Snapshot, "error", err)
	}
}

// finishPause is the one step of a sandbox whose earlier process got past stopAt.
func (s *Sandbox) finishPause(context.Context) error {
	s.removeVM()
	p := &pause{done: make(chan struct{}), paused: *s.current().Paused}
	close(p.done)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pausing = p
	go s.markPaused(p.paused)
	return nil
}

// expire does what a deadline calls for, unless it has been moved.
func (s *Sandbox) expire(deadline time.Time) {
	if s.revoked.Load() {
		return // it is as good as paused, and waits only for its save
	}
	const reason = "it reached its timeout"
	due := func() bool { return s.record.State == nodeapi.Running && s.record.Deadline.Equal(deadline) }
	if s.current().Lifecycle.PauseAtTimeout {
		s.pauseIf(snapshot.Pause, lifecycle.Timeout, reason, due)
	} else {
		s.endIf(Outcome{Why: lifecycle.Timeout, Reason: reason}, due)
	}
}
