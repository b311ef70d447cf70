package stack

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"time"

	"github.com/yurt-sandbox/yurt/internal/wait"
)

// devProcess is the process of `yurt dev`. It can be started again after it has ended.
type devProcess struct {
	args    []string
	env     []string // beyond the tests' own
	process *os.Process
	exited  chan struct{}
	status  error // set before exited is closed
}

func (p *devProcess) start(logFile string) error {
	if err := os.MkdirAll(filepath.Dir(logFile), 0o700); err != nil {
		return err
	}
	log, err := os.OpenFile(logFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(Binary("yurt"), p.args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), p.env...), log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	started, exited := make(chan error), make(chan struct{})
	go func() {
		runtime.LockOSThread() // The death signal follows the thread that forked.
		err := cmd.Start()
		if started <- err; err == nil {
			p.status = cmd.Wait()
			close(exited)
		}
	}()
	if err := <-started; err != nil {
		return err
	}
	p.process, p.exited = cmd.Process, exited
	return nil
}

func (p *devProcess) running() bool { return p.process != nil && !wait.Closed(p.exited) }

func (p *devProcess) stop(signal syscall.Signal) error {
	if !p.running() {
		return nil
	}
	if err := p.process.Signal(signal); err != nil {
		return err
	}
	select {
	case <-p.exited:
	case <-time.After(Patience):
		return errors.Join(errors.New("yurt dev did not stop"), p.process.Kill())
	}
	if p.status != nil {
		return fmt.Errorf("yurt dev: %w", p.status)
	}
	return nil
}
