package envd

import (
	"sync/atomic"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

const (
	// Grace is how long past a command's timeout the host waits for the guest to report the kill.
	Grace = 10 * time.Second
	// maxBacklog is far more output than the buffers between a killed command and the host can hold.
	maxBacklog = 64 << 20
)

// ErrOverdue ends the wait for a command whose guest did not enforce Command.Timeout.
var ErrOverdue = fault.New(fault.Unavailable, "the command's time limit has passed, and the sandbox has not reported its end, "+
	"so it may still be running; if the sandbox hangs, rewind or kill it")

// watchdog enforces a command's timeout on the host, since a guest that hangs or lies does not.
// Only time spent waiting for the guest uses up the grace, so a slow reader still gets all the output.
// A nil *watchdog waits for ever.
type watchdog struct {
	timeout time.Duration
	timer   *time.Timer
	fired   atomic.Bool

	due     time.Time // zero until the command has started
	grace   time.Duration
	backlog int
}

func newWatchdog(timeout time.Duration, cancel func()) *watchdog {
	if timeout <= 0 {
		return nil
	}
	w := &watchdog{timeout: timeout, grace: Grace}
	w.timer = time.AfterFunc(time.Hour, func() {
		w.fired.Store(true)
		cancel()
	})
	w.timer.Stop()
	return w
}

// connected limits the wait for the command to start. The time before, in which a sandbox may be resuming, does not count.
func (w *watchdog) connected() {
	if w != nil {
		w.timer.Reset(w.timeout + Grace)
	}
}

// await runs receive, which waits for the guest and returns how many bytes came. The first call is the wait for the start.
func (w *watchdog) await(receive func() int) {
	if w == nil {
		receive()
		return
	}
	defer w.timer.Stop()
	if w.due.IsZero() {
		receive()
		w.due = time.Now().Add(w.timeout)
		return
	}
	began, early := time.Now(), max(time.Until(w.due), 0)
	w.timer.Reset(early + w.grace)
	size := receive()
	if late := time.Since(began) - early; late > 0 || early == 0 {
		w.grace -= late
		w.backlog += size
	}
}

// overdue reports whether the guest has had its time.
func (w *watchdog) overdue() bool {
	return w != nil && (w.fired.Load() || w.grace <= 0 || w.backlog > maxBacklog)
}
