package gatewayd

import (
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// deadline is the end of a lease, in nanoseconds on two clocks that all processes share. Either ends it: the wall
// clock can be set back, and the time since boot may stand still while the node, if it is a VM, is suspended.
type deadline struct {
	Boot int64 `json:"boot"`
	Wall int64 `json:"wall"`
}

func sinceBoot() int64 {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // every supported kernel has this clock
	return now.Nano()
}

// deadlineAt errs on the early side. The zero time gives one that has passed.
func deadlineAt(end time.Time) *deadline {
	if end.IsZero() {
		return &deadline{}
	}
	boot := sinceBoot()
	return &deadline{Boot: boot + int64(time.Until(end)), Wall: end.UnixNano()}
}

func (d *deadline) left() time.Duration {
	return time.Duration(min(d.Boot-sinceBoot(), d.Wall-time.Now().UnixNano()))
}

// lease closes a sandbox's way out when its time is up, whether or not a plugin runs.
type lease struct {
	end   atomic.Pointer[deadline] // nil if the sandbox needs none
	timer *time.Timer
}

func (l *lease) lapsed() bool {
	end := l.end.Load()
	return end != nil && end.left() <= 0
}

// set keeps a later end unless told to shorten it. A plugin that has just started holds no lease
// yet, and the one that its predecessor was granted is still good. Calls must not overlap.
func (l *lease) set(end *deadline, shorten bool, onLapse func()) {
	if held := l.end.Load(); held != nil && end != nil && !shorten && end.left() < held.left() {
		end = held
	}
	l.end.Store(end)
	l.stop()
	if end != nil {
		l.timer = time.AfterFunc(end.left(), func() {
			if l.end.Load() == end {
				onLapse()
			}
		})
	}
}

func (l *lease) stop() {
	if l.timer != nil {
		l.timer.Stop()
	}
}
