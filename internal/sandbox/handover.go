package sandbox

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/yurt-sandbox/yurt/internal/atomicfile"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

const (
	reasonStopped = "Nomad stopped its task"
	// preparedFile is in the data directory, so a node that loses its templates is new again.
	preparedFile = "prepared"
)

// pausable reports whether the sandbox is a pool's, is in use, and can be saved. The caller holds mu.
func (s *Sandbox) pausable() bool {
	r := &s.record
	return r.Spec.Pool != "" && s.timeline != nil && !r.Still && (r.State == nodeapi.Running || r.State == nodeapi.Pausing)
}

// stopOrHandOver is the stop of a pool's task. Nomad does not say why it stops one, and a drain or a preemption must
// lose nothing, so a sandbox in use is paused however long that takes. The keeper then resumes or ends it.
func (s *Sandbox) stopOrHandOver(outcome Outcome) {
	ended := s.endIf(outcome, func() bool { return !s.beginHandOver() })
	if next := s.next(); ended && next != nil {
		next.stopOrHandOver(outcome)
	}
}

// beginHandOver reports whether the sandbox outlives its task until it is saved. The caller holds mu.
func (s *Sandbox) beginHandOver() bool {
	if !s.pausable() {
		return false
	}
	if r := &s.record; r.Stopped.IsZero() {
		r.Stopped = time.Now().UTC()
		if err := r.save(s.dir); err != nil {
			s.log.Warn("cannot store that the task was stopped", "error", err)
		}
		go s.insistOnPause()
	}
	return true
}

// insistOnPause pauses a sandbox that has lost its task or its VM. One with a VM runs on between tries, and so still ends at its timeout.
func (s *Sandbox) insistOnPause() {
	// The first try may join a pause that a crash has doomed, so the second follows soon.
	for delay := time.Second; !s.Ended(); delay = retryPause {
		if p := s.pauseIf(snapshot.Pause, lifecycle.Stopped, reasonStopped, func() bool { return true }); p != nil {
			if _, err := p.wait(s.life); err == nil {
				return
			}
		}
		s.sleep(delay)
	}
}

// markOf says where the sandbox stands. Only a pause that the stop itself began is the keeper's to undo.
func (r record) markOf(snapshotID string, why lifecycle.Reason, reason string) lifecycle.Pause {
	paused := lifecycle.Pause{Generation: r.Generation, Snapshot: snapshotID, Time: time.Now().UTC(), Code: why, Reason: reason, Deadline: r.Deadline.UTC()}
	if why == lifecycle.Stopped {
		paused.Stopped = r.Stopped
	}
	return paused
}

// Abandon implements nodeapi.Node.
func (h *Host) Abandon(_ context.Context, allocID string) error {
	for _, s := range h.all() {
		if s.spec.AllocID == allocID && s.spec.Pool != "" {
			// A pause that is past its point of no return may be one that a user was told of.
			s.endIf(Outcome{Why: lifecycle.JobStopped, Reason: "its Nomad job was stopped"}, func() bool { return s.record.Paused == nil })
		}
	}
	return nil
}

// Preparing reports whether the keeper has yet to say that this node has the pools' templates.
func (h *Host) Preparing() bool {
	_, err := os.Stat(filepath.Join(h.dataDir, preparedFile))
	return errors.Is(err, fs.ErrNotExist)
}

// MarkPrepared implements nodeapi.Node.
func (h *Host) MarkPrepared(context.Context) error {
	return atomicfile.WriteVolatile(filepath.Join(h.dataDir, preparedFile), nil, 0o600)
}
