package proc

import (
	"cmp"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

const cgroupMount = "/sys/fs/cgroup"

// namespaces make the commands' cgroup look like the root of all cgroups. Docker and systemd make their
// own at the root, and those must be frozen and limited with the commands.
//
// Namespaces belong to a thread, so only the reaper's calls these methods. A nil *namespaces does nothing.
type namespaces struct {
	// The commands have the agent's mounts, and each side gets the other's new ones, except under /proc and /sys.
	agentMounts, commandsMounts *os.File
	// processes is nil until there is an init system, which has to be the first process in a namespace.
	processes *os.File
}

// newNamespaces must come before cgroup has children, since only then can it hold the agent for a moment.
func newNamespaces(cgroup string) (_ *namespaces, err error) {
	n := new(namespaces)
	if n.agentMounts, err = os.Open("/proc/thread-self/ns/mnt"); err != nil {
		return nil, err
	}
	// Each of these needs the one before.
	for _, step := range []func() error{
		func() error { return unix.Mount("", "/", "", unix.MS_SHARED|unix.MS_REC, "") },
		func() error { return writeControl(cgroup, "cgroup.procs", "0") },
		func() error { return unix.Unshare(unix.CLONE_NEWCGROUP | unix.CLONE_NEWNS) },
		func() error { return writeControl(cgroupMount, "cgroup.procs", "0") },
		func() error { return unix.Mount("", "/proc", "", unix.MS_PRIVATE, "") },
		func() error { return unix.Mount("", "/sys", "", unix.MS_PRIVATE|unix.MS_REC, "") },
		func() error { return unix.Unmount(cgroupMount, 0) },
		func() error {
			return unix.Mount("cgroup2", cgroupMount, "cgroup2", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "")
		},
		func() (err error) {
			n.commandsMounts, err = os.Open("/proc/thread-self/ns/mnt")
			return err
		},
		func() error { return unix.Setns(int(n.agentMounts.Fd()), unix.CLONE_NEWNS) },
	} {
		if err := step(); err != nil {
			return nil, fmt.Errorf("making the commands' namespaces: %w", err)
		}
	}
	return n, nil
}

// fork starts a process in the namespaces. It returns the process's id for the agent, and the one that commands see.
func (n *namespaces) fork(program string, argv []string, attr *syscall.ProcAttr) (pid, seen int, err error) {
	if n == nil {
		pid, err = syscall.ForkExec(program, argv, attr)
		return pid, pid, err
	}
	if err := unix.Setns(int(n.commandsMounts.Fd()), unix.CLONE_NEWNS); err != nil {
		return 0, 0, err
	}
	pid, err = syscall.ForkExec(program, argv, attr)
	if err = cmp.Or(unix.Setns(int(n.agentMounts.Fd()), unix.CLONE_NEWNS), err); err != nil {
		return 0, 0, err
	}
	if attr.Sys.Cloneflags&unix.CLONE_NEWPID != 0 {
		err = n.join(pid)
	}
	if n.processes == nil || err != nil {
		return pid, pid, err
	}
	inner, _, errno := unix.Syscall(unix.SYS_IOCTL, n.processes.Fd(), unix.NS_GET_PID_IN_PIDNS, uintptr(pid))
	if errno != 0 {
		return pid, pid, nil // it has exited, so no command can find it by any id
	}
	return pid, int(inner), nil
}

// join has all later processes start in the namespace whose first process is pid.
func (n *namespaces) join(pid int) (err error) {
	if n.processes, err = os.Open(fmt.Sprintf("/proc/%d/ns/pid", pid)); err != nil {
		return err
	}
	return unix.Setns(int(n.processes.Fd()), unix.CLONE_NEWPID)
}
