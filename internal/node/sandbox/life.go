package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/node/host"
	"github.com/yurt-sandbox/yurt/internal/node/logfifo"
	"github.com/yurt-sandbox/yurt/internal/telemetry"
	"github.com/yurt-sandbox/yurt/internal/vmm"
)

// step is one named part of starting a sandbox or taking it back, so that a failure says where it happened.
type step struct {
	name string
	run  func(context.Context) error
}

// errNoMoreSteps is how a step says that the start has succeeded.
var errNoMoreSteps = errors.New("no more steps")

// phaseName turns "restore the VM" into "restore_VM".
var phaseName = strings.NewReplacer(" the ", "_", " ", "_", "'", "", "/", "")

// begin starts the sandbox's life in this process: its steps, the wait for its end, and its release.
func (s *Sandbox) begin(steps []step) {
	go func() {
		defer close(s.done)
		defer s.release()
		var chores sync.WaitGroup
		defer chores.Wait()
		chores.Go(s.Egress.warm)
		s.st.startErr = s.runSteps(steps)
		if s.st.startErr != nil && !s.crashes.keepDespite(s.st.startErr) {
			s.st.fail(s.st.startErr)
		}
		close(s.st.ready)
		// With no VM, the sandbox only waits for its disk to be saved or its pause to be marked.
		if !s.Ended() && s.vm.machine != nil && s.st.current().Crash == nil {
			s.serve(&chores)
		}
		<-s.st.life.Done()
	}()
}

func (s *Sandbox) runSteps(steps []step) (err error) {
	ctx, end := s.st.traced("start sandbox")
	defer end(&err)
	defer func() { startCount.WithLabelValues(s.st.outcomeOf(ctx, err)).Inc() }()
	for _, step := range steps {
		switch err := telemetry.Do(ctx, strings.ToLower(phaseName.Replace(step.name)), step.run); {
		case s.Ended():
			return fault.New(fault.StartFailed, "the sandbox ended while it was starting: %s", s.st.current().Outcome.Reason)
		case err == nil && !s.st.current().hasVM(), errors.Is(err, errNoMoreSteps):
			return nil
		case err == nil:
		case fault.CodeOf(err) != fault.Internal:
			return err
		default:
			s.vm.logConsole()
			return fault.New(fault.StartFailed, "%s: %v", step.name, err)
		}
	}
	return nil
}

// serve returns when the VM or the sandbox ends.
func (s *Sandbox) serve(chores *sync.WaitGroup) {
	r := s.st.current()
	chores.Go(func() {
		if s.Slot.awaitClaim() {
			s.serveUser(chores)
		}
	})
	if !r.Stopped.IsZero() {
		chores.Go(s.Pauser.insist)
	}
	if r.HasCommand {
		chores.Go(s.Task.follow)
	}
	if r.Spec.LocalDir != "" && r.Spec.Pool == "" {
		chores.Go(s.Task.followLocal)
	}
	select {
	case <-s.st.life.Done():
	case <-s.vm.machine.Done():
		if s.st.current().Paused == nil {
			s.crashes.crashed()
		}
	}
}

// serveUser starts what a sandbox needs once it has a user.
func (s *Sandbox) serveUser(chores *sync.WaitGroup) {
	r := s.st.current()
	chores.Go(s.crashes.watchConsole)
	chores.Go(s.Metrics.follow)
	go s.Snapshots.storeBase() // the sandbox's end must not wait for the store
	if r.needsLease() {
		chores.Go(s.fencer.keepLease)
	}
	if every := r.Lifecycle.SnapshotEvery; every > 0 {
		chores.Go(func() { s.Snapshots.roll(every) })
	}
	if after := r.Lifecycle.PauseAfterIdle; after > 0 {
		chores.Go(func() { s.Pauser.whenIdle(after, s.Egress, s.Metrics) })
	}
}

// cleanupTimeout bounds each call that is made for a sandbox after its end.
const cleanupTimeout = 15 * time.Second

// release undoes the steps, newest first, and then removes what an earlier process may have left.
func (s *Sandbox) release() {
	for _, undo := range slices.Backward(s.st.undo) {
		undo()
	}
	close(s.closed)
	if err := dismantle(s.node.Host, s.node.VMM, s.st.dir); err != nil {
		s.st.log.Error("cannot remove all of the sandbox", "error", err)
	}
	s.Pauser.markLate()
	s.reporter.storeLog()
	s.reporter.markEnded()
	s.Egress.release()
	s.Snapshots.release()
}

// dismantle removes a sandbox's VM, namespace and log holder, going by the disk alone. It keeps going past errors.
func dismantle(h host.Host, hypervisor vmm.Finder, dir string) error {
	return errors.Join(hypervisor.Cleanup(vmm.Spec{ID: filepath.Base(dir), Dir: dir}), h.RemoveNetwork(dir), logfifo.Release(dir), removeEnv(dir))
}

// Discard removes a sandbox's directory, after whatever still runs from it.
func Discard(h host.Host, hypervisor vmm.Finder, dir string) error {
	if err := dismantle(h, hypervisor, dir); err != nil {
		return fmt.Errorf("remove sandbox %s: %w", filepath.Base(dir), err)
	}
	return os.RemoveAll(dir)
}
