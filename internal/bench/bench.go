// Package bench measures an installation of yurt from outside, as its users see it.
package bench

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/api/client"
	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

// Label is the metadata key that marks a run's sandboxes. Its value is the run's id.
const Label = "yurt-bench"

const trialName = "trial"

// Options says what to measure. Every count must be positive.
type Options struct {
	// Sandbox is the request for each sandbox.
	Sandbox model.CreateRequest
	// Command must print something, and succeed.
	Command []string
	// Only names some of Measures. Empty means all.
	Only []string
	// Rounds is the number of samples of a quick measure. A slow one gets a quarter as many.
	Rounds int
	// Batch is the number of sandboxes in a burst or a fork, and of those that idle.
	Batch   int
	FileMiB int
	// Gap is the pause before each start, in which the pool fills again.
	Gap time.Duration
	// Progress is told of each round before it begins.
	Progress func(measure string, round, rounds int)
}

// Report is what a run found.
type Report struct {
	Version  int       `json:"version"`
	Began    time.Time `json:"began"`
	Command  []string  `json:"command"`
	Template string    `json:"template"`
	VMM      string    `json:"vmm"`
	VCPUs    int       `json:"vcpus"`
	MemoryMB int       `json:"memory_mb"`
	Results  []Result  `json:"results"`
}

type measure struct {
	name string
	take func(*run, context.Context) error
}

var measures = []measure{
	{"create", (*run).creates},
	{"command", (*run).commands},
	{"file", (*run).files},
	{"snapshot", (*run).snapshots},
	{"pause", (*run).pauses},
	{"fork", (*run).forks},
	{"burst", (*run).bursts},
	{"memory", (*run).idleMemory},
}

// Measures returns the names that Options.Only takes.
func Measures() (names []string) {
	for _, m := range measures {
		names = append(names, m.name)
	}
	return names
}

// run is one call of Run.
type run struct {
	Options
	api     *client.Client
	id      string
	measure string
	series  []*Series // of the measure under way
	// snapshotted are the sandboxes whose snapshots are yet to be deleted.
	snapshotted []string
}

// Run takes the measures one by one, and removes all that it made, even if ctx ends. A measure that fails does not
// stop the others, and its result says why. So there may be results beside an error.
func Run(ctx context.Context, api *client.Client, o Options) (Report, error) {
	report := Report{Version: 1, Began: time.Now().UTC(), Command: o.Command}
	for _, name := range o.Only {
		if !slices.Contains(Measures(), name) {
			return report, fmt.Errorf("there is no measure %q; choose among %s", name, strings.Join(Measures(), ", "))
		}
	}
	r := &run{Options: o, api: api, id: strings.ToLower(rand.Text()[:10]), measure: trialName}
	r.Sandbox.Metadata = map[string]string{}
	maps.Copy(r.Sandbox.Metadata, o.Sandbox.Metadata)
	r.Sandbox.Metadata[Label] = r.id

	if err := errors.Join(r.trial(ctx, &report), r.cleanUp(ctx)); err != nil {
		return report, err
	}
	var failed []string
	for _, m := range measures {
		if len(o.Only) > 0 && !slices.Contains(o.Only, m.name) {
			continue
		}
		r.measure, r.series = m.name, nil
		err := m.take(r, ctx)
		for _, s := range r.series {
			report.Results = append(report.Results, s.Result())
		}
		if err != nil && ctx.Err() == nil {
			failed = append(failed, m.name)
			report.Results = append(report.Results, Result{Name: m.name, Error: err.Error()})
		}
		if err := errors.Join(r.cleanUp(ctx), context.Cause(ctx)); err != nil {
			return report, err
		}
	}
	if len(failed) > 0 {
		return report, fmt.Errorf("could not measure %s", strings.Join(failed, ", "))
	}
	return report, nil
}

// trial finds a wrong template or command at once, and keeps the first boot of a size out of the figures.
func (r *run) trial(ctx context.Context, report *Report) error {
	return r.repeat(ctx, 1, 0, func() error {
		sandbox, err := r.create(ctx)
		if err != nil {
			return err
		}
		report.Template, report.VMM, report.VCPUs, report.MemoryMB = sandbox.Template, sandbox.VMM, sandbox.VCPUs, sandbox.MemoryMB
		_, err = r.command(ctx, sandbox.ID)
		return err
	})
}

// into returns the series of a name, which it begins if need be.
func (r *run) into(name, unit string) *Series {
	i := slices.IndexFunc(r.series, func(s *Series) bool { return s.Name == name })
	if i < 0 {
		i, r.series = len(r.series), append(r.series, &Series{Name: name, Unit: unit})
	}
	return r.series[i]
}

func (r *run) repeat(ctx context.Context, rounds int, gap time.Duration, round func() error) error {
	for i := range rounds {
		if r.Progress != nil {
			r.Progress(r.measure, i+1, rounds)
		}
		if wait.For(ctx, gap) != nil {
			return context.Cause(ctx)
		}
		if err := round(); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) slowRounds() int { return (r.Rounds + 3) / 4 }
