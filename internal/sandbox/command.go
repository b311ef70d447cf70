package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"syscall"
	"time"

	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
)

const (
	// killGrace is how long a killed command has to hand over its last output.
	killGrace = 3 * time.Second
	// readPause is the wait before asking again a guest that gave an error or nothing.
	readPause = 250 * time.Millisecond
)

// followCommand passes on the command's output, and ends the sandbox with its exit status.
func (s *Sandbox) followCommand() {
	stdout, err := openLog(s.life, s.spec.Stdout)
	if err != nil {
		s.fail(err)
		return
	}
	stderr, err := openLog(s.life, s.spec.Stderr)
	if err != nil {
		s.fail(err)
		return
	}
	for !s.Ended() {
		progressed, err := s.readCommand(stdout, stderr)
		if errors.Is(err, guest.ErrNoTask) {
			s.fail(errors.New("the driver restarted before it had started the command"))
		} else if err != nil && !s.Ended() {
			s.log.Debug("cannot read the command's output", "error", err)
		}
		if !progressed {
			s.sleep(readPause)
		}
	}
}

// readCommand stores its place only after writing, so a crash can repeat output but never lose it.
func (s *Sandbox) readCommand(stdout, stderr io.Writer) (progressed bool, err error) {
	before := s.current()
	output, err := s.guest.ReadTask(s.life, before.StdoutRead, before.StderrRead)
	if err != nil {
		return false, err
	}
	outWritten, outErr := stdout.Write(output.Stdout)
	errWritten, errErr := stderr.Write(output.Stderr)
	if output.Exit != nil {
		s.End(Outcome{Why: lifecycle.Exited, Exit: *output.Exit})
		return true, nil
	}
	err = s.update(func(r *record) {
		r.StdoutRead += int64(outWritten)
		r.StderrRead += int64(errWritten)
	})
	err = errors.Join(err, outErr, errErr)
	return err == nil && outWritten+errWritten > 0, err
}

// Signal sends the command a signal. What has changed in local/ is copied first,
// because a signal is how Nomad announces a newly rendered template.
func (s *Sandbox) Signal(ctx context.Context, signal syscall.Signal) error {
	if err := s.mustBeRunning(); err != nil {
		return err
	}
	if !s.current().HasCommand {
		return fmt.Errorf("sandbox %s has no command to signal", s.id)
	}
	s.RefreshLocal(ctx)
	ctx, cancel := s.bounded(ctx)
	defer cancel()
	return s.guest.SignalTask(ctx, int(signal))
}

// Stop asks the command to exit, kills it after the timeout, and then ends the sandbox whatever the guest does.
// A pool's sandbox has no command, and is paused first.
func (s *Sandbox) Stop(signal syscall.Signal, timeout time.Duration) {
	if s.spec.Pool != "" {
		s.stopOrHandOver(s.killed(lifecycle.Stopped, "its task was stopped"))
		return
	}
	if s.current().HasCommand {
		s.signalAndWait(signal, timeout)
		s.signalAndWait(syscall.SIGKILL, killGrace)
	}
	s.End(s.killed(lifecycle.Stopped, "its task was stopped"))
}

func (s *Sandbox) signalAndWait(signal syscall.Signal, timeout time.Duration) {
	ctx, cancel := context.WithTimeout(s.life, timeout)
	defer cancel()
	if ctx.Err() == nil {
		_ = s.guest.SignalTask(ctx, int(signal)) // a guest that does not take it is dealt with next
	}
	<-ctx.Done()
}

// killed is the outcome of an end that someone asked for. It is a success unless it cuts a command short.
func (s *Sandbox) killed(why lifecycle.Reason, reason string) Outcome {
	if !s.current().HasCommand {
		return Outcome{Why: why, Reason: reason}
	}
	return Outcome{Why: why, Reason: reason, Exit: guest.Exit{Code: 128 + int(syscall.SIGKILL), Signal: int(syscall.SIGKILL)}}
}
