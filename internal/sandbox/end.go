package sandbox

import (
	"context"
	"time"

	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
)

// End ends the sandbox at once, and does not wait for its VM to go. Only the first end counts.
func (s *Sandbox) End(outcome Outcome) {
	s.endIf(outcome, func() bool { return true })
	if next := s.next(); next != nil {
		next.End(outcome)
	}
}

// endIf calls condition with mu held, and reports whether the sandbox has ended.
func (s *Sandbox) endIf(outcome Outcome, condition func() bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.record.State == ended {
		return true
	}
	if !condition() {
		return false
	}
	s.record.State, s.record.Outcome, s.record.Template.Settings = ended, outcome, guest.Settings{}
	s.record.EndedAt = time.Now().UTC()
	if outcome.Failed {
		s.tell("error", "Sandbox failed: "+outcome.Reason)
	} else if outcome.Reason != "" {
		s.tell("info", "Sandbox ended: "+outcome.Reason)
	}
	// Unlike any other change, an end goes ahead on a full disk.
	if err := s.record.save(s.dir); err != nil {
		s.log.Error("cannot store the sandbox's end", "error", err)
	}
	s.armTimer()
	s.endLife()
	return true
}

func (s *Sandbox) fail(err error) {
	s.endIf(Outcome{Failed: true, Why: lifecycle.Crashed, Reason: err.Error()}, func() bool { return true })
}

// Within derives a context that also ends with the sandbox.
func (s *Sandbox) Within(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(s.life, cancel)
	return ctx, func() { stop(); cancel() }
}

// bounded is Within, for a call that the guest should answer at once.
func (s *Sandbox) bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	return s.limited(ctx, guestTimeout)
}

func (s *Sandbox) limited(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	ctx, expire := context.WithTimeout(ctx, timeout)
	ctx, cancel := s.Within(ctx)
	return ctx, func() { cancel(); expire() }
}
