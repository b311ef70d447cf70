package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/yurt-sandbox/yurt/internal/cgroup"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/tapnet"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

const revokeTimeout = 15 * time.Second

// step is one named part of starting a sandbox or taking it back, so that a failure says where it happened.
type step struct {
	name string
	run  func(context.Context) error
}

// live is a sandbox's whole life in this process: its steps, the wait for its end, and its release.
func (s *Sandbox) live(steps []step) {
	defer close(s.done)
	defer s.release()
	var chores sync.WaitGroup
	defer chores.Wait()
	if s.hasBroker() && !s.Ended() {
		chores.Go(s.warmBroker)
	}
	s.startErr = s.runSteps(steps)
	if s.startErr != nil && !s.keepDespite(s.startErr) {
		s.fail(s.startErr)
	}
	close(s.ready)
	if s.Ended() {
		return
	}
	if s.machine == nil || s.current().Crash != nil { // it only waits to be saved, or for its mark
		<-s.life.Done()
		return
	}

	chores.Go(s.tend)
	if !s.current().Stopped.IsZero() {
		chores.Go(s.insistOnPause)
	}
	if s.current().HasCommand {
		chores.Go(s.followCommand)
	}
	if s.spec.LocalDir != "" && s.spec.Pool == "" {
		chores.Go(s.followLocal)
	}
	select {
	case <-s.life.Done():
	case <-s.machine.Done():
		if s.current().Paused == nil {
			s.crashed()
		}
		<-s.life.Done()
	}
}

// keepDespite saves the disk of a sandbox in use that a new process cannot serve again.
func (s *Sandbox) keepDespite(failure error) bool {
	if r := s.current(); r.Spec.Pool == "" || r.StartedAt.IsZero() {
		return false
	}
	if s.machine != nil {
		s.killVM()
	} else if group, err := cgroup.Named(s.vm); err == nil {
		_ = group.Remove() // a VM that could not be found again may still be writing to its disk
	}
	return s.salvage(crash{lifecycle.Crashed, "the driver could not take it back: " + failure.Error()})
}

// tend does what a sandbox needs for as long as it runs, once it has a user.
func (s *Sandbox) tend() {
	if unclaimed(s.current().State) && s.timeline != nil {
		_ = s.checkKey(s.life) // so that the claim's check has logged in already
		_ = s.vet(s.life)      // and the claim need not ask Nomad
	}
	select {
	case <-s.claimed:
	case <-s.life.Done():
		return
	}
	var chores sync.WaitGroup
	defer chores.Wait()
	lifecycle := s.current().Lifecycle
	chores.Go(s.watchConsole)
	if s.current().needsLease() {
		chores.Go(s.keepLease)
	}
	if lifecycle.SnapshotEvery > 0 {
		chores.Go(func() { s.rollSnapshots(lifecycle.SnapshotEvery) })
	}
	if lifecycle.PauseAfterIdle > 0 {
		chores.Go(func() { s.pauseWhenIdle(lifecycle.PauseAfterIdle) })
	}
	s.sampleMetrics()
}

// every calls f at each interval until the sandbox ends.
func (s *Sandbox) every(interval time.Duration, f func()) { wait.Every(s.life, interval, f) }

// sleep returns early if the sandbox ends.
func (s *Sandbox) sleep(duration time.Duration) { _ = wait.For(s.life, duration) }

func (s *Sandbox) runSteps(steps []step) (err error) {
	ctx, end := s.watchStart()
	defer end(&err)
	for _, step := range steps {
		err := telemetry.Do(ctx, step.phase(), step.run)
		if s.Ended() {
			return fault.New(fault.StartFailed, "the sandbox ended while it was starting: %s", s.current().Outcome.Reason)
		}
		if r := s.current(); err == nil && (r.Paused != nil || r.Crash != nil) { // it has no VM for the other steps
			return nil
		} else if err == nil {
			continue
		}
		if fault.CodeOf(err) != fault.Internal {
			return err
		}
		s.logConsole()
		return fault.New(fault.StartFailed, "%s: %v", step.name, err)
	}
	return nil
}

// killVM leaves the rest to crashed, so that a pool's sandbox keeps its disk.
func (s *Sandbox) killVM() {
	ctx, cancel := context.WithTimeout(context.Background(), guestTimeout)
	defer cancel()
	if err := s.machine.Kill(ctx); err != nil {
		s.log.Error("cannot kill the VM", "error", err)
	}
}

func (s *Sandbox) logConsole() {
	if s.machine != nil {
		s.log.Warn("the guest's console", "tail", s.machine.Console())
	}
}

// onRelease records how to let go of something that a step made.
func (s *Sandbox) onRelease(undo func()) { s.closers = append(s.closers, undo) }

// release undoes the steps, newest first, and then removes what an earlier process may have left.
func (s *Sandbox) release() {
	for _, undo := range slices.Backward(s.closers) {
		undo()
	}
	close(s.closed)
	if err := dismantle(s.host.vmm, s.dir, s.vm); err != nil {
		s.log.Error("cannot remove all of the sandbox", "error", err)
	}
	s.markLate()
	s.storeLog()
	s.markEnded()
	defer s.closeTimeline()
	ctx, cancel := context.WithTimeout(context.Background(), revokeTimeout)
	defer cancel()
	if err := s.gateway.Release(ctx); err != nil {
		s.log.Warn("cannot revoke the sandbox's Vault token and leases, which will expire instead", "error", err)
	}
}

// dismantle removes a sandbox's VM, namespace and log holder, going by the disk alone. It keeps going past errors.
func dismantle(hypervisor vmm.VMM, dir, id string) error {
	return errors.Join(
		hypervisor.Cleanup(vmm.Spec{ID: id, Dir: dir}),
		tapnet.Remove(filepath.Join(dir, netnsFile)),
		releaseLogs(dir),
		removeEnv(dir),
	)
}

// discard removes a sandbox's directory, after whatever still runs from it.
func discard(hypervisor vmm.VMM, dir string) error {
	if err := dismantle(hypervisor, dir, filepath.Base(dir)); err != nil {
		return fmt.Errorf("remove sandbox %s: %w", filepath.Base(dir), err)
	}
	return os.RemoveAll(dir)
}
