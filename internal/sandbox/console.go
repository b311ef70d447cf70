package sandbox

import (
	"slices"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
)

// The guest's root chooses all that is on its console. By lying there, it can only stop or reboot its own VM.

const (
	consoleInterval = 2 * time.Second
	// These bound what is quoted of the console at a time. A kernel's panic takes about 40 lines.
	maxQuotedLines = 50
	maxQuotedKills = 10
	maxQuotedBytes = 300
)

// watchConsole logs the guest's out-of-memory kills, and ends a VM whose kernel has halted.
// Firecracker has no device to power off with, so it would keep such a VM for good.
func (s *Sandbox) watchConsole() {
	var seen string
	s.every(consoleInterval, func() {
		console := s.machine.Console()
		if console == seen {
			return
		}
		seen = console
		s.quote("warn", outOfMemoryKills(console))
		if _, halted := lastWords(console); halted {
			s.killVM()
		}
	})
}

// lastWords reads from the end of a console why its kernel stopped.
func lastWords(console string) (_ crash, halted bool) {
	last := console[strings.LastIndexByte(console, '\n')+1:]
	says := func(words ...string) bool {
		return slices.ContainsFunc(words, func(w string) bool { return strings.Contains(last, w) })
	}
	switch {
	case strings.Contains(console, "Kernel panic"):
		return crash{lifecycle.Crashed, "its guest's kernel crashed"}, false
	case strings.Contains(console, "yurt-guest failed"):
		return crash{lifecycle.Crashed, "its guest's agent failed"}, false
	case says("reboot: Power down", "reboot: Power off", "reboot: System halted"):
		return crash{lifecycle.PoweredOff, "its guest powered off"}, true
	case says("reboot: Restarting system", "reboot: machine restart", "sysrq: Resetting"):
		return crash{lifecycle.Rebooted, "its guest rebooted"}, false
	}
	return crash{lifecycle.Crashed, "its VMM was killed, or crashed"}, false
}

func lastLines(console string) []string {
	lines := strings.FieldsFunc(console, func(r rune) bool { return r == '\n' })
	return lines[max(0, len(lines)-maxQuotedLines):]
}

func outOfMemoryKills(console string) []string {
	kills := slices.DeleteFunc(strings.Split(console, "\n"), func(line string) bool { return !strings.Contains(line, "ut of memory: Killed process") })
	return kills[max(0, len(kills)-maxQuotedKills):]
}

// quote adds to the sandbox's log those lines of the console that it lacks. They are the tenant's, so Nomad does not get them.
func (s *Sandbox) quote(level string, lines []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, line := range lines {
		line = "console: " + strings.ToValidUTF8(line[:min(len(line), maxQuotedBytes)], "")
		if !slices.ContainsFunc(s.record.Events, func(e nodeapi.Event) bool { return e.Message == line }) {
			s.record.note(nodeapi.Event{Level: level, Message: line, FromGuest: true})
		}
	}
}
