package proc

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// cgroups makes a cgroup for each command. A nil *cgroups makes nil *cgroup, which does nothing.
type cgroups struct {
	// root has the limits. parent is inside it, so that an init system, which takes root for its own, cannot turn off the commands' controllers.
	root, parent string
	maxPIDs      string // for one command; empty if the parent has no limit

	mu        sync.Mutex
	lingering []string // of commands that have exited and left children running
}

func newCgroups(root string) (*cgroups, error) {
	if root == "" {
		return nil, nil
	}
	offered, err := os.ReadFile(filepath.Join(root, "cgroup.controllers"))
	if err != nil {
		return nil, fmt.Errorf("%s is not a cgroup v2 directory: %w", root, err)
	}
	groups := &cgroups{root: root, parent: filepath.Join(root, "commands")}
	if err := os.Mkdir(groups.parent, 0o755); err != nil {
		return nil, err
	}
	// With cpu, a command of a thousand processes gets no more time than one of a single process.
	// With memory, the kernel counts whose processes it killed.
	for _, controller := range []string{"cpu", "memory", "pids"} {
		if slices.Contains(strings.Fields(string(offered)), controller) {
			for _, dir := range []string{root, groups.parent} {
				if err := writeControl(dir, "cgroup.subtree_control", "+"+controller); err != nil {
					return nil, err
				}
			}
		}
	}
	// A fork bomb leaves a quarter of the processes to other commands.
	limit, _ := os.ReadFile(filepath.Join(root, "pids.max"))
	if n, err := strconv.Atoi(strings.TrimSpace(string(limit))); err == nil {
		groups.maxPIDs = strconv.Itoa(n - n/4)
	}
	return groups, nil
}

type cgroup struct {
	owner *cgroups
	path  string
	fd    int
}

// initScope is the cgroup in which systemd expects to find itself.
const initScope = "init.scope"

func (c *cgroups) createForInit() (*cgroup, error) {
	group := &cgroup{owner: c, path: filepath.Join(c.root, initScope)}
	err := os.Mkdir(group.path, 0o755)
	if err == nil {
		group.fd, err = unix.Open(group.path, unix.O_PATH|unix.O_CLOEXEC, 0)
	}
	return group, err
}

func (c *cgroups) create() (*cgroup, error) {
	if c == nil {
		return nil, nil
	}
	path, err := os.MkdirTemp(c.parent, "command-")
	if err != nil {
		return nil, err
	}
	group := &cgroup{owner: c, path: path}
	err = os.Chmod(path, 0o755) // runtimes read their limits from here
	if err == nil && c.maxPIDs != "" {
		err = writeControl(path, "pids.max", c.maxPIDs)
	}
	if err == nil {
		group.fd, err = unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	}
	if err != nil {
		group.release()
		return nil, err
	}
	return group, nil
}

// enter has the child born inside the cgroup, so that none of its own children starts outside.
// The result is to be called after the fork.
func (g *cgroup) enter(attr *syscall.SysProcAttr) (forked func()) {
	if g == nil {
		return func() {}
	}
	attr.UseCgroupFD, attr.CgroupFD = true, g.fd
	return func() { _ = unix.Close(g.fd) }
}

// release removes the cgroup, now or once it is empty. It also sweeps, since an init system reaps the orphans and tells nobody.
func (g *cgroup) release() {
	if g == nil {
		return
	}
	g.owner.mu.Lock()
	defer g.owner.mu.Unlock()
	g.owner.lingering = slices.DeleteFunc(append(g.owner.lingering, g.path), removeCgroup)
}

func (c *cgroups) sweep() {
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lingering = slices.DeleteFunc(c.lingering, removeCgroup)
}

func removeCgroup(path string) (gone bool) { return !errors.Is(unix.Rmdir(path), unix.EBUSY) }

func (g *cgroup) kill() error {
	err := writeControl(g.path, "cgroup.kill", "1")
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENODEV) {
		return nil // it was empty, and has been removed
	}
	return err
}

func (g *cgroup) populated() bool { return g.counter("cgroup.events", "populated") }
func (g *cgroup) oomKilled() bool { return g.counter("memory.events", "oom_kill") }

// counter reports whether a file of "name number" lines has a number other than zero for name.
func (g *cgroup) counter(file, name string) bool {
	if g == nil {
		return false
	}
	content, _ := os.ReadFile(filepath.Join(g.path, file))
	for line := range strings.Lines(string(content)) {
		if value, ok := strings.CutPrefix(line, name+" "); ok {
			return strings.TrimSpace(value) != "0"
		}
	}
	return false
}

func writeControl(dir, name, value string) error {
	file, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(value)
	return errors.Join(err, file.Close())
}

// Freeze stops every command, and holds back new ones, until thaw has succeeded.
// The processes are not told, and their parents see no stop.
func (r *Runner) Freeze() (thaw func() error, err error) {
	if r.cgroups == nil {
		return nil, errors.New("commands without a cgroup cannot be frozen")
	}
	r.thawed.Lock()
	if err := writeControl(r.cgroups.root, "cgroup.freeze", "1"); err != nil {
		r.thawed.Unlock()
		return nil, err
	}
	return func() error {
		err := writeControl(r.cgroups.root, "cgroup.freeze", "0")
		if err == nil {
			r.thawed.Unlock()
		}
		return err
	}, nil
}
