// Package console reads a guest's serial console. The guest's root chooses all that is on it,
// and by lying there can only stop or reboot its own VM.
package console

import (
	"slices"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/lifecycle"
)

// These bound what is quoted of the console at a time. A kernel's panic takes about 40 lines.
const (
	maxLines = 50
	maxKills = 10
)

// Crash is why a VM died.
type Crash struct {
	Code   lifecycle.Reason `json:"code"`
	Reason string           `json:"reason"`
}

// LastWords reads from the end of a console why its kernel stopped. A kernel that has halted leaves its VMM running.
func LastWords(console string) (_ Crash, halted bool) {
	last := console[strings.LastIndexByte(console, '\n')+1:]
	says := func(words ...string) bool {
		return slices.ContainsFunc(words, func(w string) bool { return strings.Contains(last, w) })
	}
	switch {
	case strings.Contains(console, "Kernel panic"):
		return Crash{lifecycle.Crashed, "its guest's kernel crashed"}, false
	case strings.Contains(console, "yurt-guest failed"):
		return Crash{lifecycle.Crashed, "its guest's agent failed"}, false
	case says("reboot: Power down", "reboot: Power off", "reboot: System halted"):
		return Crash{lifecycle.PoweredOff, "its guest powered off"}, true
	case says("reboot: Restarting system", "reboot: machine restart", "sysrq: Resetting"):
		return Crash{lifecycle.Rebooted, "its guest rebooted"}, false
	}
	return Crash{lifecycle.Crashed, "its VMM was killed, or crashed"}, false
}

// LastLines returns enough of the end to show a panic.
func LastLines(console string) []string {
	lines := strings.FieldsFunc(console, func(r rune) bool { return r == '\n' })
	return lines[max(0, len(lines)-maxLines):]
}

// OutOfMemoryKills returns the latest lines in which the guest's kernel tells of one.
func OutOfMemoryKills(console string) []string {
	kills := slices.DeleteFunc(strings.Split(console, "\n"), func(line string) bool { return !strings.Contains(line, "ut of memory: Killed process") })
	return kills[max(0, len(kills)-maxKills):]
}
