package user

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/yurt-sandbox/yurt/internal/cli/cmdline"
)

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
