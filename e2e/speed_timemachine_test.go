package e2e

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/api/client"
	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/e2e/stack"
	"github.com/yurt-sandbox/yurt/internal/bench"
)

// noiseMiB is what the guest of a resume or a fork has in /dev/shm.
const noiseMiB = 96

// BenchmarkTimeMachine measures guests of 512 MiB. Its parts share one stack, which is slow to start in an emulated host.
func BenchmarkTimeMachine(b *testing.B) {
	r := speedRig{newPoolRig(b, stack.Options{}), b, 0}
	r.run("resume", benchmarkResume)
	r.run("frozen", benchmarkFrozenTime)
	r.run("freed", benchmarkFreedMemory)
	r.run("first-pause", benchmarkFirstPause)
	r.run("fork", benchmarkFork) // last, since it fills the pool
}

// benchmarkResume has an empty pool, so a resume waits for Nomad just as the create does.
func benchmarkResume(r speedRig) {
	const checksum = "md5sum /dev/shm/noise"
	box := r.create(model.CreateRequest{})
	sum := r.sh(box.ID, writeNoise(noiseMiB)+";"+checksum)
	bare := r.bareLike(box).after(writeNoise(noiseMiB))
	resumes, creates := &bench.Series{Name: "resume to first output"}, &bench.Series{Name: "create with an empty pool to first output"}
	firsts, seconds, bareFirsts := &bench.Series{Name: "first read"}, &bench.Series{Name: "second read"}, &bench.Series{Name: "after a bare restore"}
	stored := &bench.Series{Name: "stored after reading", Unit: bench.MiB}
	for range rounds(9) {
		r.pause(box.ID)
		r.timeCreate(new(bench.Series), creates)

		vm := bare.place()
		r.rest()
		vm.restore()
		vm.echo()
		r.addRead(bareFirsts, vm.sh(readNoise))
		vm.end()

		r.timeResume(resumes, box.ID)
		r.addRead(firsts, r.sh(box.ID, readNoise))
		r.addRead(seconds, r.sh(box.ID, readNoise))
		mib, _ := r.snapshot(box.ID)
		stored.Add(mib)
	}
	if now := r.sh(box.ID, checksum); now != sum {
		r.Fatalf("the guest's memory has changed from %s to %s", sum, now)
	}
	r.show(resumes, creates, firsts, seconds, bareFirsts, stored)
	atMost(4, "MiB").report("Snapshot after a resume and a read", largest(stored), "the guest read %d MiB", noiseMiB)
	atMost(1.2, "times").compare("Resume to first output, from the cache", resumes, creates)
	atMost(2, "times").compare("First read of resumed memory", firsts, bareFirsts)
}

// benchmarkFrozenTime changes as much memory before each snapshot, and writes to the disk before every other.
func benchmarkFrozenTime(r speedRig) {
	const dirtyMiB, copies = 16, 8
	id := r.create(model.CreateRequest{}).ID
	r.sh(id, writeNoise(dirtyMiB))
	r.snapshot(id)
	quiet, busy := &bench.Series{Name: "after no writes"}, &bench.Series{Name: "after writes to the disk"}
	written := &bench.Series{Name: "written to a device", Unit: bench.MiB}
	for range rounds(9) {
		r.sh(id, writeNoise(dirtyMiB)+"; sync")
		before := r.deviceWritesMiB(id)
		quiet.AddTiming(r.frozenForSnapshot(id))
		written.Add(r.deviceWritesMiB(id) - before)

		r.sh(id, writeNoise(dirtyMiB)+";"+copyNoiseToDisk(copies))
		busy.AddTiming(r.frozenForSnapshot(id))
	}
	r.show(quiet, busy, written)
	if onFirecracker() { // QEMU does not write its own memory
		atMost(1, "MiB").report("Written to a device by the VMM in a snapshot", largest(written), "%d MiB of memory had changed", dirtyMiB)
	}
	atMost(1.2, "times").compare(fmt.Sprintf("Frozen time after %d MiB of writes to the disk", copies*dirtyMiB), busy, quiet)
}

// frozenForSnapshot takes a snapshot, and returns the phases during which the guest's processes stood still.
func (r speedRig) frozenForSnapshot(id string) (frozen bench.Timing) {
	_, timing := r.snapshot(id)
	for _, name := range []string{"node.freeze_vm", "node.capture_vm", "node.release_vm"} {
		at := slices.IndexFunc(timing.Phases, func(p client.Phase) bool { return p.Name == name })
		if at < 0 {
			r.Fatalf("a snapshot has no phase %s: %v", name, timing.Phases)
		}
		frozen.Took, frozen.Phases = frozen.Took+timing.Phases[at].Took, append(frozen.Phases, timing.Phases[at])
	}
	return frozen
}

func benchmarkFreedMemory(r speedRig) {
	const freedMiB, patience = 256, 30 * time.Second
	id := r.create(model.CreateRequest{}).ID
	r.sh(id, fmt.Sprintf(`perl -e 'read STDIN, $noise, 4 << 20; $noise x= %d; fork or sleep' </dev/urandom &>/dev/null`, freedMiB/4))
	full := r.privateMiB(id)
	if full < freedMiB {
		r.Fatalf("the guest has only %.0f MiB", full)
	}
	r.sh(id, "pkill -x perl")
	left := full
	for began := time.Now(); time.Since(began) < patience; time.Sleep(3 * time.Second) {
		left = r.privateMiB(id)
		fmt.Printf("%2.0f s after the guest freed %d MiB, the host has %.0f MiB back\n", time.Since(began).Seconds(), freedMiB, full-left)
	}
	stored, _ := r.snapshot(id)
	atLeast(80, "%").report("Freed memory that is back on the host in 30 s", 100*(full-left)/freedMiB, "%.0f of %d MiB", full-left, freedMiB)
	atMost(20, "%").report("Freed memory that is stored", 100*stored/freedMiB, "%.0f of %d MiB", stored, freedMiB)
}

// benchmarkFirstPause compares with the first pauses of the same tenant's later sandboxes.
func benchmarkFirstPause(r speedRig) {
	atOnce, settled, later := &bench.Series{Name: "first, at once"}, &bench.Series{Name: "first, after a while"}, &bench.Series{Name: "a later one"}
	pauseNew := func(tenant speedRig, pauses *bench.Series, after time.Duration) {
		r.rest()
		id := tenant.create(model.CreateRequest{}).ID
		tenant.echo(id)
		time.Sleep(after)
		tenant.timePause(pauses, id)
	}
	var while time.Duration
	for range longRounds(3) {
		pauseNew(r.newTenant(), atOnce, 0)
		// A slow host gets longer, in proportion.
		while = max(20*time.Second, time.Duration(1.5*largest(atOnce))*time.Millisecond)
		tenant := r.newTenant()
		pauseNew(tenant, settled, while)
		for range 3 {
			pauseNew(tenant, later, 0)
		}
	}
	r.show(atOnce, settled, later)
	atMost(1.5, "times").compare("A tenant's first pause, right after the create", atOnce, later)
	atMost(1.5, "times").compare(fmt.Sprintf("A tenant's first pause, %.0f s after the create", while.Seconds()), settled, later)
}

// benchmarkFork has a warm slot for each child. The pool's refill runs beside the fork, as it would.
func benchmarkFork(r speedRig) {
	const children, readers = 8, 3
	parent := r.create(model.CreateRequest{})
	r.echo(parent.ID)
	fresh := r.privateMiB(parent.ID)
	r.sh(parent.ID, writeNoise(noiseMiB))
	r.snapshot(parent.ID) // the first stores all that the guest has
	r.warm = children
	r.runPool("template="+stack.Template(), fmt.Sprint("memory=", parent.MemoryMB), fmt.Sprint("size=", children))
	bare := r.bareLike(parent)
	forks, snapshots, restores := &bench.Series{Name: "fork into 8"}, &bench.Series{Name: "snapshot"}, &bench.Series{Name: "bare restore"}
	private := &bench.Series{Name: "private memory of a fork", Unit: bench.MiB}
	for range longRounds(9) {
		r.needMemory()
		for range 3 {
			r.echo(parent.ID)
			r.rest()
			_, timing := r.snapshot(parent.ID)
			snapshots.AddTiming(timing)
			bare.timeRestore(restores)
		}

		r.echo(parent.ID)
		r.rest()
		ids := r.timeFork(forks, parent.ID, children)
		for _, id := range ids[:readers] {
			r.sh(id, readNoise)
		}
		for _, id := range ids[:readers] {
			private.Add(r.privateMiB(id))
		}
		for _, id := range ids {
			r.check(r.api.Destroy(r.ctx(), id))
		}
	}
	r.show(forks, snapshots, restores, private)
	atMost(16, "MiB").report("Private memory of a fork, above a new sandbox's", largest(private)-fresh,
		"%.0f MiB after reading %d; a new sandbox %.0f MiB", largest(private), noiseMiB, fresh)
	atMost(1.2, "times").report("Fork into 8", p50(forks)/(p50(snapshots)+children*p50(restores)),
		"%.0f ms; snapshot %.0f ms, %d bare restores of %.0f ms", p50(forks), p50(snapshots), children, p50(restores))
}

func (r speedRig) timeFork(forks *bench.Series, from string, count int) (ids []string) {
	var forked model.ForkList
	r.time(forks, func(ctx context.Context) (err error) {
		forked, err = r.api.Fork(ctx, model.ForkRequest{From: from, Count: count, TimeoutSeconds: 1800})
		return err
	})
	for _, child := range forked.Forks {
		if child.Error != nil {
			r.Fatal(child.Error)
		}
		ids = append(ids, child.Sandbox.ID)
	}
	return ids
}
