package proc

import (
	"errors"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"syscall"
)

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

func (r *reaper) fork(program string, argv []string, attr *syscall.ProcAttr, exited func(syscall.WaitStatus)) (pid int, err error) {
	r.do(func() {
		if pid, err = syscall.ForkExec(program, argv, attr); err == nil {
			r.children[pid] = exited
		}
	})
	return pid, err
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
