package sandbox

import (
	"context"
	"errors"
	"slices"

	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot/layer"
	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/capture"
	"github.com/yurt-sandbox/yurt/internal/vmm/process"
)

// crash is why a VM died. A pool's sandbox outlives that: it is paused at a snapshot of its disk alone.
type crash struct {
	Code   lifecycle.Reason `json:"code"`
	Reason string           `json:"reason"`
}

// crashed deals with a VM that ended by itself.
func (s *Sandbox) crashed() {
	s.countCrash()
	console := s.machine.Console()
	c, _ := lastWords(console)
	// A VM that reads its memory on demand can meet damage long after it has started. Any call to it then says so.
	if damage, found := errors.AsType[*layer.DamageError](s.machine.Thaw(s.life)); found {
		s.host.cache.Drop(s.spec.Tenant, damage.Pack)
		c = crash{lifecycle.Crashed, "the node's copy of " + damage.Layer + " was damaged, and has been dropped"}
	} else if s.machine.OOMKilled() {
		c = crash{lifecycle.OutOfMemory, "the VM passed its memory limit on the node; raise resources.memory"}
	} else {
		s.logConsole()
	}
	s.quote("warn", outOfMemoryKills(console))
	if c.Code == lifecycle.Crashed {
		s.quote("error", lastLines(console))
	}
	if !s.salvage(c) {
		outcome := Outcome{Failed: true, Why: c.Code, Reason: "the VM stopped by itself: " + c.Reason}
		outcome.OOM = c.Code == lifecycle.OutOfMemory
		s.endIf(outcome, func() bool { return true })
	}
}

// vanished deals with a VM that ended while no plugin was running.
func (s *Sandbox) vanished(ctx context.Context) error {
	c := crash{lifecycle.Crashed, "its VM ended while the driver was not running"}
	// The ledger of VMs is in memory, so it shows whether the host has restarted.
	known, _ := process.Below(sandboxesDir(s.host.dataDir))
	if !slices.ContainsFunc(known, func(spec vmm.Spec) bool { return spec.ID == s.vm }) {
		if s.current().canFallBack() {
			return s.fallBack(ctx)
		}
		c = crash{lifecycle.NodeRestarted, "its node restarted"}
	}
	if s.salvage(c) {
		return nil
	}
	return errors.New("it ended while the driver was not running, or the node restarted")
}

// salvage begins to save the disk of a sandbox whose VM is lost. It reports false if the sandbox is not one that can be paused.
func (s *Sandbox) salvage(c crash) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.pausable() {
		return false
	}
	s.record.State, s.record.Crash = nodeapi.Pausing, &c
	s.closeTunnels()
	s.tell("error", "The VM has stopped, because "+c.Reason+"; saving its disk")
	if err := s.record.save(s.dir); err != nil {
		s.log.Warn("cannot store why the VM stopped", "error", err)
	}
	go s.insistOnPause()
	return true
}

// captureRemains takes the disk as the VM left it.
func (s *Sandbox) captureRemains(ctx context.Context, since string) (vmm.Capture, error) {
	if s.current().Crash.Code == lifecycle.NodeRestarted {
		since = noBaseline // its files were never synced
	}
	return capture.Remains(ctx, s.vmSpec(), since)
}

// giveUpDisk is for a dead VM's disk that the node failed to write to, and that no capture will ever accept.
func (s *Sandbox) giveUpDisk(why lifecycle.Reason, reason string) (lifecycle.Pause, error) {
	reason += ", and its node had failed to store a write to its disk"
	if why == lifecycle.Rebooted { // nothing must go on by itself from an older state
		why = lifecycle.Crashed
	}
	if r := s.current(); r.Head != "" {
		paused := r.markOf(r.Head, why, reason+", so it stands at its last snapshot")
		paused.Lost = lifecycle.Died(r.Generation, r.Head, r.HeadAt, r.StartedAt).Lost
		return s.stopAt(paused)
	}
	s.End(Outcome{Failed: true, Why: why, Reason: reason})
	return lifecycle.Pause{}, errNotFound(s.id)
}
