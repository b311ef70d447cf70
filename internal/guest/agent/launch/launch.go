// Package launch runs, in a guest, the commands that no client follows: those that get a template ready for its snapshot.
package launch

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/guest/agent/proc"
)

const (
	readyPause = 250 * time.Millisecond
	graceTime  = 2 * time.Second
)

// Template runs a template's commands, and gives Start env. It returns when Ready has succeeded, when Start has failed, or when ctx ends.
func Template(ctx context.Context, runner *proc.Runner, request guest.LaunchRequest, env map[string]string) (report guest.LaunchReport) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	start := new(background)
	if len(request.Start) > 0 {
		start = inBackground(runner, proc.Spec{Command: request.Start[0], Args: request.Start[1:], Env: env})
		go func() {
			if <-start.done; start.outcome().Failed() {
				cancel()
			}
		}()
	}
	for len(request.Ready) > 0 && ctx.Err() == nil {
		// A try that was cut short says less than the one before.
		if try := Once(ctx, runner, request.Ready...); try.Exit != nil || report.Ready.Exit == nil {
			report.Ready = try
		}
		if report.Ready.Succeeded() {
			break
		}
		select {
		case <-ctx.Done():
		case <-time.After(readyPause):
		}
	}
	if len(request.Start) > 0 && len(request.Ready) == 0 {
		// With nothing to wait for, a command still gets the time to fail at once.
		grace, cancel := context.WithTimeout(ctx, graceTime)
		defer cancel()
		start.wait(grace)
	}
	report.Start = start.outcome()
	return report
}

// Once runs a command until it or ctx ends, and leaves nothing of it running.
func Once(ctx context.Context, runner *proc.Runner, argv ...string) guest.Outcome {
	return Run(ctx, runner, proc.Spec{Command: argv[0], Args: argv[1:]})
}

// Run is Once for any command.
func Run(ctx context.Context, runner *proc.Runner, spec proc.Spec) guest.Outcome {
	command := inBackground(runner, spec)
	command.wait(ctx)
	outcome := command.outcome()
	if command.process != nil && command.process.Alive() {
		_ = command.process.Kill()
	}
	return outcome
}

// Failure is how a shell reports a command that could not start.
func Failure(err error) guest.Exit {
	if errors.Is(err, proc.ErrNotFound) {
		return guest.Exit{Code: 127}
	}
	return guest.Exit{Code: 126}
}

// background is a command that nobody follows. Only the end of its output is kept, so it may write for ever.
type background struct {
	process *proc.Process // nil if it could not start
	done    chan struct{}

	mu   sync.Mutex
	tail []byte
	exit *guest.Exit
}

func inBackground(runner *proc.Runner, spec proc.Spec) *background {
	b := &background{done: make(chan struct{})}
	var err error
	if b.process, err = runner.Start(spec); err != nil {
		_, _ = fmt.Fprintln(b, err)
		b.end(Failure(err))
		return b
	}
	var pumps sync.WaitGroup
	pumps.Go(func() { _, _ = io.Copy(b, b.process.Stdout) })
	pumps.Go(func() { _, _ = io.Copy(b, b.process.Stderr) })
	drained := make(chan struct{})
	go func() {
		pumps.Wait()
		b.process.Close()
		close(drained)
	}()
	go func() {
		exit := b.process.Wait()
		select {
		case <-drained:
		case <-time.After(readyPause): // a daemon has the pipes
		}
		b.end(exit)
	}()
	return b
}

func (b *background) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.tail = append(b.tail, data[max(0, len(data)-guest.MaxLaunchOutput):]...)
	b.tail = b.tail[max(0, len(b.tail)-guest.MaxLaunchOutput):]
	return len(data), nil
}

func (b *background) end(exit guest.Exit) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.exit = &exit
	close(b.done)
}

func (b *background) wait(ctx context.Context) {
	select {
	case <-b.done:
	case <-ctx.Done():
	}
}

func (b *background) outcome() guest.Outcome {
	b.mu.Lock()
	defer b.mu.Unlock()
	return guest.Outcome{Exit: b.exit, Output: bytes.Clone(b.tail)}
}
