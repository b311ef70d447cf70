package sandbox

import (
	"context"
	"syscall"
	"time"

	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

// End ends the sandbox at once, and does not wait for its VM to go. Only the first end counts.
func (s *Sandbox) End(outcome Outcome) {
	for ; s != nil; s = s.successor.Load() {
		s.st.end(outcome)
	}
}

// Destroy is the owner's kill.
func (s *Sandbox) Destroy(ctx context.Context) error {
	s.End(s.killed(lifecycle.Killed, "it was destroyed through the API"))
	_, err := s.Wait(ctx)
	return err
}

// Stop is Nomad's stop of the task. A plain job's command is asked to exit, and killed after the timeout.
// Nomad does not say why it stops a task, and a drain or a preemption must lose nothing. So a pool's sandbox
// that is in use is paused, however long that takes. The leader then resumes or ends it.
func (s *Sandbox) Stop(signal syscall.Signal, timeout time.Duration) {
	s.Task.stop(signal, timeout)
	outcome := s.killed(lifecycle.Stopped, "its task was stopped")
	for s != nil && s.st.endIf(outcome, func(*Record) bool { return !s.Pauser.outliveTask() }) {
		s = s.successor.Load()
	}
}

// Disown is Stop for a sandbox that no task stands for any more. It reports whether
// the sandbox was spared for a pause, and else the id of the one that this call ended, if any.
func (s *Sandbox) Disown(reason string) (spared bool, ended string) {
	for ; s != nil; s = s.successor.Load() {
		if !s.Ended() {
			ended = s.ID()
		}
		if !s.st.endIf(Outcome{Why: lifecycle.Stopped, Reason: reason}, func(r *Record) bool {
			return !s.Pauser.outliveTask() && !r.Status.Is(lifecycle.VMPausing)
		}) {
			return true, ""
		}
	}
	return false, ended
}

// Abandon ends a sandbox whose job an operator has stopped. A pause that is past
// its point of no return goes on, since a user may have been told of it.
func (s *Sandbox) Abandon() {
	s.st.endIf(Outcome{Why: lifecycle.JobStopped, Reason: "its Nomad job was stopped"}, func(r *Record) bool { return r.Paused == nil })
}

// killed is the outcome of an end that someone asked for. It is a success unless it cuts a command short.
func (s *Sandbox) killed(why lifecycle.Reason, reason string) Outcome {
	if !s.st.current().HasCommand {
		return Outcome{Why: why, Reason: reason}
	}
	return Outcome{Why: why, Reason: reason, Exit: guest.Exit{Code: 128 + int(syscall.SIGKILL), Signal: int(syscall.SIGKILL)}}
}

// Wait returns once the sandbox has ended and its VM is gone.
func (s *Sandbox) Wait(ctx context.Context) (Outcome, error) {
	if err := wait.Until(ctx, s.done); err != nil {
		return Outcome{}, err
	}
	if next := s.successor.Load(); next != nil {
		return next.Wait(ctx)
	}
	return s.st.current().Outcome, nil
}

// awaitClosed waits until an ended sandbox has let go of its ports and files.
func (s *Sandbox) awaitClosed(ctx context.Context) error { return wait.Until(ctx, s.closed) }

// Collect notes that the outcome has been taken, so that the task's next start is a new sandbox.
func (s *Sandbox) Collect() error {
	s.st.mu.Lock()
	defer s.st.mu.Unlock()
	s.st.record.Collected = true
	return s.st.record.save(s.st.dir)
}

// ReportAgain tells the store of an end that it missed because it was away.
func (s *Sandbox) ReportAgain() {
	if wait.Closed(s.done) {
		s.reporter.markEnded()
	}
}
