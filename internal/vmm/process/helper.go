//go:build linux

package process

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

// OpenPidfd returns a new descriptor for the VMM's process, for a helper to inherit.
func (p *Process) OpenPidfd() (*os.File, error) {
	pidfd, err := p.group.OpenProcess(p.pid)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(pidfd), "pidfd"), nil
}

// StartHelper starts a process that serves the VM. Like the VMM it outlives this one, counts
// against the VM's limits, writes to its console, and is killed by Cleanup.
func (p *Process) StartHelper(cmd *exec.Cmd) error {
	output, err := openConsolePipe(p.console.pipe.Name())
	if err != nil {
		return err
	}
	defer func() { _ = output.Close() }()
	pidfd := -1
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setsid, cmd.SysProcAttr.PidFD = true, &pidfd
	cmd.Stdout, cmd.Stderr = output, output
	if err := p.group.Start(cmd); err != nil {
		return err
	}
	unshield(cmd.Process.Pid)
	_ = cmd.Process.Release()

	_ = unix.SetNonblock(pidfd, true)
	helper := os.NewFile(uintptr(pidfd), "pidfd")
	go func() {
		defer func() { _ = helper.Close() }()
		if raw, err := helper.SyscallConn(); err == nil {
			_ = raw.Read(reap)
		}
	}()
	return nil
}

// unshield undoes what service managers do to keep the OOM killer from Nomad, and
// children inherit. It fails only for a process that has ended.
func unshield(pid int) {
	_ = os.WriteFile(fmt.Sprintf("/proc/%d/oom_score_adj", pid), []byte("0"), 0)
}
