package cgroup

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// CPU is the processor time that the group has used.
func (g Group) CPU() (time.Duration, error) {
	if g.unified {
		micros, err := g.counter(g.cpuacct, "cpu.stat", "usage_usec ")
		return time.Duration(micros) * time.Microsecond, err
	}
	nanos, err := g.counter(g.cpuacct, "cpuacct.usage", "")
	return time.Duration(nanos), err
}

// RSS is the group's anonymous memory in bytes, which leaves out the page cache.
func (g Group) RSS() (uint64, error) {
	if g.unified {
		return g.counter(g.memory, "memory.stat", "anon ")
	}
	return g.counter(g.memory, "memory.stat", "rss ")
}

// OOMKilled tells whether the kernel has killed a member for lack of memory.
func (g Group) OOMKilled() bool {
	file := "memory.oom_control"
	if g.unified {
		file = "memory.events"
	}
	kills, err := g.counter(g.memory, file, "oom_kill ")
	return err == nil && kills > 0
}

// counter reads the number on the first line of file that starts with prefix.
func (g Group) counter(mount, file, prefix string) (uint64, error) {
	path := filepath.Join(g.dir(mount), file)
	text, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	for line := range strings.Lines(string(text)) {
		if value, ok := strings.CutPrefix(line, prefix); ok {
			return strconv.ParseUint(strings.TrimSpace(value), 10, 64)
		}
	}
	return 0, fmt.Errorf("%s has no line that starts with %q", path, prefix)
}
