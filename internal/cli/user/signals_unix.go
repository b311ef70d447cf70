//go:build unix

package user

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"
)

// passedSignals go by name, since their numbers here need not be the guest's.
var passedSignals = map[os.Signal]string{
	syscall.SIGHUP:  "HUP",
	syscall.SIGINT:  "INT",
	syscall.SIGQUIT: "QUIT",
	syscall.SIGTERM: "TERM",
	syscall.SIGUSR1: "USR1",
	syscall.SIGUSR2: "USR2",
}

func brokenPipe(err error) bool {
	_, local := errors.AsType[*os.PathError](err)
	return local && errors.Is(err, syscall.EPIPE)
}

// sizeChanges ticks when the terminal's size may have changed.
func sizeChanges(ctx context.Context) <-chan os.Signal {
	changes := make(chan os.Signal, 1)
	signal.Notify(changes, syscall.SIGWINCH)
	context.AfterFunc(ctx, func() { signal.Stop(changes) })
	return changes
}
