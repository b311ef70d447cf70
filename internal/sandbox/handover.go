package sandbox

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/yurt-sandbox/yurt/internal/atomicfile"
	"github.com/yurt-sandbox/yurt/internal/node"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

const (
	reasonStopped = "Nomad stopped its task"
	// preparedFile is in the data directory, so a node that loses its templates is new again.
	preparedFile = "prepared"
)

// stopOrHandOver is the stop of a pool's task. Nomad does not say why it stops one, and a drain must lose
// nothing, so a sandbox in use is paused however long that takes. The keeper then resumes or ends it.
func (s *Sandbox) stopOrHandOver(outcome Outcome) {
	ended := s.endIf(outcome, func() bool {
		r := &s.record
		if s.timeline == nil || r.Still || (r.State != node.Running && r.State != node.Pausing) {
			return true
		}
		if r.Stopped.IsZero() {
			r.Stopped = time.Now().UTC()
			if err := r.save(s.dir); err != nil {
				s.log.Warn("cannot store that the task was stopped", "error", err)
			}
			go s.handOver()
		}
		return false
	})
	if next := s.next(); ended && next != nil {
		next.stopOrHandOver(outcome)
	}
}

// handOver pauses a stopped sandbox. Between tries it runs on, and so still ends at its timeout.
func (s *Sandbox) handOver() {
	for !s.Ended() {
		if p := s.pauseIf(snapshot.Pause, reasonStopped, nil, func() bool { return true }); p != nil {
			if _, err := p.wait(s.life); err == nil {
				return
			}
		}
		s.sleep(retryPause)
	}
}

// HandingOver reports whether the sandbox outlives the stop of its task, until it is saved.
func (s *Sandbox) HandingOver() bool { return !s.current().Stopped.IsZero() }

// markOf says where the sandbox stands. Only a pause that the stop itself began is the keeper's to undo.
func (r record) markOf(snapshotID, reason string) snapshot.Paused {
	paused := snapshot.Paused{Generation: r.Generation, Snapshot: snapshotID, Time: time.Now().UTC(), Reason: reason, Deadline: r.Deadline.UTC()}
	if reason == reasonStopped {
		paused.Stopped = r.Stopped
	}
	return paused
}

// Abandon implements node.Node.
func (h *Host) Abandon(_ context.Context, allocID string) error {
	for _, s := range h.all() {
		if s.spec.AllocID == allocID && s.spec.Pool != "" {
			// A pause that is past its point of no return may be one that a user was told of.
			s.endIf(Outcome{Reason: "its task was stopped"}, func() bool { return s.record.Paused == nil })
		}
	}
	return nil
}

// Preparing reports whether the keeper has yet to say that this node has the pools' templates.
func (h *Host) Preparing() bool {
	_, err := os.Stat(filepath.Join(h.dataDir, preparedFile))
	return errors.Is(err, fs.ErrNotExist)
}

// MarkPrepared implements node.Node.
func (h *Host) MarkPrepared(context.Context) error {
	return atomicfile.WriteVolatile(filepath.Join(h.dataDir, preparedFile), nil, 0o600)
}
