package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/node/localdir"
	"github.com/yurt-sandbox/yurt/internal/node/logfifo"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

const (
	// killGrace is how long a killed command has to hand over its last output.
	killGrace = 3 * time.Second
	// readPause is the wait before asking again a guest that gave an error or nothing.
	readPause = 250 * time.Millisecond

	// guestLocalDir is what NOMAD_TASK_DIR names in the guest.
	guestLocalDir = "/local"
	localInterval = 3 * time.Second
	// clockSlack covers file times, which the kernel takes from a clock that lags by a tick.
	clockSlack = 20 * time.Millisecond
	// copyTimeout bounds one copy of local/, however slowly the guest reads it.
	copyTimeout = 30 * time.Minute
)

// Task is what makes a sandbox behave as any Nomad task does: its command, logs, signals and local/ directory.
type Task struct {
	st *state
	vm *vm
	// copying keeps two copies of local/ from overtaking each other.
	copying sync.Mutex
}

// start makes a plain job's sandbox run. With no command it runs until it is stopped.
func (t *Task) start(ctx context.Context, command *guest.Task) error {
	st := t.st
	ctx, cancel := st.limited(ctx, guestTimeout)
	defer cancel()
	if err := logfifo.KeepOpen(st.dir, st.spec.Stdout, st.spec.Stderr); err != nil {
		return err
	}
	r := st.current()
	st.event("Sandbox %s is running, on %s", st.id, r.VMM)
	if st.spec.Image != "" {
		command = imageCommand(r.Template.Settings, command, st.spec.User)
	}
	// The record comes first: after a crash here, a command that never ran is better than one that runs twice.
	err := st.advance(lifecycle.BeginRun, func(r *Record) { r.StartedAt, r.HasCommand = time.Now(), command != nil })
	if err != nil || command == nil {
		return err
	}
	return t.vm.net.Guest.StartTask(ctx, *command)
}

// imageCommand puts the job's command and arguments in the place of an image's Cmd, after its Entrypoint, as with a container.
func imageCommand(image guest.Settings, job *guest.Task, user string) *guest.Task {
	task, argv := guest.Task{User: user}, image.Cmd
	if job != nil {
		if task = *job; task.Command != "" {
			argv = append([]string{task.Command}, task.Args...)
		} else if len(task.Args) > 0 {
			argv = task.Args
		}
	}
	if argv = slices.Concat(image.Entrypoint, argv); len(argv) == 0 {
		return nil
	}
	task.Command, task.Args = argv[0], argv[1:]
	return &task
}

// follow passes on the command's output, and ends the sandbox with its exit status.
func (t *Task) follow() {
	st := t.st
	stdout, outErr := logfifo.Open(st.life, st.spec.Stdout)
	stderr, errErr := logfifo.Open(st.life, st.spec.Stderr)
	if err := cmp.Or(outErr, errErr); err != nil {
		st.fail(err)
	}
	for !st.ended() {
		progressed, err := t.read(stdout, stderr)
		if errors.Is(err, guest.ErrNoTask) {
			st.fail(errors.New("the driver restarted before it had started the command"))
		} else if err != nil && !st.ended() {
			st.log.Debug("cannot read the command's output", "error", err)
		}
		if !progressed {
			st.sleep(readPause)
		}
	}
}

// read stores its place only after writing, so a crash can repeat output but never lose it.
func (t *Task) read(stdout, stderr io.Writer) (progressed bool, err error) {
	before := t.st.current()
	output, err := t.vm.net.Guest.ReadTask(t.st.life, before.StdoutRead, before.StderrRead)
	if err != nil {
		return false, err
	}
	outWritten, outErr := stdout.Write(output.Stdout)
	errWritten, errErr := stderr.Write(output.Stderr)
	if output.Exit != nil {
		t.st.end(Outcome{Why: lifecycle.Exited, Exit: *output.Exit})
		return true, nil
	}
	err = t.st.update(func(r *Record) {
		r.StdoutRead += int64(outWritten)
		r.StderrRead += int64(errWritten)
	})
	err = errors.Join(err, outErr, errErr)
	return err == nil && outWritten+errWritten > 0, err
}

// Signal sends the command a signal. What has changed in local/ is copied first,
// because a signal is how Nomad announces a newly rendered template.
func (t *Task) Signal(ctx context.Context, signal syscall.Signal) error {
	if err := t.st.mustBeRunning(); err != nil {
		return err
	}
	if !t.st.current().HasCommand {
		return fmt.Errorf("sandbox %s has no command to signal", t.st.id)
	}
	t.RefreshLocal(ctx)
	ctx, cancel := t.st.limited(ctx, guestTimeout)
	defer cancel()
	return t.vm.net.Guest.SignalTask(ctx, int(signal))
}

// stop asks the command to exit, and kills it after the timeout.
func (t *Task) stop(signal syscall.Signal, timeout time.Duration) {
	send := func(signal syscall.Signal, timeout time.Duration) {
		ctx, cancel := context.WithTimeout(t.st.life, timeout)
		defer cancel()
		if ctx.Err() == nil {
			_ = t.vm.net.Guest.SignalTask(ctx, int(signal)) // a guest that does not take it is dealt with next
		}
		<-ctx.Done()
	}
	if t.st.current().HasCommand {
		send(signal, timeout)
		send(syscall.SIGKILL, killGrace)
	}
}

func (t *Task) followLocal() {
	wait.Every(t.st.life, localInterval, func() { t.RefreshLocal(t.st.life) })
}

// RefreshLocal copies to the guest what has changed in local/, such as a template that was rendered again.
func (t *Task) RefreshLocal(ctx context.Context) {
	if err := t.copyLocal(ctx); err != nil && !t.st.ended() {
		t.st.log.Warn("cannot copy local/ to the guest", "error", err)
	}
}

func (t *Task) copyLocal(ctx context.Context) error {
	spec := &t.st.spec
	if spec.LocalDir == "" {
		return nil
	}
	t.copying.Lock()
	defer t.copying.Unlock()
	began, since := time.Now().Add(-clockSlack), t.st.current().LocalCopiedAt
	// A job's first copy makes the directory even when it is empty. A slot is spared that round trip.
	archive, err := localdir.Changes(spec.LocalDir, since, since.IsZero() && spec.Pool == "")
	if archive == nil {
		return err
	}
	defer archive.Close()
	ctx, cancel := t.st.within(ctx)
	defer cancel()
	defer time.AfterFunc(copyTimeout, cancel).Stop()
	if err := t.vm.net.Envd.WriteArchive(ctx, spec.User, guestLocalDir, archive); err != nil {
		return err
	}
	return t.st.update(func(r *Record) { r.LocalCopiedAt = began })
}
