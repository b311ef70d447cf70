package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/wait"
)

const (
	root   = "/sys/fs/cgroup"
	parent = "yurt"

	// removeTimeout is how long killed processes get to free their memory.
	removeTimeout = time.Minute
)

// Group names one control group, which need not exist.
type Group struct {
	name string
	*hierarchy
}

func Named(name string) (Group, error) {
	if !filepath.IsLocal(name) || strings.ContainsAny(name, "/.") {
		return Group{}, fmt.Errorf("%q cannot name a cgroup", name)
	}
	h, err := detect()
	return Group{name: name, hierarchy: h}, err
}

// Check tells whether this process can make groups.
func Check() error {
	h, err := detect()
	if err != nil {
		return err
	}
	for _, mount := range h.mounts() {
		if err := unix.Access(mount, unix.W_OK); err != nil {
			return fmt.Errorf("cannot make cgroups in %s (run as root, outside a container or in a privileged one): %w", mount, err)
		}
	}
	return nil
}

// Create makes the group. The error is fs.ErrExist if the name is in use.
func (g Group) Create(limits Limits) error {
	if limits.CPUShares < 0 || limits.CPUs < 0 || limits.MemoryMiB < 0 {
		return fmt.Errorf("cgroup limits must not be negative: %+v", limits)
	}
	if err := g.createParent(); err != nil {
		return err
	}
	if err := os.Mkdir(g.dir(g.memory), 0o755); err != nil {
		return fmt.Errorf("create cgroup: %w", err)
	}
	if err := g.configure(limits); err != nil {
		return errors.Join(fmt.Errorf("configure cgroup: %w", err), g.Remove())
	}
	return nil
}

func (g Group) configure(limits Limits) error {
	for _, mount := range g.mounts() {
		if err := os.MkdirAll(g.dir(mount), 0o755); err != nil {
			return err
		}
	}
	if err := g.set(limits); err != nil {
		return err
	}
	if limits.Cores == "" {
		return g.Share()
	}
	if err := g.pin(limits.Cores); err != nil {
		return fmt.Errorf("pin to cores %q: %w", limits.Cores, err)
	}
	return nil
}

func (g Group) set(limits Limits) error {
	for _, s := range g.settings(limits) {
		err := write(filepath.Join(g.dir(s.mount), s.file), s.value)
		if err != nil && (!s.optional || !errors.Is(err, fs.ErrNotExist)) {
			return err
		}
	}
	return nil
}

// SetMemory changes the group's Limits.MemoryMiB.
func (g Group) SetMemory(mib int) error { return g.set(Limits{MemoryMiB: mib}) }

// joinScript joins the groups named before "--", then becomes the command after it.
const joinScript = `while [ "$1" != -- ]; do echo 0 >"$1" || exit; shift; done; shift; exec "$@"`

// Start starts cmd in the group. The program is inside before its first
// instruction, so no crash of the caller can leave it running outside.
func (g Group) Start(cmd *exec.Cmd) error {
	if !g.unified {
		// Version 1 cannot clone into a group. A single thread that moves
		// itself through "tasks" at least skips the kernel's global lock.
		args := []string{"sh", "-c", joinScript, "sh"}
		for _, dir := range g.dirs() {
			args = append(args, filepath.Join(dir, "tasks"))
		}
		cmd.Path, cmd.Args = "/bin/sh", slices.Concat(args, []string{"--", cmd.Path}, cmd.Args[1:])
		return cmd.Start()
	}

	dir, err := os.Open(g.dir(root))
	if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.UseCgroupFD, cmd.SysProcAttr.CgroupFD = true, int(dir.Fd())
	return cmd.Start()
}

// OpenProcess returns a pidfd for the group's member pid, or os.ErrProcessDone.
// Neither a reused pid nor a restart of the host can make it name a stranger.
func (g Group) OpenProcess(pid int) (int, error) {
	pidfd, openErr := unix.PidfdOpen(pid, 0)
	// Checked after the open: the descriptor is then for the process that was
	// checked, or for one that has ended.
	members, err := g.members()
	if err == nil && !slices.Contains(members, pid) || errors.Is(openErr, unix.ESRCH) {
		err = os.ErrProcessDone
	}
	if err != nil {
		if openErr == nil {
			_ = unix.Close(pidfd)
		}
		return -1, err
	}
	return pidfd, os.NewSyscallError("pidfd_open", openErr)
}

// Remove kills the group's processes and removes it, if it exists.
func (g Group) Remove() error {
	g.stopSharing()
	deadline := time.Now().Add(removeTimeout)
	for pauses := wait.Backoff(time.Millisecond, 100*time.Millisecond); ; time.Sleep(pauses.NextBackOff()) {
		if err := g.killMembers(); err != nil {
			return fmt.Errorf("empty cgroup %s: %w", g.name, err)
		}
		err := g.removeDirs()
		if !errors.Is(err, unix.EBUSY) || time.Now().After(deadline) {
			return err
		}
	}
}

func (g Group) killMembers() error {
	members, err := g.members()
	if err != nil {
		return err
	}
	for _, pid := range members {
		pidfd, err := g.OpenProcess(pid)
		if errors.Is(err, os.ErrProcessDone) {
			continue
		}
		if err != nil {
			return err
		}
		err = unix.PidfdSendSignal(pidfd, unix.SIGKILL, nil, 0)
		_ = unix.Close(pidfd)
		if err != nil && !errors.Is(err, unix.ESRCH) {
			return fmt.Errorf("kill process %d: %w", pid, err)
		}
	}
	return nil
}

func (g Group) removeDirs() error {
	for _, dir := range g.dirs() {
		if err := unix.Rmdir(dir); err != nil && !isGone(err) {
			return fmt.Errorf("remove cgroup %s: %w", dir, err)
		}
	}
	return nil
}

func (g Group) members() ([]int, error) {
	text, err := os.ReadFile(filepath.Join(g.dir(g.memory), "cgroup.procs"))
	if isGone(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var pids []int
	for field := range strings.FieldsSeq(string(text)) {
		pid, err := strconv.Atoi(field)
		if err != nil {
			return nil, fmt.Errorf("list cgroup %s: %w", g.name, err)
		}
		if pid != 0 { // a process outside our PID namespace
			pids = append(pids, pid)
		}
	}
	return pids, nil
}

// isGone also knows ENODEV, which a group gives while it is being removed.
func isGone(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENODEV)
}

// dirs lists the group's directory in each hierarchy that it belongs to.
func (g Group) dirs() []string {
	var dirs []string
	for _, mount := range g.mounts() {
		dirs = append(dirs, g.dir(mount))
	}
	if pinned := g.dir(g.cpuset); !g.unified && unix.Access(pinned, unix.F_OK) == nil {
		dirs = append(dirs, pinned)
	}
	return dirs
}

func (g Group) dir(mount string) string { return filepath.Join(mount, parent, g.name) }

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
