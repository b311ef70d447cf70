//go:build linux

package dev

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/atomicfile"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

const (
	readyTimeout = 3 * time.Minute
	stopGrace    = 10 * time.Second
	maxLogSize   = 16 << 20
)

// part is one supervised child process.
type part struct {
	name  string
	argv  []string
	env   []string // beyond the environment that all parts get
	netns string   // the path of the network namespace that it runs in; this process's if empty
	// ready returns nil once the process serves. It is called after every start, until it does.
	ready func(context.Context) error
}

// child is one life of a part.
type child struct {
	process *os.Process
	exited  chan struct{}
	status  error // set before exited is closed
}

// supervise starts a part, waits until it is ready, and from then on starts it again whenever it dies.
func supervise(ctx context.Context, dir *dataDir, p part, say func(string, ...any)) (stop func(), err error) {
	c, err := p.launch(ctx, dir)
	if err != nil {
		return nil, err
	}
	// Parts are stopped in order, not all at once when ctx ends.
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	done := make(chan struct{})
	go func() {
		defer close(done)
		for c != nil {
			select {
			case <-ctx.Done():
				c.stop()
				return
			case <-c.exited:
				say("%s ended (%v); starting it again. Its log is %s", p.name, c.status, dir.logFile(p.name))
				c = p.relaunch(ctx, dir, say)
			}
		}
	}()
	return func() {
		cancel()
		<-done
		_ = os.Remove(dir.pidFile(p.name))
	}, nil
}

// relaunch tries until the part is ready again. It returns nil if ctx ends first.
func (p part) relaunch(ctx context.Context, dir *dataDir, say func(string, ...any)) *child {
	for pauses := wait.Backoff(200*time.Millisecond, 30*time.Second); wait.For(ctx, pauses.NextBackOff()) == nil; {
		if exists(dir.downFile(p.name)) {
			pauses.Reset()
			continue
		}
		c, err := p.launch(ctx, dir)
		if err == nil {
			return c
		}
		if ctx.Err() == nil {
			say("%v", err)
		}
	}
	return nil
}

func (p part) launch(ctx context.Context, dir *dataDir) (*child, error) {
	c, err := p.spawn(dir)
	if err != nil {
		return nil, fmt.Errorf("starting %s: %w", p.name, err)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	wait.AfterClose(ctx, c.exited, func() { cancel(fmt.Errorf("it ended (%w)", c.status)) })
	err = atomicfile.WriteVolatile(dir.pidFile(p.name), []byte(strconv.Itoa(c.process.Pid)+"\n"), 0o600)
	if err == nil {
		err = retry(ctx, readyTimeout, p.ready)
	}
	if err != nil {
		c.stop()
		_ = os.Remove(dir.pidFile(p.name))
		log := dir.logFile(p.name)
		return nil, fmt.Errorf("%s did not become ready: %w\n%s ends with:\n%s", p.name, err, log, Tail(log, 12))
	}
	return c, nil
}

func (p part) spawn(dir *dataDir) (*child, error) {
	log, err := openLog(dir.logFile(p.name))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := exec.Command(p.argv[0], p.argv[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = "/", log, log
	cmd.Env = slices.Concat(partEnvironment(), p.env, []string{dir.marker()})
	// A session of its own keeps the terminal's Ctrl-C from the part, which must end in its turn.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGTERM}

	c := &child{exited: make(chan struct{})}
	started := make(chan error)
	go func() {
		runtime.LockOSThread() // The death signal follows the thread that forked.
		err := enterNetns(p.netns)
		if err == nil {
			err = cmd.Start()
		}
		if started <- err; err != nil {
			return
		}
		if c.status = cmd.Wait(); c.status == nil {
			c.status = errors.New("exit status 0")
		}
		close(c.exited)
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	c.process = cmd.Process
	return c, nil
}

// enterNetns moves a locked thread for good.
func enterNetns(path string) error {
	if path == "" {
		return nil
	}
	namespace, err := os.Open(path)
	if err != nil {
		return err
	}
	defer namespace.Close()
	return unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET)
}

func (c *child) stop() {
	_ = c.process.Signal(syscall.SIGTERM)
	select {
	case <-c.exited:
	case <-time.After(stopGrace):
		_ = c.process.Kill()
		<-c.exited
	}
}

// partEnvironment is this process's, less whatever would point a part at the user's own services.
func partEnvironment() []string {
	return slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return hasAnyPrefix(entry, "NOMAD_", "VAULT_", "CONSUL_", "YURT_", "E2B_", "NOTIFY_SOCKET=")
	})
}

// openLog appends to a log. A large one is set aside first, in place of the one before.
func openLog(path string) (*os.File, error) {
	if info, err := os.Stat(path); err == nil && info.Size() > maxLogSize {
		if err := os.Rename(path, path+".old"); err != nil {
			return nil, err
		}
	}
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
}

// Tail returns the last lines of a log, indented, or why it cannot be read.
func Tail(path string, count int) string {
	text, err := os.ReadFile(path)
	if err != nil {
		return err.Error()
	}
	lines := strings.Split(strings.TrimSpace(string(text)), "\n")
	return "  " + strings.Join(lines[max(0, len(lines)-count):], "\n  ")
}

// permanentError marks an error that trying again will not mend.
type permanentError struct{ error }

// retry calls try until it succeeds. After the timeout, it returns the last failure.
func retry(ctx context.Context, timeout time.Duration, try func(context.Context) error) error {
	bounded, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var last error
	for {
		err := try(bounded)
		if _, final := errors.AsType[permanentError](err); err == nil || final {
			return err
		}
		if last == nil || bounded.Err() == nil {
			last = err
		}
		if wait.For(bounded, 50*time.Millisecond) == nil {
			continue
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		return fmt.Errorf("still, after %s: %w", timeout, last)
	}
}

func healthy(ctx context.Context, url string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return permanentError{err}
	}
	reply, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return fmt.Errorf("its health check answers %s", reply.Status)
	}
	return nil
}

func dial(ctx context.Context, addr string) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return err
	}
	return conn.Close()
}
