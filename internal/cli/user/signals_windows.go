package user

import (
	"context"
	"errors"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/windows"
)

var passedSignals = map[os.Signal]string{syscall.SIGINT: "INT", syscall.SIGTERM: "TERM"}

func brokenPipe(err error) bool {
	return errors.Is(err, windows.ERROR_BROKEN_PIPE) || errors.Is(err, windows.ERROR_NO_DATA)
}

// sizeChanges ticks when the terminal's size may have changed. Windows has no signal for that.
func sizeChanges(context.Context) <-chan time.Time { return time.Tick(250 * time.Millisecond) }
