package sandbox

import (
	"context"
	"encoding/json"
	"fmt"
	"syscall"
	"time"

	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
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

// reportTimeout bounds how long a kill waits for a store that is away.
const reportTimeout = 3 * time.Second

// Report says how the VM ended. There is none for a slot, nor for a copy that had been given up.
func (r Record) Report() (_ snapshot.Report, found bool) {
	report := snapshot.Report{Generation: r.Generation, Time: r.EndedAt, Code: r.Outcome.Why, Reason: r.Outcome.Reason}
	if report.Code == lifecycle.Exited {
		report.Reason = fmt.Sprintf("its command exited with status %d", r.Outcome.Code)
	} else if report.Code == "" && r.Paused != nil {
		report.Code, report.Reason, report.Paused, report.Lost = r.Paused.Code, r.Paused.Reason, true, r.Paused.Lost
	}
	return report, r.Status.Is(lifecycle.VMEnded) && report.Code != "" && !r.Still && !r.StartedAt.IsZero()
}

// reporter puts an ended VM's history in the store, where that outlives its allocation.
type reporter struct {
	st    *state
	store *snapshot.Store
}

// due returns the report, if the store still needs it.
func (p *reporter) due() (Record, snapshot.Report, bool) {
	r := p.st.current()
	report, found := r.Report()
	return r, report, found && p.st.identity != nil && !r.Reported
}

func (p *reporter) storeLog() {
	r, report, due := p.due()
	if !due {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), reportTimeout)
	defer cancel()
	log, _ := json.Marshal(r.Events) // it cannot fail
	sealed := p.st.identity.Tenant.Keyring.SealReport(ctx, p.st.identity.Key, r.ID, report, log)
	if err := p.store.Repository(r.Spec.Tenant).Markers.PutReport(ctx, sealed); err != nil {
		p.st.log.Warn("cannot store the sandbox's log", "error", err)
	}
}

// markEnded does for a plain job's sandbox, of which the API has no record, what the leader does for a pool's.
// Until it succeeds, the sandbox's snapshots stay.
func (p *reporter) markEnded() {
	r, report, due := p.due()
	if !due {
		return
	}
	if r.Spec.Pool == "" {
		ctx, cancel := context.WithTimeout(context.Background(), reportTimeout)
		defer cancel()
		if err := p.store.Repository(r.Spec.Tenant).Markers.MarkEnded(ctx, snapshot.Ending{
			Sandbox: r.ID, Time: report.Time, Code: report.Code, Reason: report.Reason,
			KeptUntil: lifecycle.KeptUntil(report.Code, report.Time, lifecycle.DefaultRetention),
			StartedAt: r.StartedAt.UTC(), Machine: r.machine(), Build: r.Build,
		}); err != nil {
			p.st.log.Warn("cannot store the sandbox's end yet", "error", err)
			return
		}
	}
	p.st.mu.Lock()
	defer p.st.mu.Unlock()
	p.st.record.Reported = true
	_ = p.st.record.save(p.st.dir) // or a later process reports it again
}
