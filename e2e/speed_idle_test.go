package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/e2e/stack"
	"github.com/yurt-sandbox/yurt/internal/bench"
)

// resize runs the stack's pool again, with slots that reserve so little CPU that a hundred fit.
func (r *speedRig) resize(warm, memoryMiB int) {
	r.warm = warm
	r.runPool("template="+stack.Template(), "cpu=20", fmt.Sprint("memory=", memoryMiB), fmt.Sprint("size=", warm))
	r.rest()
}

func (r speedRig) vmmPID(id string) int {
	text, err := os.ReadFile(filepath.Join(r.stack.DataDir, "node", "sandboxes", id, "vm", "process.json"))
	r.check(err)
	var process struct{ PID int }
	r.check(json.Unmarshal(text, &process))
	return process.PID
}

// cpuTime is what some processes have had of the processor, in threads that have ended too.
func (r speedRig) cpuTime(pids ...int) (total time.Duration) {
	for _, pid := range pids {
		clock := int32(^pid<<3 | 2) // as clock_getcpuclockid(3) makes it
		var spent unix.Timespec
		r.check(unix.ClockGettime(clock, &spent))
		total += time.Duration(spent.Nano())
	}
	return total
}

// cpuShare is the percentage of one core that each of some processes takes, on average.
func (r speedRig) cpuShare(pids ...int) float64 {
	const period = 10 * time.Second
	before := r.cpuTime(pids...)
	time.Sleep(period)
	return 100 * (r.cpuTime(pids...) - before).Seconds() / period.Seconds() / float64(len(pids))
}

var guestMemory = regexp.MustCompile(`(?s)[/ ]memory\n.*?\nVmFlags`)

func BenchmarkWarmSlot(b *testing.B) {
	const few, many = 2, 22
	r := newSpeedRig(b, 0)
	r.resize(few, 512)
	driver := r.stack.PID(b, stack.Plugin)
	before := r.procMiB(r.readProc(driver, "status"), "RssAnon")
	for warm := few + 4; warm <= many; warm += 4 {
		r.needMemory()
		r.resize(warm, 512)
	}
	var pids []int
	guests, vmms := &bench.Series{Name: "private guest memory", Unit: bench.MiB}, &bench.Series{Name: "with its VMM", Unit: bench.MiB}
	for _, id := range r.awaitWarm(many, stack.Template()) {
		pid := r.vmmPID(id)
		pids = append(pids, pid)
		guests.Add(r.procMiB(guestMemory.FindString(r.readProc(pid, "smaps")), "Anonymous"))
		vmms.Add(r.procMiB(r.readProc(pid, "status"), "RssAnon"))
	}
	b.ReportMetric(r.cpuShare(pids...), "%cpu/slot")
	b.ReportMetric(p50(guests), "guest-MiB/slot")
	b.ReportMetric((r.procMiB(r.readProc(driver, "status"), "RssAnon")-before)/(many-few), "driver-MiB/slot")
	r.show(guests, vmms)
}

// BenchmarkCrowdedNode cannot take turns. It measures with 10 idle sandboxes, with 100, and with 10 again.
func BenchmarkCrowdedNode(b *testing.B) {
	const few, many = 10, 100
	r := newSpeedRig(b, 0)
	r.resize(1, 192)
	var idle []string
	quiet, crowded := &bench.Series{Name: "warm create beside 10"}, &bench.Series{Name: "warm create beside 100"}
	measure := func(count int, creates *bench.Series, samples int) {
		for len(idle) < count {
			r.needMemory()
			idle = append(idle, r.create(model.CreateRequest{TimeoutSeconds: 3600}).ID)
		}
		for ; len(idle) > count; idle = idle[1:] {
			r.check(r.api.Destroy(r.ctx(), idle[0]))
		}
		time.Sleep(15 * time.Second) // for the guests to fall quiet
		for range rounds(samples) {
			r.timeCreate(creates, new(bench.Series))
		}
	}
	measure(few, quiet, 30)
	measure(many, crowded, 60)
	var pids []int
	for _, id := range idle {
		pids = append(pids, r.vmmPID(id))
	}
	b.ReportMetric(r.cpuShare(pids...), "%cpu/idle-guest")
	measure(few, quiet, 30)
	r.show(quiet, crowded)
	b.ReportMetric(p50(crowded)/p50(quiet), "crowded/quiet")
}
