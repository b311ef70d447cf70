package proc

import (
	"errors"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"syscall"

	"github.com/yurt-sandbox/yurt/internal/guest"
)

// OOMMessage tells the user why a command whose Exit has OOM failed.
const OOMMessage = "yurt: the sandbox ran out of memory, and the kernel killed a process of this command"

// Process is a started command, and all that it starts in turn.
type Process struct {
	// PID is the id that commands see. Under an init system, the agent knows the process by another.
	PID int
	// The agent's ends of the command's streams. It has either Terminal, or Stdout and Stderr and
	// perhaps Stdin. The output pipes reach their end when the last child has closed them.
	Stdin, Stdout, Stderr, Terminal *os.File

	pid    int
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
	return kill(p.pid, signal)
}

// SignalGroup signals the command's process group, as a terminal would.
func (p *Process) SignalGroup(signal syscall.Signal) error { return kill(-p.pid, signal) }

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

// reaper forks and waits for all children, on one thread. Doing both there means that no child can
// be reaped before it is known.
type reaper struct {
	work     chan func()
	children map[int]func(syscall.WaitStatus)
	sweeps   []func() // called whenever a process that was not a command has been reaped
}

// theReaper is shared by all Runners, since wait(2) takes any child of the process.
var theReaper = sync.OnceValue(func() *reaper {
	r := &reaper{work: make(chan func()), children: map[int]func(syscall.WaitStatus){}}
	deaths := make(chan os.Signal, 1)
	signal.Notify(deaths, syscall.SIGCHLD)
	go r.run(deaths)
	return r
})

func (r *reaper) run(deaths <-chan os.Signal) {
	runtime.LockOSThread()
	dropFavours()
	for {
		select {
		case work := <-r.work:
			work()
		case <-deaths:
			r.reap()
		}
	}
}

// dropFavours gives up what children would inherit and must not have. Setting it on each child would
// race with that child's own forks. Priority belongs to this thread alone, and PID 1 is safe from
// the OOM killer whatever its score. Only a process that never had these favours is refused.
func dropFavours() {
	_ = syscall.Setpriority(syscall.PRIO_PROCESS, syscall.Gettid(), 0)
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("0"), 0)
}

// do runs work on the reaper's thread.
func (r *reaper) do(work func()) {
	done := make(chan struct{})
	r.work <- func() { defer close(done); work() }
	<-done
}

func (r *reaper) fork(p *Process, in *namespaces, program string, argv []string, attr *syscall.ProcAttr) (err error) {
	r.do(func() {
		if p.pid, p.PID, err = in.fork(program, argv, attr); err == nil {
			r.children[p.pid] = p.exited
		}
	})
	return err
}

func (r *reaper) reap() {
	orphans := false
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		if errors.Is(err, syscall.EINTR) {
			continue
		}
		if pid <= 0 {
			break
		}
		if exited, ok := r.children[pid]; ok {
			delete(r.children, pid)
			exited(status)
		} else {
			orphans = true
		}
		select {
		case work := <-r.work: // a fork bomb's orphans never run out, and must not keep a command waiting
			work()
		default:
		}
	}
	if orphans {
		for _, sweep := range r.sweeps {
			sweep()
		}
	}
}
