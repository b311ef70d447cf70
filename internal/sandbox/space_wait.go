package sandbox

import (
	"errors"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/process"
)

const (
	reasonDiskFull = "it kept writing while its node's disk was full"

	spaceGlance = 100 * time.Millisecond
	// maxSpaceRetry bounds the wait between two tries to pause a writer. Each may leave data in the store.
	maxSpaceRetry = 10 * time.Minute
)

// awaitSpace keeps the VM frozen for as long as the disk guard stops it. If it is a pool's and was stopped
// for its own writing, it is paused as soon as that can be done, which frees its disk and lets it resume elsewhere.
func (s *Sandbox) awaitSpace() {
	if s.Ready(s.life) != nil || s.machine == nil {
		return
	}
	s.freezeAtOnce()
	s.warn("Out of space", s.errDiskFull())
	var retryAt time.Time
	for retry, cut := retryPause, false; !s.Ended() && s.current().Paused == nil && s.current().Crash == nil; s.sleep(spaceGlance) {
		if !s.host.space.stops(s) && s.goOnWithSpace() {
			s.event("The node's disk has room again, and the sandbox goes on")
			return
		}
		if !s.host.space.guard.Verdict().Writers[s.vm] {
			continue
		}
		if !cut { // or its clients would wait without a word
			cut = true
			s.mu.Lock()
			s.closeTunnels()
			s.mu.Unlock()
		}
		if time.Now().After(retryAt) && s.canPauseForSpace() {
			if p := s.pauseIf(snapshot.Pause, lifecycle.DiskFull, reasonDiskFull, func() bool { return true }); p != nil {
				_, _ = p.wait(s.life) // a failure has been told
			}
			retryAt, retry = time.Now().Add(retry), min(2*retry, maxSpaceRetry)
		}
	}
}

// freezeAtOnce does not ask the guest first, as freeze does: it could write gigabytes while it stalls.
func (s *Sandbox) freezeAtOnce() {
	// The lock may be held for a call to the guest, so the first freeze does without. The second undoes a thaw that was under way.
	_ = s.machine.Freeze(s.life)
	s.freezing.Lock()
	defer s.freezing.Unlock()
	if err := s.machine.Freeze(s.life); err == nil {
		s.frozen = true
	} else if !s.Ended() {
		s.log.Warn("cannot freeze the VM", "error", err)
	}
}

// goOnWithSpace thaws the VM. It reports false if a snapshot or a pause has to finish first.
func (s *Sandbox) goOnWithSpace() bool {
	if s.timeline == nil {
		s.thaw()
	} else if !s.unfence() {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.record.State == nodeapi.Running && s.tunnels.Err() != nil {
		s.openTunnels()
	}
	return true
}

// canPauseForSpace does not count on compression, since a pause that filled the store would fail other sandboxes' pauses too.
func (s *Sandbox) canPauseForSpace() bool {
	return s.spec.Pool != "" && s.timeline != nil && s.roomToCapture() == nil &&
		s.host.space.store.Takes(process.DiskUsed(s.vmSpec())+int64(s.Usage().RSS))
}

// roomToCapture refuses a capture that could take the node to its floor, where all its sandboxes are frozen.
func (s *Sandbox) roomToCapture() error {
	if s.host.space == nil {
		return nil
	}
	if level := s.host.space.guard.Verdict().Level; level.Free-level.Floor < int64(s.Usage().RSS) {
		return fault.New(fault.Unavailable, "the node's disk is too full to save sandbox %s, which has lost nothing; try again once it has room", s.id)
	}
	return nil
}

func (s *Sandbox) errCapture(cause error) error {
	if errors.Is(cause, vmm.ErrWriteFailed) {
		return fault.Wrap(cause, fault.Conflict,
			"sandbox %s cannot be saved, because its node failed to store a write to its disk; copy out what you need, or fork an earlier snapshot", s.id)
	}
	return fault.Wrap(cause, fault.Unavailable, "the node could not capture sandbox %s; its disk may be full", s.id)
}

func (s *Sandbox) errDiskFull() error {
	return fault.New(fault.DiskFull, "the disk of its node is full, so sandbox %s is frozen; it has lost nothing, and goes on once the node has room", s.id)
}
