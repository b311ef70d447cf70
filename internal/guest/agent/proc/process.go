package proc

import (
	"errors"
	"os"
	"syscall"

	"github.com/yurt-sandbox/yurt/internal/guest"
)

// OOMMessage tells the user why a command whose Exit has OOM failed.
const OOMMessage = "yurt: the sandbox ran out of memory, and the kernel killed a process of this command"

// Process is a started command, and all that it starts in turn.
type Process struct {
	PID int
	// The agent's ends of the command's streams. It has either Terminal, or Stdout and Stderr and
	// perhaps Stdin. The output pipes reach their end when the last child has closed them.
	Stdin, Stdout, Stderr, Terminal *os.File

	cgroup *cgroup
	exit   guest.Exit
	done   chan struct{}
}

// exited is called by the reaper.
func (p *Process) exited(status syscall.WaitStatus) {
	p.exit.Code = status.ExitStatus()
	if status.Signaled() {
		p.exit.Signal = int(status.Signal())
		p.exit.Code = 128 + p.exit.Signal
	}
	p.exit.OOM = p.exit.Code != 0 && p.cgroup.oomKilled()
	close(p.done)
	go p.cgroup.release()
}

// Done is closed when the command itself has exited. Its background children run on.
func (p *Process) Done() <-chan struct{} { return p.done }

func (p *Process) Wait() guest.Exit {
	<-p.done
	return p.exit
}

func (p *Process) Exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Alive reports whether the command, or anything that it started, is running.
func (p *Process) Alive() bool { return !p.Exited() || p.cgroup.populated() }

// Signal signals the command alone. After its exit the error is os.ErrProcessDone.
func (p *Process) Signal(signal syscall.Signal) error {
	if p.Exited() {
		return os.ErrProcessDone
	}
	return kill(p.PID, signal)
}

// SignalGroup signals the command's process group, as a terminal would.
func (p *Process) SignalGroup(signal syscall.Signal) error { return kill(-p.PID, signal) }

// Kill kills the command and all that it started, daemons included, even after its own exit.
func (p *Process) Kill() error {
	if p.cgroup != nil {
		// Root can leave the cgroup, so the command itself is signalled too.
		_ = p.Signal(syscall.SIGKILL)
		return p.cgroup.kill()
	}
	if err := p.SignalGroup(syscall.SIGKILL); !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	return nil
}

func kill(pid int, signal syscall.Signal) error {
	err := syscall.Kill(pid, signal)
	if errors.Is(err, syscall.ESRCH) {
		return os.ErrProcessDone
	}
	return err
}

// Close closes the agent's ends of the streams. It does not end the command.
func (p *Process) Close() { closeAll(p.Stdin, p.Stdout, p.Stderr, p.Terminal) }
