//go:build linux

// Package process is the host's side of a VM, alike for every VMM: its
// directory, cgroup, console, and a process that outlives its parent.
package process

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/cgroup"
	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

// errorTail is how much of the console goes into an error.
const errorTail = 1024

// Process is a running VMM. It has the methods of vmm.Machine that need no
// word with the VMM itself.
type Process struct {
	pid     int
	pidfd   *os.File
	isChild bool
	group   cgroup.Group
	console *console

	detached chan struct{}
	detach   sync.Once

	done      chan struct{}
	oomKilled bool // set before done is closed
}

// watch takes over pidfd and console.
func watch(pid, pidfd int, isChild bool, group cgroup.Group, console *console) *Process {
	// A descriptor that does not block goes to Go's poller, so that a VM costs
	// no thread. This cannot fail on an open one.
	_ = unix.SetNonblock(pidfd, true)
	p := &Process{
		pid: pid, pidfd: os.NewFile(uintptr(pidfd), "pidfd"), isChild: isChild,
		group: group, console: console,
		detached: make(chan struct{}), done: make(chan struct{}),
	}
	go p.awaitExit()
	return p
}

func (p *Process) awaitExit() {
	defer func() { _ = p.pidfd.Close() }()
	raw, err := p.pidfd.SyscallConn()
	if err != nil || raw.Read(reap) != nil || wait.Closed(p.detached) {
		return // only Detach makes the wait fail
	}
	p.oomKilled = p.group.OOMKilled()
	p.console.close()
	close(p.done)
}

// reap tells whether the process has ended, and collects it if it is our child.
func reap(pidfd uintptr) bool {
	ready, err := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, 0)
	if errors.Is(err, unix.EINTR) {
		return reap(pidfd)
	}
	if ready < 1 {
		return false
	}
	_ = unix.Waitid(unix.P_PIDFD, int(pidfd), nil, unix.WEXITED|unix.WNOHANG, nil)
	return true
}

func (p *Process) PID() int { return p.pid }

func (p *Process) Done() <-chan struct{} { return p.done }

func (p *Process) OOMKilled() bool { return wait.Closed(p.done) && p.oomKilled }

func (p *Process) Console() string { return p.console.text(consoleSize) }

func (p *Process) Usage() (vmm.Usage, error) {
	if wait.Closed(p.done) {
		return vmm.Usage{}, vmm.ErrGone
	}
	cpu, err := p.group.CPU()
	if err != nil {
		return vmm.Usage{}, err
	}
	rss, err := p.group.RSS()
	return vmm.Usage{CPU: cpu, RSS: rss}, err
}

// SetMemoryLimit replaces the limit that the VM was started with.
func (p *Process) SetMemoryLimit(mib int) error { return p.group.SetMemory(mib) }

func (p *Process) Kill(ctx context.Context) error {
	if wait.Closed(p.done) {
		return nil
	}
	if wait.Closed(p.detached) {
		return errDetached
	}
	if raw, err := p.pidfd.SyscallConn(); err == nil {
		// Control fails only on a closed pidfd, and the select tells why it is.
		_ = raw.Control(func(fd uintptr) { err = unix.PidfdSendSignal(int(fd), unix.SIGKILL, nil, 0) })
		if err != nil && !errors.Is(err, unix.ESRCH) {
			return fmt.Errorf("kill the VMM: %w", err)
		}
	}
	select {
	case <-p.done:
		return nil
	case <-p.detached:
		return errDetached
	case <-ctx.Done():
		return fmt.Errorf("wait for the VMM to end: %w", ctx.Err())
	}
}

var errDetached = errors.New("the VM was detached: reattach to it first")

func (p *Process) Detach() {
	p.detach.Do(func() {
		close(p.detached)
		p.console.close()
		// A child stays watched, or it would end as a zombie.
		if !p.isChild {
			_ = p.pidfd.Close()
		}
	})
}

// Explain turns a failed call to the VMM into ErrGone, if that is why it failed.
func (p *Process) Explain(err error) error {
	if err == nil || !wait.Closed(p.done) {
		return err
	}
	if p.oomKilled {
		return fmt.Errorf("%w: it passed its memory limit", vmm.ErrGone)
	}
	return fmt.Errorf("%w: %w", vmm.ErrGone, err)
}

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

// ledgerDir has a link for each VM, from its id to its directory. All of a host's nodes share the cgroups'
// parent, so only this tells whose a VM is once its directory is gone. Like a VM, it lasts until the host restarts.
const ledgerDir = "/run/yurt/vms"

// register must come before the VM's cgroup is made. It reports false if the id is in the ledger already.
func register(spec vmm.Spec) (added bool, _ error) {
	if err := os.MkdirAll(ledgerDir, 0o700); err != nil {
		return false, err
	}
	err := os.Symlink(spec.Dir, filepath.Join(ledgerDir, spec.ID))
	if errors.Is(err, fs.ErrExist) {
		return false, nil
	}
	return err == nil, err
}

// unregister must come after the VM's cgroup is removed.
func unregister(spec vmm.Spec) error {
	if err := os.Remove(filepath.Join(ledgerDir, spec.ID)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Below locates the VMs that were started in a directory below dir, and have not been cleaned up.
func Below(dir string) ([]vmm.Spec, error) {
	entries, err := os.ReadDir(ledgerDir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var specs []vmm.Spec
	for _, entry := range entries {
		home, _ := os.Readlink(filepath.Join(ledgerDir, entry.Name())) // it fails for a VM that has just gone
		if strings.HasPrefix(home, filepath.Clean(dir)+"/") {
			specs = append(specs, vmm.Spec{ID: entry.Name(), Dir: home})
		}
	}
	return specs, err
}
