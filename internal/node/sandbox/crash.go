package sandbox

import (
	"errors"
	"slices"
	"time"

	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/node/console"
	"github.com/yurt-sandbox/yurt/internal/snapshot/layer"
	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

const consoleInterval = 2 * time.Second

// crashes deals with a VM that has died. A pool's sandbox outlives that: it is paused at a snapshot of its disk alone.
type crashes struct {
	st      *state
	vm      *vm
	backlog *backlog
	pauser  *Pauser
	node    *Shared
}

// watchConsole logs the guest's out-of-memory kills, and ends a VM whose kernel has halted.
// Firecracker has no device to power off with, so it would keep such a VM for good.
func (c *crashes) watchConsole() {
	var seen string
	wait.Every(c.st.life, consoleInterval, func() {
		if text := c.vm.machine.Console(); text != seen {
			seen = text
			c.st.quote("warn", console.OutOfMemoryKills(text))
			if _, halted := console.LastWords(text); halted {
				c.vm.kill()
			}
		}
	})
}

// crashed is for a VM that ended by itself.
func (c *crashes) crashed() {
	machine, cause := c.vm.machine, "other"
	if machine.OOMKilled() {
		cause = "out_of_memory"
	}
	crashCount.WithLabelValues(cause).Inc()
	text := machine.Console()
	crash, _ := console.LastWords(text)
	// A VM that reads its memory on demand can meet damage long after it has started. Any call to it then says so.
	if damage, found := errors.AsType[*layer.DamageError](machine.Thaw(c.st.life)); found {
		c.node.Cache.Drop(c.st.spec.Tenant, damage.Pack)
		crash = console.Crash{Code: lifecycle.Crashed, Reason: "the node's copy of " + damage.Layer + " was damaged, and has been dropped"}
	} else if damage := c.backlog.damage.Load(); damage != nil {
		crash = console.Crash{Code: lifecycle.Crashed, Reason: *damage}
	} else if machine.OOMKilled() {
		crash = console.Crash{Code: lifecycle.OutOfMemory, Reason: "the VM passed its memory limit on the node; raise resources.memory"}
	} else {
		c.vm.logConsole()
	}
	c.st.quote("warn", console.OutOfMemoryKills(text))
	if crash.Code == lifecycle.Crashed {
		c.st.quote("error", console.LastLines(text))
	}
	if !c.saveDisk(crash.Code, crash.Reason) {
		exit := guest.Exit{OOM: crash.Code == lifecycle.OutOfMemory}
		c.st.end(Outcome{Exit: exit, Failed: true, Why: crash.Code, Reason: "the VM stopped by itself: " + crash.Reason})
	}
}

// vanished is for a VM that ended while no plugin was running.
func (c *crashes) vanished() error {
	why, reason := lifecycle.Crashed, "its VM ended while the driver was not running"
	known, _ := c.node.Host.VMs(Root(c.node.DataDir))
	if hostRestarted := !slices.ContainsFunc(known, func(spec vmm.Spec) bool { return spec.ID == c.st.vm }); hostRestarted {
		if r := c.st.current(); r.canFallBack() { // the leader resumes it from its last snapshot
			paused := lifecycle.Died(r.Generation, r.Head, r.HeadAt, r.StartedAt)
			paused.Deadline = r.Deadline.UTC()
			return c.pauser.finishAt(paused)
		}
		why, reason = lifecycle.NodeRestarted, "its node restarted"
	}
	if c.saveDisk(why, reason) {
		return nil
	}
	return errors.New("it ended while the driver was not running, or the node restarted")
}

// keepDespite saves the disk of a sandbox in use that a new process cannot serve again.
func (c *crashes) keepDespite(failure error) bool {
	if r := c.st.current(); r.Spec.Pool == "" || r.StartedAt.IsZero() {
		return false
	}
	if c.vm.machine != nil {
		c.vm.kill()
	} else {
		c.node.Host.KillCgroup(c.st.vm) // a VM that could not be found again may still be writing to its disk
	}
	return c.saveDisk(lifecycle.Crashed, "the driver could not take it back: "+failure.Error())
}

// saveDisk begins the pause of a sandbox whose VM is lost. It reports false if the sandbox is not one that can be paused.
func (c *crashes) saveDisk(why lifecycle.Reason, reason string) bool {
	st := c.st
	st.mu.Lock()
	defer st.mu.Unlock()
	if !c.pauser.pausable() || !st.record.Status.Apply(lifecycle.BeginPause) {
		return false
	}
	st.record.Crash = &console.Crash{Code: why, Reason: reason}
	st.closeTunnels()
	st.tell("error", "The VM has stopped, because "+reason+"; saving its disk")
	if err := st.record.save(st.dir); err != nil {
		st.log.Warn("cannot store why the VM stopped", "error", err)
	}
	go c.pauser.insist()
	return true
}
