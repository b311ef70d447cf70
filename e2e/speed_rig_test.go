package e2e

import (
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/e2e/stack"
	"github.com/yurt-sandbox/yurt/internal/bench"
)

var echo = []string{"/bin/echo", "hello"}

// speedRig is a private stack for the benchmarks of speed. Each takes turns between yurt
// and the floor that it is held against, for a fixed number of rounds: a tenth with -short.
type speedRig struct {
	poolRig
	b    *testing.B
	warm int
}

func newSpeedRig(b *testing.B, warm int) speedRig {
	b.ReportMetric(0, "ns/op")
	return speedRig{newPoolRig(b, stack.Options{Warm: warm}), b, warm}
}

func rounds(full int) int {
	if testing.Short() {
		return max(full/10, 3)
	}
	return full
}

// rest returns once the pool is full and the machine has had a moment's quiet, as before each sample.
func (r speedRig) rest() {
	r.awaitWarm(r.warm, stack.Template())
	time.Sleep(200 * time.Millisecond)
}

func (r speedRig) time(series *bench.Series, call func(context.Context) error) {
	r.Helper()
	timing, err := bench.Time(r.ctx(), call)
	r.check(err)
	series.AddTiming(timing)
}

// timeCreate adds a create to one series, and the way to its first output to another.
func (r speedRig) timeCreate(creates, outputs *bench.Series) (created model.Sandbox) {
	r.Helper()
	r.rest()
	began := time.Now()
	r.time(creates, func(ctx context.Context) (err error) {
		created, err = r.api.Create(ctx, model.CreateRequest{}, "")
		return err
	})
	outputs.AddTiming(bench.Timing{Took: r.echo(created.ID).Sub(began)})
	if created.Start.Warm != (r.warm > 0) {
		r.Fatalf("with %d slots, the start was %+v", r.warm, created.Start)
	}
	r.check(r.api.Destroy(r.ctx(), created.ID))
	return created
}

// echo returns when the first output came.
func (r speedRig) echo(id string) time.Time {
	var output bench.FirstWrite
	_, err := r.api.Run(r.Context(), id, model.CommandRequest{Command: echo}, &output, io.Discard)
	return r.printed(output, err)
}

func (r speedRig) printed(output bench.FirstWrite, err error) time.Time {
	if r.check(err); output.At.IsZero() {
		r.Fatal("/bin/echo printed nothing")
	}
	return output.At
}

// firstSandbox has the node boot the template, and returns what its sandboxes are like.
func (r speedRig) firstSandbox() model.Sandbox {
	return r.timeCreate(new(bench.Series), new(bench.Series))
}

// show prints the series with their phases. It bypasses the benchmark's log, which is cut to ten lines.
func (r speedRig) show(series ...*bench.Series) {
	var results []bench.Result
	for _, s := range series {
		results = append(results, s.Result())
	}
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, row := range bench.Table(results) {
		fmt.Fprintln(w, strings.Join(row, "\t"))
	}
	r.check(w.Flush())
}

// watchNodePhases returns what prints the mean of each phase on the node from now on. That
// includes the steps that make a slot, which belong to no request.
func (r speedRig) watchNodePhases() (show func()) {
	url := r.stack.Nodes[0].MetricsURL(r)
	before := stack.Scrape(r, url)
	return func() {
		after := stack.Scrape(r, url)
		grown := func(series string) float64 { return after[series] - before[series] }
		for _, series := range slices.Sorted(maps.Keys(after)) {
			if phase, is := strings.CutPrefix(series, "yurt_phase_seconds_count"); is && grown(series) > 0 {
				fmt.Printf("mean of %-40s %7.2f ms\n", phase, 1000*grown("yurt_phase_seconds_sum"+phase)/grown(series))
			}
		}
	}
}

func p50(s *bench.Series) float64 { return s.Result().P50 }

// procMiB reads a line such as "MemAvailable: 123 kB".
func (r speedRig) procMiB(text, name string) float64 {
	_, rest, found := strings.Cut(text, "\n"+name+":")
	if !found {
		r.Fatalf("there is no %s in %q", name, text)
	}
	kiB, err := strconv.ParseFloat(strings.Fields(rest)[0], 64)
	r.check(err)
	return kiB / 1024
}

func (r speedRig) readProc(elem ...any) string {
	path := "/proc"
	for _, e := range elem {
		path += fmt.Sprint("/", e)
	}
	text, err := os.ReadFile(path)
	r.check(err)
	return string(text)
}

// needMemory ends a benchmark that is about to start more guests on a machine that is short of memory.
func (r speedRig) needMemory() {
	if free := r.procMiB(r.readProc("meminfo"), "MemAvailable"); free < 4096 {
		r.Skipf("only %.0f MiB are free, and more guests could take the machine down", free)
	}
}
