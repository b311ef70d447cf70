package cgroup

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/needs"
)

func TestGroupLeavesReservedCoresAlone(t *testing.T) {
	needs.Root(t, "to make cgroups")
	if err := Check(); err != nil {
		t.Skip(err)
	}
	// A file stands in for Nomad's cpuset, which other tests' agents use.
	host, _ := detect()
	h := *host
	h.nomadShare = filepath.Join(t.TempDir(), "cpuset.cpus")
	share := func(core int) { check(t, os.WriteFile(h.nomadShare, fmt.Appendln(nil, core), 0o600)) }
	run := func(limits Limits) (Group, int) {
		group := Group{name: "test-" + rand.Text(), hierarchy: &h}
		check(t, group.Create(limits))
		t.Cleanup(func() { check(t, group.Remove()) })
		cmd := start(t, group, "sleep", "600")
		awaitMembers(t, group, 1)
		return group, cmd.Process.Pid
	}
	// On a host with one core, only the cpuset shows that a group has followed.
	await := func(when string, group Group, pid, core int) {
		t.Helper()
		for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
			var allowed unix.CPUSet
			check(t, unix.SchedGetaffinity(pid, &allowed))
			cores, _ := os.ReadFile(filepath.Join(group.dir(h.cpuset), "cpuset.cpus"))
			if allowed.Count() == 1 && allowed.IsSet(core) && string(cores) == fmt.Sprintln(core) {
				return
			}
			if time.Now().After(deadline) {
				t.Fatalf("%s: the cpuset is %q and the mask %b, want core %d", when, cores, allowed[0], core)
			}
		}
	}

	inherited, ofInherited := run(Limits{})
	inherited.stopSharing() // as if another process had made it
	early, ofEarly := run(Limits{})
	share(0)
	late, ofLate := run(Limits{})
	if cores, err := os.ReadFile(filepath.Join(late.dir(h.cpuset), "cpuset.cpus")); string(cores) != "0\n" {
		t.Errorf("a new group has the cores %q (error %v)", cores, err)
	}
	pinned, ofPinned := run(Limits{Cores: "0"})
	check(t, inherited.Share())
	for _, core := range []int{0, min(1, runtime.NumCPU()-1)} {
		share(core)
		await("started before Nomad", early, ofEarly, core)
		await("started after it", late, ofLate, core)
		await("taken over", inherited, ofInherited, core)
		await("with cores of its own", pinned, ofPinned, 0)
	}
}
