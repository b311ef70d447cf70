package bench

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/yurt-sandbox/yurt/api/client"
	"github.com/yurt-sandbox/yurt/api/model"
)

const (
	filePath = "yurt-bench.data"
	// idleFor lets a guest finish what its start set off.
	idleFor = 5 * time.Second
)

// FirstWrite is a writer that notes when it was first written to.
type FirstWrite struct{ At time.Time }

func (w *FirstWrite) Write(p []byte) (int, error) {
	if w.At.IsZero() {
		w.At = time.Now()
	}
	return len(p), nil
}

func (r *run) create(ctx context.Context) (model.Sandbox, error) {
	return r.api.Create(ctx, r.Sandbox, "")
}

// command runs the user's command to its end, and returns when its first output came.
func (r *run) command(ctx context.Context, id string) (time.Time, error) {
	var output FirstWrite
	exit, err := r.api.Run(ctx, id, model.CommandRequest{Command: r.Command}, &output, &output)
	switch text := strings.Join(r.Command, " "); {
	case err != nil:
	case exit.Code != 0:
		err = fmt.Errorf("the command ended with status %d; `yurt run -- %s` shows why", exit.Code, text)
	case output.At.IsZero():
		err = fmt.Errorf("%q prints nothing, so it has no first output to time; give a command that prints", text)
	}
	return output.At, err
}

// withSandbox repeats a round on one sandbox, which has run the command once.
func (r *run) withSandbox(ctx context.Context, rounds int, gap time.Duration, round func(id string) error) error {
	sandbox, err := r.create(ctx)
	if err != nil {
		return err
	}
	defer r.api.KeepAlive(ctx, sandbox.ID)()
	if _, err := r.command(ctx, sandbox.ID); err != nil {
		return err
	}
	return r.repeat(ctx, rounds, gap, func() error { return round(sandbox.ID) })
}

// time adds to a series how long a call took, if it succeeds.
func (r *run) time(ctx context.Context, name string, call func(context.Context) error) error {
	timing, err := Time(ctx, call)
	if err == nil {
		r.into(name, Milliseconds).AddTiming(timing)
	}
	return err
}

// creates keeps cold starts apart, since they would hide what a warm one takes.
func (r *run) creates(ctx context.Context) error {
	return r.repeat(ctx, r.Rounds, r.Gap, func() error {
		var sandbox model.Sandbox
		began := time.Now()
		timing, err := Time(ctx, func(ctx context.Context) (err error) { sandbox, err = r.create(ctx); return err })
		if err != nil {
			return err
		}
		output, err := r.command(ctx, sandbox.ID)
		if err != nil {
			return err
		}
		name := "warm create"
		if start := sandbox.Start; !start.Warm {
			name = "cold create"
			r.into(name, Milliseconds).Note = start.ColdReason
		}
		r.into(name, Milliseconds).AddTiming(timing)
		r.into(name+" to first output", Milliseconds).AddTiming(Timing{output.Sub(began), []client.Phase{
			{Name: "create", Took: timing.Took}, {Name: "command", Took: output.Sub(began) - timing.Took},
		}})
		return r.api.Destroy(ctx, sandbox.ID)
	})
}

func (r *run) commands(ctx context.Context) error {
	return r.withSandbox(ctx, r.Rounds, 0, func(id string) error {
		return r.time(ctx, "command round trip", func(ctx context.Context) error { _, err := r.command(ctx, id); return err })
	})
}

func (r *run) files(ctx context.Context) error {
	content := make([]byte, r.FileMiB<<20)
	rand.Read(content)
	rate := func(name string, transfer func() error) error {
		began := time.Now()
		if err := transfer(); err != nil {
			return err
		}
		r.into(fmt.Sprintf("%s %d MiB", name, r.FileMiB), MiBPerSecond).Add(float64(r.FileMiB) / time.Since(began).Seconds())
		return nil
	}
	return r.withSandbox(ctx, r.slowRounds(), 0, func(id string) error {
		files := r.api.Files(id, "")
		if err := rate("upload", func() error { return files.Write(ctx, filePath, bytes.NewReader(content)) }); err != nil {
			return err
		}
		if err := rate("download", func() error { return download(ctx, files, len(content)) }); err != nil {
			return err
		}
		return files.Remove(ctx, filePath)
	})
}

func download(ctx context.Context, files client.Files, size int) error {
	file, err := files.Read(ctx, filePath)
	if err != nil {
		return err
	}
	defer file.Close()
	if got, err := io.CopyN(io.Discard, file, int64(size)); err != nil {
		return fmt.Errorf("got %d bytes of %d: %w", got, size, err)
	}
	return nil
}

// snapshots leaves out a sandbox's first, which stores all of its memory, and gives that a row of its own.
func (r *run) snapshots(ctx context.Context) error {
	name := "first snapshot"
	return r.withSandbox(ctx, r.slowRounds()+1, 0, func(id string) error {
		r.snapshotted = id
		err := r.time(ctx, name, func(ctx context.Context) error {
			_, err := r.api.Snapshot(ctx, id, model.SnapshotRequest{})
			return err
		})
		if name = "snapshot"; err == nil {
			_, err = r.command(ctx, id)
		}
		return err
	})
}

func (r *run) pauses(ctx context.Context) error {
	return r.withSandbox(ctx, r.slowRounds(), r.Gap, func(id string) error {
		r.snapshotted = id
		err := r.time(ctx, "pause", func(ctx context.Context) error { _, err := r.api.Pause(ctx, id); return err })
		if err == nil {
			err = r.time(ctx, "resume", func(ctx context.Context) error { _, err := r.api.Resume(ctx, id, model.ResumeRequest{}); return err })
		}
		if err == nil {
			_, err = r.command(ctx, id)
		}
		return err
	})
}

func (r *run) forks(ctx context.Context) error {
	return r.withSandbox(ctx, r.slowRounds(), r.Gap, func(id string) error {
		r.snapshotted = id
		var forked model.ForkList
		err := r.time(ctx, fmt.Sprintf("fork into %d", r.Batch), func(ctx context.Context) (err error) {
			forked, err = r.api.Fork(ctx, model.ForkRequest{From: id, Count: r.Batch, TimeoutSeconds: r.Sandbox.TimeoutSeconds})
			if last := len(forked.Forks) - 1; err == nil && forked.Forks[last].Error != nil { // failures come last
				return forked.Forks[last].Error
			}
			return err
		})
		for _, fork := range forked.Forks {
			if fork.Sandbox != nil {
				err = errors.Join(err, r.api.Destroy(ctx, fork.Sandbox.ID))
			}
		}
		return err
	})
}

// createBatch starts a batch of sandboxes at once, and runs the command in each. It returns when each first printed.
func (r *run) createBatch(ctx context.Context) ([]model.Sandbox, []time.Time, error) {
	sandboxes, outputs := make([]model.Sandbox, r.Batch), make([]time.Time, r.Batch)
	var starts errgroup.Group
	for i := range sandboxes {
		starts.Go(func() (err error) {
			if sandboxes[i], err = r.create(ctx); err == nil {
				outputs[i], err = r.command(ctx, sandboxes[i].ID)
			}
			return err
		})
	}
	return sandboxes, outputs, starts.Wait()
}

func (r *run) bursts(ctx context.Context) error {
	cold := 0
	return r.repeat(ctx, r.slowRounds(), r.Gap, func() error {
		began := time.Now()
		sandboxes, outputs, err := r.createBatch(ctx)
		if err != nil {
			return err
		}
		each := r.into(fmt.Sprintf("first output in a burst of %d", r.Batch), Milliseconds)
		for i, sandbox := range sandboxes {
			if each.AddTiming(Timing{Took: outputs[i].Sub(began)}); !sandbox.Start.Warm {
				cold++
			}
		}
		each.Note = fmt.Sprintf("%d of %d starts were cold", cold, len(each.samples))
		return r.cleanUp(ctx)
	})
}

func (r *run) idleMemory(ctx context.Context) error {
	sandboxes, _, err := r.createBatch(ctx)
	if err != nil {
		return err
	}
	return r.repeat(ctx, 1, idleFor, func() error {
		for _, sandbox := range sandboxes {
			samples, err := r.api.Inspect().Metrics(ctx, sandbox.ID)
			if err != nil {
				return err
			}
			if len(samples) == 0 || samples[len(samples)-1].HostMemoryBytes == 0 {
				return errors.New("the node does not say what a sandbox costs it; upgrade its plugin, and the API")
			}
			idle := r.into("memory of an idle sandbox", MiB)
			idle.Note = "on its node, with its VMM, and without the pages that it shares"
			idle.Add(float64(samples[len(samples)-1].HostMemoryBytes) / (1 << 20))
		}
		return nil
	})
}
