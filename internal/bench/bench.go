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

type run struct {
	Options
	api     *client.Client
	id      string
	measure string
	series  []*Series // of the measure under way
	// snapshotted is the sandbox whose snapshots are yet to be deleted, if any. A measure has at most one.
	snapshotted string
}

// Run takes the measures one by one, and removes all that it made, even if ctx ends. A measure that fails does not
// stop the others, and its result says why. So there may be results beside an error.
func Run(ctx context.Context, api *client.Client, o Options) (Report, error) {
	report := Report{Version: 1, Began: time.Now().UTC(), Command: o.Command}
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

const cleanUpWithin = 2 * time.Minute

// cleanUp goes by the label, so that it also finds a sandbox whose create's reply was lost.
func (r *run) cleanUp(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpWithin)
	defer cancel()
	label := Label + "=" + r.id
	sandboxes, err := r.api.List(ctx, model.ListSandboxesParams{Metadata: []string{label}})
	if code := client.Code(err); r.measure == trialName && (code == model.CodeUnauthenticated || errors.Is(err, client.ErrUnreachable)) {
		return nil // nothing was made, and the trial has said why
	}
	for _, sandbox := range sandboxes {
		err = errors.Join(err, unlessGone(r.api.Destroy(ctx, sandbox.ID)))
	}
	if r.snapshotted != "" {
		err = errors.Join(err, r.deleteSnapshots(ctx, r.snapshotted))
		r.snapshotted = ""
	}
	if err != nil {
		return fmt.Errorf("could not clean up; `yurt list --metadata %s` shows what is left: %w", label, err)
	}
	return nil
}

func (r *run) deleteSnapshots(ctx context.Context, sandbox string) error {
	snapshots, err := r.api.Snapshots(ctx, model.ListSnapshotsParams{Sandbox: sandbox})
	for _, snapshot := range snapshots {
		err = errors.Join(err, unlessGone(r.api.DeleteSnapshot(ctx, snapshot.ID)))
	}
	return err
}

func unlessGone(err error) error {
	if code := client.Code(err); code == model.CodeSandboxNotFound || code == model.CodeSnapshotNotFound {
		return nil
	}
	return err
}
