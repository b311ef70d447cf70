package user

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/term"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/cli/cmdline"
)

// terminal returns the descriptor of a stream that is a terminal.
func terminal(stream any) (fd int, ok bool) {
	file, ok := stream.(*os.File)
	if !ok {
		return 0, false
	}
	fd = int(file.Fd())
	return fd, term.IsTerminal(fd)
}

func terminalSize(a *cmdline.App) model.Terminal {
	for _, stream := range []any{a.Out, a.In, a.Err} {
		if fd, ok := terminal(stream); ok {
			if cols, rows, err := term.GetSize(fd); err == nil && cols > 0 && rows > 0 {
				return model.Terminal{Cols: cols, Rows: rows}
			}
		}
	}
	return model.Terminal{Cols: 80, Rows: 24}
}

// promptHidden reads in raw mode, where Ctrl-C is a key, so that it cannot leave the echo off.
func promptHidden(a *cmdline.App, fd int, prompt string) ([]byte, error) {
	before, err := term.MakeRaw(fd)
	if err != nil {
		return nil, err
	}
	defer func() { _ = term.Restore(fd, before) }()
	line, err := term.NewTerminal(struct {
		io.Reader
		io.Writer
	}{a.In, a.Err}, "").ReadPassword(prompt)
	if errors.Is(err, io.EOF) {
		fmt.Fprint(a.Err, "\r\n")
		return nil, cmdline.ExitStatus(cmdline.StatusFailed)
	}
	if len(line) >= maxTypedLine {
		return nil, errors.New("it is too long to type; pipe it in")
	}
	return []byte(line), err
}

// maxTypedLine is where package term silently stops taking keys.
const maxTypedLine = 4096

// catchSignals delivers the signals that are passed on to a command, until release is called.
// Meanwhile a write to a closed pipe is an error, and does not end this process before it has cleaned up.
func catchSignals() (signals <-chan os.Signal, release func()) {
	caught, pipe := make(chan os.Signal, 8), make(chan os.Signal, 1)
	for s := range passedSignals {
		if s != syscall.SIGHUP || !signal.Ignored(s) { // nohup must keep working
			signal.Notify(caught, s)
		}
	}
	signal.Notify(pipe, syscall.SIGPIPE)
	return caught, func() {
		signal.Stop(caught)
		signal.Stop(pipe)
	}
}

func asksToEnd(s os.Signal) bool {
	return s == syscall.SIGINT || s == syscall.SIGTERM || s == syscall.SIGHUP || s == syscall.SIGQUIT
}

// statusOf is the status with which a shell reports a death by the signal.
func statusOf(s os.Signal) cmdline.ExitStatus {
	number, _ := s.(syscall.Signal)
	return cmdline.ExitStatus(128 + int(number))
}

// untilSignal returns a context that ends at the first signal that asks to end, with the exit status as its cause.
func untilSignal(ctx context.Context, signals <-chan os.Signal) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		for {
			select {
			case signal := <-signals:
				if asksToEnd(signal) {
					cancel(statusOf(signal))
				}
			case <-ctx.Done():
				return
			}
		}
	}()
	return ctx, func() { cancel(nil) }
}
