package sandbox

import (
	"context"
	"runtime"
	"time"

	"github.com/yurt-sandbox/yurt/internal/wait"
)

const (
	// giveWayFor keeps a node that is never quiet from starving its pools.
	giveWayFor  = 10 * time.Second
	giveWayPoll = 10 * time.Millisecond
)

// giveWay holds a slot back that no claim is waiting for, while resumes and forks have half the processors.
// Each of those empties a slot, and the refill would otherwise take as much time from them as they need themselves.
func (s *Sandbox) giveWay(ctx context.Context) error {
	busy := func() bool { return 2*int(s.host.reviving.Load()) >= runtime.NumCPU() }
	for began := time.Now(); busy() && !s.awaited() && time.Since(began) < giveWayFor; {
		if err := wait.For(ctx, giveWayPoll); err != nil {
			return err
		}
	}
	return nil
}

// rehearse makes a slot's first command as quick as its later ones. It is for a slot with time to spare.
func (s *Sandbox) rehearse(ctx context.Context) error {
	if err := s.giveWay(ctx); err != nil || s.awaited() {
		return err
	}
	ctx, cancel := s.bounded(ctx)
	defer cancel()
	return s.guest.Rehearse(ctx)
}

// awaited reports whether a claim holds the slot, or it is a job's own sandbox.
func (s *Sandbox) awaited() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.held || s.spec.Pool == ""
}
