package e2e

import (
	"context"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/e2e/stack"
	"github.com/yurt-sandbox/yurt/internal/bench"
)

// run is a sub-benchmark on the same stack, which ends the sandboxes that it leaves.
func (r speedRig) run(name string, measure func(speedRig)) {
	r.b.Run(name, func(b *testing.B) {
		b.ReportMetric(0, "ns/op")
		sub := r
		sub.TB, sub.b = b, b
		defer sub.destroyAll()
		measure(sub)
	})
}

func (r speedRig) sh(id, script string) string {
	r.Helper()
	return r.output(id, "bash", "-ec", script)
}

// writeNoise is a script that fills /dev/shm/noise, in place if it exists. It repeats 4 MiB of random
// bytes, which are slow to make in an emulated host. The store compresses far smaller pieces, and finds no repeats.
func writeNoise(mib int) string {
	return fmt.Sprintf(`perl -e 'read STDIN, $block, 4 << 20; syswrite(STDOUT, $block) == 4 << 20 or die $! for 1 .. %d' </dev/urandom 1<>/dev/shm/noise`, mib/4)
}

// copyNoiseToDisk is a script that bypasses the guest's page cache, so that it changes the disk and not the memory.
func copyNoiseToDisk(copies int) string {
	return fmt.Sprintf(`for i in {1..%d}; do dd if=/dev/shm/noise of=$HOME/noise$i bs=4M oflag=direct conv=notrunc status=none; done; sync`, copies)
}

const readNoise = `LC_ALL=C dd if=/dev/shm/noise of=/dev/null bs=1M 2>&1`

var ddSeconds = regexp.MustCompile(`copied, (\S+) s,`)

// addRead takes the output of readNoise. The time is dd's own, which leaves out the start of the command.
func (r speedRig) addRead(reads *bench.Series, output string) {
	match := ddSeconds.FindStringSubmatch(output)
	if match == nil {
		r.Fatalf("dd printed %q", output)
	}
	seconds, err := strconv.ParseFloat(match[1], 64)
	r.check(err)
	reads.AddTiming(bench.Timing{Took: time.Duration(seconds * float64(time.Second))})
}

func (r speedRig) timePause(pauses *bench.Series, id string) {
	r.Helper()
	r.time(pauses, func(ctx context.Context) error {
		_, err := r.api.Pause(ctx, id)
		return err
	})
}

func (r speedRig) pause(id string) { r.timePause(new(bench.Series), id) }

// timeResume adds the way from a resume to the first output. It returns the MiB that an S3 store had served meanwhile.
func (r speedRig) timeResume(outputs *bench.Series, id string) (fetched float64) {
	r.Helper()
	r.rest()
	output, before, began := firstOutput{rig: r}, r.served(), time.Now()
	timing, err := bench.Time(r.ctx(), func(ctx context.Context) error {
		_, err := r.api.Resume(ctx, id, model.ResumeRequest{TimeoutSeconds: new(3600)})
		return err
	})
	r.check(err)
	_, err = r.api.Run(r.ctx(), id, model.CommandRequest{Command: echo}, &output, io.Discard)
	timing.Took = r.printed(output.FirstWrite, err).Sub(began)
	outputs.AddTiming(timing)
	return output.served - before
}

// firstOutput notes what the store had served when the first output came.
type firstOutput struct {
	bench.FirstWrite
	rig    speedRig
	served float64
}

func (o *firstOutput) Write(data []byte) (int, error) {
	if o.At.IsZero() {
		o.served = o.rig.served()
	}
	return o.FirstWrite.Write(data)
}

func (r speedRig) served() float64 {
	if r.stack.Store == nil {
		return 0
	}
	return toMiB(r.stack.Store.Served())
}

// snapshot returns the MiB that it stored, and its phases.
func (r speedRig) snapshot(id string) (stored float64, timing bench.Timing) {
	r.Helper()
	timing, err := bench.Time(r.ctx(), func(ctx context.Context) error {
		taken, err := r.api.Snapshot(ctx, id, model.SnapshotRequest{})
		stored = toMiB(taken.StoredBytes)
		return err
	})
	r.check(err)
	return stored, timing
}

// privateMiB is the memory that the processes in a sandbox's cgroup share with no other: the VMM's, and its helpers'.
func (r speedRig) privateMiB(id string) (total float64) {
	pids := r.stack.Nodes[0].VMs()[id]
	if len(pids) == 0 {
		r.Fatalf("sandbox %s has no processes", id)
	}
	for _, pid := range pids {
		// Private_Dirty also has the pages of a file in memory that this process alone maps.
		rollup := r.readProc(pid, "smaps_rollup")
		total += max(r.procMiB(rollup, "Anonymous"), r.procMiB(rollup, "Private_Dirty"))
	}
	return total
}

// deviceWritesMiB is what a sandbox's VMM has written to files that have a device behind them.
func (r speedRig) deviceWritesMiB(id string) float64 {
	return r.procMiB(r.readProc(r.vmmPID(id), "io"), "write_bytes") / 1024 // in bytes, not KiB
}

// newTenant is the rig as a tenant that has stored nothing sees it.
func (r speedRig) newTenant() speedRig {
	r.stack = r.stack.NewTenant(r)
	r.api = r.clientOf(r.stack.Addr, r.stack.Key)
	r.Cleanup(r.destroyAll)
	return r
}

func onFirecracker() bool { return stack.VMM() == "firecracker" }
