package cgroup

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/needs"
)

// These tests use whichever version the host has. scripts/test-firecracker also
// runs them on its emulated host, which has version 2.

func create(t *testing.T, limits Limits) Group {
	t.Helper()
	needs.Root(t, "to make cgroups")
	if err := Check(); err != nil {
		t.Skip(err)
	}
	group, err := Named("test-" + rand.Text())
	check(t, err)
	check(t, group.Create(limits))
	t.Cleanup(func() { check(t, group.Remove()) })
	return group
}

func start(t *testing.T, group Group, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command(args[0], args[1:]...)
	check(t, group.Start(cmd))
	return cmd
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestGroupHasItsLimits(t *testing.T) {
	group := create(t, Limits{CPUShares: 2500, CPUs: 1.5, MemoryMiB: 256})
	want := map[string]string{
		group.dir(group.cpu) + "/cpu.shares":               "2500",
		group.dir(group.cpu) + "/cpu.cfs_quota_us":         "150000",
		group.dir(group.cpu) + "/cpu.cfs_period_us":        "100000",
		group.dir(group.memory) + "/memory.limit_in_bytes": "268435456",
	}
	if group.unified {
		dir := group.dir(root)
		want = map[string]string{dir + "/cpu.weight": "250", dir + "/cpu.max": "150000 100000", dir + "/memory.max": "268435456"}
	}
	for path, value := range want {
		if got, err := os.ReadFile(path); err != nil || strings.TrimSpace(string(got)) != value {
			t.Errorf("%s holds %q, want %q (error %v)", path, got, value, err)
		}
	}
	if err := group.Create(Limits{}); !errors.Is(err, fs.ErrExist) {
		t.Errorf("a second Create gave %v", err)
	}
}

func TestGroupRunsOnlyOnItsCores(t *testing.T) {
	group := create(t, Limits{Cores: "0"})
	cmd := exec.Command("grep", "-Px", `Cpus_allowed_list:\s0`, "/proc/self/status")
	check(t, group.Start(cmd))
	check(t, cmd.Wait())
	check(t, group.Remove())
	if _, err := os.Stat(group.dir(group.cpuset)); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the cpuset is left: %v", err)
	}
	if err := group.Create(Limits{Cores: "99999"}); err == nil || !strings.Contains(err.Error(), `cores "99999"`) {
		t.Errorf("a core that the host lacks gave %v", err)
	}
}

func TestGroupKillsWhatPassesItsMemory(t *testing.T) {
	group := create(t, Limits{MemoryMiB: 16})
	check(t, start(t, group, "dd", "if=/dev/zero", "of=/dev/null", "bs=1M", "count=1").Wait())
	if group.OOMKilled() {
		t.Error("1 MiB passed a limit of 16")
	}
	err := start(t, group, "dd", "if=/dev/zero", "of=/dev/null", "bs=64M", "count=1").Wait()
	if err == nil || !group.OOMKilled() {
		t.Errorf("64 MiB under a limit of 16 gave %v, and OOMKilled is %t", err, group.OOMKilled())
	}
	if used, err := group.CPU(); err != nil || used <= 0 {
		t.Errorf("the group used %v of CPU (error %v)", used, err)
	}
}

func TestGroupRemoveKillsEveryMemberAndNoOneElse(t *testing.T) {
	group, other := create(t, Limits{}), create(t, Limits{})
	member := start(t, group, "sh", "-c", "setsid sleep 600 & sleep 600")
	stranger := start(t, other, "sleep", "600")
	awaitMembers(t, group, 2)
	awaitMembers(t, other, 1)

	// This is what a reused pid looks like.
	if _, err := group.OpenProcess(stranger.Process.Pid); !errors.Is(err, os.ErrProcessDone) {
		t.Errorf("opening a process outside the group gave %v", err)
	}

	check(t, group.Remove())
	check(t, group.Remove())
	if err := member.Wait(); err == nil || err.Error() != "signal: killed" {
		t.Errorf("the member ended with %v", err)
	}
	for _, mount := range group.mounts() {
		if _, err := os.Stat(group.dir(mount)); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%s is left: %v", group.dir(mount), err)
		}
	}
	pidfd, err := other.OpenProcess(stranger.Process.Pid)
	check(t, err)
	check(t, unix.Close(pidfd))
}

func awaitMembers(t *testing.T, group Group, count int) {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(time.Millisecond) {
		members, err := group.members()
		check(t, err)
		if len(members) >= count {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("the group has the members %v, want %d", members, count)
		}
	}
}

func TestGroupPassesArgumentsAsText(t *testing.T) {
	group := create(t, Limits{})
	cmd := exec.Command("printf", "%s|", "--", "a b", "$(false)", "")
	var output strings.Builder
	cmd.Stdout = &output
	check(t, group.Start(cmd))
	check(t, cmd.Wait())
	if want := "--|a b|$(false)||"; output.String() != want {
		t.Errorf("got %q, want %q", output.String(), want)
	}
}

func TestNamedRefusesPaths(t *testing.T) {
	for _, name := range []string{"", ".", "..", filepath.Join("a", "b"), "/", "cgroup.procs"} {
		if _, err := Named(name); err == nil {
			t.Errorf("%q was taken as a name", name)
		}
	}
}
