// Package proc is the one way in which the guest's agent starts processes. It gives each command a
// user, an environment and a cgroup, and it reaps every child, as PID 1 must. So nothing else in a
// program that has a Runner may wait for a child, which rules out os/exec.
package proc

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/yurt-sandbox/yurt/internal/atomicfile"
)

// defaultPath is Debian's for root, so that a command finds the same programs whoever runs it.
const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// defaultLocale is the one with UTF-8 that glibc and musl have built in.
const defaultLocale = "C.UTF-8"

// The errors of Start that are the caller's to fix.
var (
	ErrNotFound      = errors.New("command not found") // a shell's 127
	ErrNotExecutable = errors.New("cannot execute")    // a shell's 126
	ErrUnknownUser   = errors.New("unknown user")
	ErrInvalid       = errors.New("invalid command")
)

type Config struct {
	// Cgroup is the cgroup v2 directory, with its limits, under which each command gets its own.
	// Without one, Kill reaches only the command's process group and memory is not watched.
	Cgroup string
	// Contain hides all cgroups but those in Cgroup from the commands. It changes the machine's mounts, so it is for a guest alone.
	Contain bool
	// User runs the commands that name none.
	User string
}

// Runner starts commands. It is safe for concurrent use.
type Runner struct {
	cgroups    *cgroups
	namespaces *namespaces
	// thawed keeps forks out of a frozen cgroup. Go's waits for the child to run, and holds up the whole agent.
	thawed sync.RWMutex

	keepLoginPath atomic.Bool

	mu            sync.Mutex
	user, workDir string
	env           map[string]string
	envFile       string // see ShareEnv
}

// New returns a Runner. From here on the program's children are reaped by this package.
func New(config Config) (_ *Runner, err error) {
	reaper := theReaper()
	var spaces *namespaces
	if config.Contain {
		if reaper.do(func() { spaces, err = newNamespaces(config.Cgroup) }); err != nil {
			return nil, err
		}
	}
	groups, err := newCgroups(config.Cgroup)
	if err != nil {
		return nil, err
	}
	reaper.do(func() { reaper.sweeps = append(reaper.sweeps, groups.sweep) })
	return &Runner{user: config.User, cgroups: groups, namespaces: spaces, env: map[string]string{}}, nil
}

// AddEnv adds to the sandbox's environment, which every later command gets.
func (r *Runner) AddEnv(env map[string]string) error {
	if err := checkEnv(env); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.Copy(r.env, env)
	return r.writeEnv()
}

func (r *Runner) Env() map[string]string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.env)
}

func checkEnv(env map[string]string) error {
	for name, value := range env {
		if name == "" || strings.ContainsAny(name, "=\x00") || strings.ContainsRune(value, 0) {
			return fmt.Errorf("%w: variable %q needs a name without \"=\", and no NUL byte in name or value", ErrInvalid, name)
		}
	}
	return nil
}

type Spec struct {
	Command  string // a path, or a name to find on the command's PATH
	Args     []string
	Env      map[string]string // wins over the sandbox's
	User     string            // as for LookupUser
	Dir      string            // as for User.Path
	Stdin    bool              // give it a pipe, in place of /dev/null
	Terminal *Size             // run it on a terminal, in place of pipes
}

// Start starts a command in a session of its own. The caller reads its output and closes it.
func (r *Runner) Start(spec Spec) (*Process, error) {
	user, err := r.LookupUser(spec.User)
	if err != nil {
		return nil, err
	}
	if err := checkEnv(spec.Env); err != nil {
		return nil, err
	}
	dir := user.Path(spec.Dir)
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		if spec.Dir != "" {
			return nil, fmt.Errorf("%w: the working directory %q does not exist or is not a directory", ErrInvalid, dir)
		}
		dir = "/" // as login does for a user with no home
	}
	env := map[string]string{"PATH": defaultPath, "HOME": user.Home, "USER": user.Name, "LOGNAME": user.Name, "LANG": defaultLocale}
	if spec.Terminal != nil {
		env["TERM"] = "xterm-256color"
	}
	maps.Copy(env, r.Env())
	maps.Copy(env, spec.Env)
	if spec, err = r.loginShell(spec, env); err != nil {
		return nil, err
	}
	program, err := findProgram(spec.Command, dir, env["PATH"])
	if err != nil {
		return nil, err
	}
	attr := &syscall.ProcAttr{Dir: dir, Env: environ(env), Sys: &syscall.SysProcAttr{Setsid: true, Credential: user.credential()}}
	return r.launch(program, spec, user, attr)
}

func (r *Runner) launch(program string, spec Spec, user User, attr *syscall.ProcAttr) (*Process, error) {
	r.thawed.RLock()
	defer r.thawed.RUnlock()
	p := &Process{done: make(chan struct{})}
	childEnds, err := p.openStreams(spec, user, attr)
	defer closeAll(childEnds...)
	if err == nil {
		p.cgroup, err = r.cgroups.create()
	}
	if err != nil {
		p.Close()
		return nil, fmt.Errorf("preparing to run %s: %w", spec.Command, err)
	}
	defer p.cgroup.enter(attr.Sys)()
	if err := theReaper().fork(p, r.namespaces, program, append([]string{spec.Command}, spec.Args...), attr); err != nil {
		p.Close()
		p.cgroup.release()
		return nil, execError(spec.Command, attr.Dir, err)
	}
	return p, nil
}

// StartInit starts an init system, as the first process of a namespace that all later commands share. It needs Config.Contain.
// The program has to mount a /proc for that namespace. Its streams are the console.
func (r *Runner) StartInit(argv ...string) (*Process, error) {
	r.thawed.RLock()
	defer r.thawed.RUnlock()
	group, err := r.cgroups.createForInit()
	if err != nil {
		return nil, err
	}
	p := &Process{done: make(chan struct{}), cgroup: group}
	attr := &syscall.ProcAttr{Dir: "/", Files: []uintptr{0, 1, 2}, Sys: &syscall.SysProcAttr{Setsid: true, Cloneflags: syscall.CLONE_NEWPID}}
	defer group.enter(attr.Sys)()
	return p, theReaper().fork(p, r.namespaces, argv[0], argv, attr)
}

func environ(env map[string]string) []string {
	list := make([]string, 0, len(env))
	for name, value := range env {
		list = append(list, name+"="+value)
	}
	slices.Sort(list)
	return list
}

// findProgram searches the command's own PATH, where os/exec would search the agent's.
func findProgram(command, dir, path string) (string, error) {
	if command == "" {
		return "", fmt.Errorf("%w: it names no program", ErrInvalid)
	}
	if strings.Contains(command, "/") {
		return command, nil
	}
	failure := ErrNotFound
	for _, entry := range filepath.SplitList(path) {
		if !filepath.IsAbs(entry) {
			entry = filepath.Join(dir, entry)
		}
		candidate := filepath.Join(entry, command)
		if info, err := os.Stat(candidate); err == nil && !info.IsDir() {
			if info.Mode()&0o111 != 0 {
				return candidate, nil
			}
			failure = ErrNotExecutable
		}
	}
	return "", fmt.Errorf("%s: %w", command, failure)
}

func execError(command, dir string, err error) error {
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR):
		return fmt.Errorf("%s: %w", command, ErrNotFound)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("%s: %w: permission denied, to the program or to the directory %s", command, ErrNotExecutable, dir)
	case errors.Is(err, syscall.ENOEXEC), errors.Is(err, syscall.ETXTBSY):
		return fmt.Errorf("%s: %w: %w", command, ErrNotExecutable, err)
	case errors.Is(err, syscall.E2BIG):
		return fmt.Errorf("%w: an argument or variable is over Linux's limit of 128 KiB; pass it in a file", ErrInvalid)
	case errors.Is(err, syscall.EINVAL):
		return fmt.Errorf("%w: an argument has a NUL byte", ErrInvalid)
	case errors.Is(err, syscall.EAGAIN):
		return fmt.Errorf("cannot start %s: the sandbox has too many processes; kill a command: %w", command, err)
	case errors.Is(err, syscall.ENOMEM):
		return fmt.Errorf("cannot start %s: the sandbox is out of memory: %w", command, err)
	}
	return fmt.Errorf("cannot start %s: %w", command, err)
}

// ShareEnv keeps the sandbox's environment in a file from now on, as a JSON object, for the processes
// that started before it was known. It makes the file's directory, which only the default user's group may enter.
func (r *Runner) ShareEnv(path string) error {
	user, err := r.LookupUser("")
	if err != nil {
		return err
	}
	dir := filepath.Dir(path)
	if err := errors.Join(os.MkdirAll(dir, 0o750), os.Chown(dir, -1, user.GID)); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.envFile = path
	return r.writeEnv()
}

// writeEnv needs mu.
func (r *Runner) writeEnv() error {
	if r.envFile == "" {
		return nil
	}
	err := atomicfile.WriteVolatileJSON(r.envFile, r.env, 0o644)
	// Root may have removed the directory, which must not keep the sandbox from resuming.
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return fmt.Errorf("sharing the environment: %w", err)
	}
	return nil
}
