package user

import (
	"context"
	"errors"
	"io"
	"os"
	"syscall"
	"time"

	"golang.org/x/term"

	"github.com/yurt-sandbox/yurt/api/client"
	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/cli/cmdline"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

const (
	statusTimedOut = 124
	inputChunk     = 256 << 10
	// repeatGap tells a person who insists from a tool that signals both a process and its group.
	repeatGap = 250 * time.Millisecond
	// slowExit is how long a command outlasts Ctrl-C before a person is told how to end it.
	slowExit = 2 * time.Second
)

// session joins this process's streams, terminal and signals to one command in a sandbox.
type session struct {
	app     *cmdline.App
	client  *client.Client
	id      string
	signals <-chan os.Signal

	// owned says that this process started the command, and so passes signals on and kills what it abandons.
	// Otherwise a signal only detaches.
	owned    bool
	input    bool
	terminal bool

	pid int
}

type outcome struct {
	exit model.Exit
	err  error
}

// run follows the process that open returns, and gives its status as an error.
func (s *session) run(ctx context.Context, open func(context.Context) (*client.Process, error)) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer s.client.KeepAlive(ctx, s.id)()
	exit, err := s.follow(ctx, open)
	switch {
	case client.Code(err) == model.CodeCommandOverdue:
		s.app.Warnf("%s", err)
		return cmdline.ExitStatus(statusTimedOut)
	case err != nil:
		return err
	case exit.TimedOut:
		s.app.Warnf("the command reached its time limit and was killed")
		return cmdline.ExitStatus(statusTimedOut)
	case exit.Code != 0:
		return cmdline.ExitStatus(exit.Code)
	}
	return nil
}

func (s *session) follow(ctx context.Context, open func(context.Context) (*client.Process, error)) (model.Exit, error) {
	if fd, ok := terminal(s.app.In); ok && s.terminal && s.input {
		before, err := term.MakeRaw(fd)
		if err != nil {
			return model.Exit{}, err
		}
		defer func() { _ = term.Restore(fd, before) }() // it fails only if the terminal has gone
	}
	started, ended := make(chan int), make(chan outcome, 2)
	go func() {
		process, err := open(ctx)
		if err != nil {
			ended <- outcome{err: err}
			return
		}
		select {
		case started <- process.PID:
		case <-ctx.Done():
		}
		exit, err := process.Wait(s.app.Out, s.app.Err)
		ended <- outcome{exit, err}
	}()

	var (
		waiting     []os.Signal // caught, and not yet passed on
		firstAsked  time.Time   // when a signal first asked the command to end
		stillThere  <-chan time.Time
		inputFailed = make(chan error, 1)
	)
	for {
		select {
		case s.pid = <-started:
			if s.input {
				go func() { inputFailed <- s.sendInput(ctx) }()
			}
			if s.terminal {
				go s.followSize(ctx)
			}
		case err := <-inputFailed:
			if err != nil {
				return model.Exit{}, s.abandon(ctx, err)
			}
		case result := <-ended:
			if brokenPipe(result.err) {
				return model.Exit{}, s.abandon(ctx, statusOf(syscall.SIGPIPE))
			}
			if _, local := errors.AsType[*os.PathError](result.err); local {
				return model.Exit{}, s.abandon(ctx, result.err)
			}
			return result.exit, result.err
		case <-stillThere:
			s.app.Warnf("the command is still running; press Ctrl-C again to kill it")
		case signal := <-s.signals:
			if asksToEnd(signal) {
				switch {
				case !s.owned, s.terminal && s.pid != 0, !firstAsked.IsZero() && time.Since(firstAsked) > repeatGap:
					// On a terminal Ctrl-C is a key, so a signal comes from outside, and shells ignore those.
					return model.Exit{}, s.abandon(ctx, statusOf(signal))
				case !firstAsked.IsZero():
					continue
				}
				firstAsked = time.Now()
				if _, watched := terminal(s.app.Err); watched && signal == os.Interrupt {
					stillThere = time.After(slowExit)
				}
			}
			waiting = append(waiting, signal)
		}
		if s.pid != 0 {
			for _, signal := range waiting {
				// If this fails the command has ended or the link is down, and its stream says which.
				go func() { _ = s.client.Commands(s.id).Signal(ctx, s.pid, passedSignals[signal]) }()
			}
			waiting = nil
		}
	}
}

// abandon kills a command that nobody will follow any more, and returns why.
func (s *session) abandon(ctx context.Context, why error) error {
	if !s.owned || s.pid == 0 {
		return why
	}
	ctx, cancel := context.WithTimeout(ctx, cleanupTimeout)
	defer cancel()
	err := s.client.Commands(s.id).Signal(ctx, s.pid, "KILL")
	if code := client.Code(err); err != nil && code != model.CodeNotFound && code != model.CodeSandboxNotFound {
		s.app.Warnf("could not kill process %d of sandbox %s: %s", s.pid, s.id, err)
	}
	return why
}

// sendInput copies standard input. It fails only if the command would otherwise wait for input that was lost.
func (s *session) sendInput(ctx context.Context) error {
	buffer := make([]byte, inputChunk)
	for {
		n, readErr := s.app.In.Read(buffer)
		if n > 0 {
			if err := s.client.Commands(s.id).SendInput(ctx, s.pid, buffer[:n]); err != nil {
				return unlessUnwanted(err)
			}
		}
		// nohup leaves an input that cannot be read, which is as good as an empty one.
		if errors.Is(readErr, io.EOF) || errors.Is(readErr, syscall.EBADF) {
			if !s.owned {
				return nil
			}
			return unlessUnwanted(s.client.Commands(s.id).CloseInput(ctx, s.pid))
		}
		if readErr != nil {
			return readErr
		}
	}
}

// unlessUnwanted drops the errors which say that the command has ended or closed its input.
func unlessUnwanted(err error) error {
	switch client.Code(err) {
	case model.CodeNotFound, model.CodeConflict, model.CodeSandboxNotFound, model.CodeSandboxPaused:
		return nil
	}
	return err
}

// followSize keeps the command's terminal as large as this one.
func (s *session) followSize(ctx context.Context) {
	changes := sizeChanges(ctx)
	var sent model.Terminal
	for {
		if size := terminalSize(s.app); size != sent && s.client.Commands(s.id).Resize(ctx, s.pid, size) == nil {
			sent = size
		}
		if wait.Until(ctx, changes) != nil {
			return
		}
	}
}
