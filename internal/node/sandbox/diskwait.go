package sandbox

import (
	"sync/atomic"
	"time"

	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/node/space"
	"github.com/yurt-sandbox/yurt/internal/vmm/process"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

// maxSpaceRetry bounds the wait between two tries to pause a writer. Each may leave data in the store.
const maxSpaceRetry = 10 * time.Minute

// DiskWait keeps a VM frozen for as long as the node's disk guard stops it. A pool's sandbox that was stopped
// for its own writing is paused as soon as that can be done, which frees its disk and lets it resume elsewhere.
type DiskWait struct {
	st      *state
	vm      *vm
	pauser  *Pauser
	space   *space.Guard
	waiting atomic.Bool
}

// Check reports whether the guard stops the VM. If so, it sees to it that the VM is frozen now and thawed later.
func (d *DiskWait) Check() bool {
	if !d.space.Stops(d.st.vm) {
		return false
	}
	// A slot is frozen already, and a still sandbox's processes never run.
	if r := d.st.current(); r.Status.InUse() && r.hasVM() && !r.Still && !d.waiting.Swap(true) {
		d.space.Frozen.Add(1)
		go func() {
			defer d.space.Frozen.Add(-1)
			defer d.waiting.Store(false)
			d.wait()
		}()
	}
	return true
}

func (d *DiskWait) wait() {
	st := d.st
	if st.awaitReady(st.life) != nil || d.vm.machine == nil {
		return
	}
	d.vm.haltAtOnce()
	st.warn("Out of space", errDiskFull(st.id))
	var retryAt time.Time
	for retries := wait.Backoff(retryPause, maxSpaceRetry); !st.ended() && st.current().hasVM(); st.sleep(wait.Glance) {
		if !d.space.Stops(st.vm) && d.vm.tryThaw() {
			st.mu.Lock()
			defer st.mu.Unlock()
			st.openTunnels()
			st.tell("info", "The node's disk has room again, and the sandbox goes on")
			return
		}
		if !d.space.Blames(st.vm) {
			continue
		}
		st.cutTunnels() // or its clients would wait without a word
		if time.Now().After(retryAt) && d.canPause() {
			d.pauser.try(lifecycle.DiskFull, "it kept writing while its node's disk was full")
			retryAt = time.Now().Add(retries.NextBackOff())
		}
	}
}

// canPause does not count on compression, since a pause that filled the store would fail other sandboxes' pauses too.
func (d *DiskWait) canPause() bool {
	memory := int64(d.vm.usage().RSS)
	return d.st.spec.Pool != "" && d.st.identity != nil && d.space.CanCapture(memory) && d.space.StoreTakes(process.DiskUsed(d.vm.spec())+memory)
}
