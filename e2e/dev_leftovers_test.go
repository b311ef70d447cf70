package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// footprint is what a stack has on the machine, apart from files.
type footprint struct{ processes, mounts, cgroups []string }

// A stack with a long or odd data directory works through a mount of this form. Only one test has such a stack.
var dataDirAlias = regexp.MustCompile(`/run/yurt-dev/[0-9a-f]{12}\b`)

// footprintOf finds all that mentions a data directory. Network namespaces are among the mounts.
func footprintOf(t *testing.T, dir string) (f footprint) {
	t.Helper()
	mentions := func(text string) bool { return strings.Contains(text, dir) || dataDirAlias.MatchString(text) }
	read := func(elem ...string) string {
		text, _ := os.ReadFile(filepath.Join(elem...)) // A process may end meanwhile.
		return string(text)
	}
	for line := range strings.Lines(read("/proc/self/mountinfo")) {
		if mentions(line) {
			f.mounts = append(f.mounts, line)
		}
	}
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, process := range processes {
		cwd, _ := os.Readlink(filepath.Join(process, "cwd"))
		if !mentions(cwd + read(process, "cmdline") + read(process, "environ")) {
			continue
		}
		f.processes = append(f.processes, strings.ReplaceAll(read(process, "cmdline"), "\x00", " "))
		for line := range strings.Lines(read(process, "cgroup")) {
			// As in "4:memory:/yurt/NAME", or "0::/yurt/NAME" for version 2.
			if fields := strings.SplitN(strings.TrimSpace(line), ":", 3); strings.HasPrefix(fields[2], "/yurt/") {
				f.cgroups = append(f.cgroups, filepath.Join("/sys/fs/cgroup", fields[1], fields[2]))
			}
		}
	}
	return f
}

func checkNothingLeft(t *testing.T, dir string, cgroups ...string) {
	t.Helper()
	if left := footprintOf(t, dir); len(left.processes)+len(left.mounts) > 0 {
		t.Errorf("left behind: processes %q, mounts %q", left.processes, left.mounts)
	}
	for _, cgroup := range cgroups {
		if _, err := os.Stat(cgroup); err == nil {
			t.Errorf("left behind: %s", cgroup)
		}
	}
}
