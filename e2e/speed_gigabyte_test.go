package e2e

import (
	"fmt"
	"runtime/debug"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/e2e/stack"
	"github.com/yurt-sandbox/yurt/internal/bench"
)

const gibMiB = 1024

// BenchmarkGigabyte resumes guests that have written 1 GiB. The store is an S3 server on loopback, which counts what it serves.
func BenchmarkGigabyte(b *testing.B) {
	defer debug.SetGCPercent(debug.SetGCPercent(20)) // the store's objects are on this process's heap
	r := speedRig{newPoolRig(b, stack.Options{S3: true}), b, 0}
	r.run("memory", benchmarkGigabyteOfMemory)
	r.run("disk", benchmarkGigabyteOfDisk)
}

func benchmarkGigabyteOfMemory(r speedRig) {
	r.needMemory()
	large := model.CreateRequest{MemoryMB: 2560, TimeoutSeconds: 3600} // /dev/shm may take about half
	empty := r.create(large).ID
	r.echo(empty)
	r.pause(empty)
	full := r.create(large).ID
	r.sh(full, writeNoise(gibMiB))
	r.pause(full)

	empties, fulls, cold := &bench.Series{Name: "with none"}, &bench.Series{Name: "with 1 GiB"}, &bench.Series{Name: "with 1 GiB and an empty cache"}
	for range rounds(9) {
		r.timeResume(empties, empty)
		r.pause(empty)
		r.timeResume(fulls, full)
		r.pause(full)
	}
	r.show(empties, fulls)
	atMost(1.3, "times").compare("Resume to first output, with 1 GiB of memory written", fulls, empties)

	wipeCache(r, r.stack)
	before := r.served()
	early := r.timeResume(cold, full)
	r.awaitIdleStore()
	r.show(cold)
	atMost(10, "%").report("Fetched before first output, of that 1 GiB, with an empty cache", 100*early/gibMiB,
		"%.0f MiB in %.0f ms; %.0f MiB in the end", early, p50(cold), r.served()-before)
}

// awaitIdleStore returns once the node has stopped fetching in the background.
func (r speedRig) awaitIdleStore() {
	for last := -1.0; r.served() > last+1; time.Sleep(10 * time.Second) {
		last = r.served()
	}
}

func benchmarkGigabyteOfDisk(r speedRig) {
	const pieceMiB = 32
	id := r.create(model.CreateRequest{TimeoutSeconds: 3600}).ID
	r.sh(id, writeNoise(pieceMiB))
	resumeCold := func(name string) (resumes *bench.Series, fetched float64) {
		resumes = &bench.Series{Name: name}
		for range longRounds(3) {
			r.pause(id)
			wipeCache(r, r.stack)
			fetched = r.timeResume(resumes, id)
		}
		return resumes, fetched
	}
	without, little := resumeCold("with an empty disk")
	r.sh(id, copyNoiseToDisk(gibMiB/pieceMiB))
	with, much := resumeCold("with 1 GiB on the disk")
	r.show(without, with)
	printRow("What 1 GiB of disk adds to a resume with an empty cache",
		fmt.Sprintf("%.0f ms, %.0f MiB fetched; without it %.0f ms, %.0f MiB", p50(with), much, p50(without), little),
		fmt.Sprintf("%.0f ms", p50(with)-p50(without)), "none", "-")
}
