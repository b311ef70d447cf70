//go:build linux

package dev

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/atomicfile"
	"github.com/yurt-sandbox/yurt/internal/flock"
	"github.com/yurt-sandbox/yurt/internal/hexid"
)

// runtimeDir holds what the stacks of one machine share, until it reboots.
const runtimeDir = "/run/yurt-dev"

// LockName also marks a directory as a stack's.
const LockName = "yurt-dev.lock"

// The parts of a stack. Each has a log, a pid file and, but for the API, a directory and a configuration of its name.
const (
	partVault  = "vault"
	partServer = "nomad-server"
	partClient = "nomad-client"
	partAPI    = "api"
)

// plainPath matches the paths that need no escaping in Nomad's HCL, and that leave room for the sockets below them.
// The longest is that of a task's API, which Nomad leaves out if its path is too long.
var plainPath = regexp.MustCompile(`^[A-Za-z0-9_./-]{1,41}$`)

// dataDir is a data directory that this process has locked.
type dataDir struct {
	real string // absolute and free of links
	root string // what the parts are told: real, or a bind mount of it where real is no plainPath
	lock *os.File
}

func (d *dataDir) path(elem ...string) string    { return filepath.Join(d.root, filepath.Join(elem...)) }
func (d *dataDir) logFile(part string) string    { return filepath.Join(d.real, "logs", part+".log") }
func (d *dataDir) pidFile(part string) string    { return filepath.Join(d.real, "run", part+".pid") }
func (d *dataDir) configFile(part string) string { return d.path("config", part+".hcl") }
func (d *dataDir) nodeDir() string               { return d.path("node") }

// downFile, while it exists, keeps a part that has died from being started again.
func (d *dataDir) downFile(part string) string { return filepath.Join(d.real, "run", part+".down") }

// numbered lists what this run and earlier ones made under a name: NAME, NAME-2 and so on.
func (d *dataDir) numbered(name string) []string {
	more, _ := filepath.Glob(d.path(name + "-[0-9]*"))
	return append([]string{d.path(name)}, more...)
}

// errBusy reports a data directory that another process has locked.
var errBusy = errors.New("another yurt dev is running on this data directory")

func openDataDir(path string) (*dataDir, error) {
	if err := os.MkdirAll(path, 0o711); err != nil {
		return nil, fmt.Errorf("making the data directory: %w", err)
	}
	d := &dataDir{real: canonical(path)}
	if err := errors.Join(checkOwner(d.real), checkUnused(d.real)); err != nil {
		return nil, err
	}
	var err error
	if d.lock, err = flock.Open(filepath.Join(d.real, LockName), os.O_RDWR|os.O_CREATE, unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		return nil, fmt.Errorf("%s: %w; stop it, or give this one another --data-dir", d.real, errBusy)
	} else if err != nil {
		return nil, err
	}
	if err := d.prepare(); err != nil {
		return nil, errors.Join(err, d.lock.Close())
	}
	return d, nil
}

// prepare makes the folders, and chooses root.
func (d *dataDir) prepare() error {
	for _, name := range []string{"bin", "config", "logs", "plugins", "run", "tls"} {
		if err := os.MkdirAll(filepath.Join(d.real, name), 0o700); err != nil {
			return err
		}
	}
	if d.root = d.real; plainPath.MatchString(d.real) {
		return nil
	}
	d.root = filepath.Join(runtimeDir, shortName(d.real))
	if sameFile(d.root, d.real) {
		return nil // A stack that crashed left the mount, and its VMs still use it.
	}
	if err := os.MkdirAll(d.root, 0o711); err != nil {
		return err
	}
	if err := unix.Mount(d.real, d.root, "", unix.MS_BIND, ""); err != nil {
		return fmt.Errorf("mounting the data directory at %s: %w", d.root, err)
	}
	// Without MS_PRIVATE, every mount below d.root would appear below d.real too.
	return unix.Mount("", d.root, "", unix.MS_PRIVATE, "")
}

// close undoes the bind mount, if there is one, and gives up the lock.
func (d *dataDir) close() error {
	var err error
	if d.root != d.real {
		if err = unix.Unmount(d.root, unix.MNT_DETACH); err == nil {
			err = os.Remove(d.root)
		}
	}
	return errors.Join(err, d.lock.Close())
}

// checkOwner refuses a directory in which a third party could plant a plugin for root to run.
func checkOwner(dir string) error {
	info, err := os.Stat(dir)
	if err != nil {
		return err
	}
	owner := int(info.Sys().(*syscall.Stat_t).Uid)
	if (owner != os.Geteuid() && owner != invokingUser()) || info.Mode()&0o002 != 0 {
		return fmt.Errorf("other users can write to %s, and root runs programs from it; choose a --data-dir of your own", dir)
	}
	return nil
}

// checkUnused keeps a stack from settling in, and tidying up, a directory that holds something else.
func checkUnused(dir string) error {
	if _, err := os.Stat(filepath.Join(dir, LockName)); err == nil {
		return nil
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if name := entry.Name(); name != "logs" && name != "lost+found" {
			return fmt.Errorf("%s holds files that are not yurt's, such as %q; choose an empty or new --data-dir", dir, name)
		}
	}
	return err
}

// invokingUser is the user who ran sudo, or else this process's own.
func invokingUser() int {
	if uid, err := strconv.Atoi(os.Getenv("SUDO_UID")); err == nil {
		return uid
	}
	return os.Geteuid()
}

// canonical gives all spellings of a path one form, as far as the caller may look.
func canonical(path string) string {
	path = absolute(path)
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return path
}

func absolute(path string) string {
	if abs, err := filepath.Abs(path); err == nil {
		return abs
	}
	return path
}

func shortName(path string) string { return hexid.Digest(path)[:12] }

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

func hasAnyPrefix(text string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(text, prefix) })
}

const stateVersion = 1

// State is what a stack remembers between runs. It holds the keys to everything, so only root reads it.
type State struct {
	Version    int    `json:"version"`
	Ports      ports  `json:"ports"`
	UnsealKey  string `json:"vault_unseal_key"`
	RootToken  string `json:"vault_root_token,omitempty"` // only during set-up
	AdminToken string `json:"vault_admin_token"`
	NomadToken string `json:"nomad_management_token"`
	APIKey     string `json:"api_key"`

	path string
}

// LoadState returns a new State if dir has none.
func LoadState(dir string) (*State, error) {
	s := &State{path: filepath.Join(dir, "state.json")}
	text, err := os.ReadFile(s.path)
	if errors.Is(err, fs.ErrNotExist) {
		s.Version = stateVersion
		return s, nil
	} else if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(text, s); err != nil {
		return nil, fmt.Errorf("%s is damaged (%w); remove %s to start afresh", s.path, err, dir)
	}
	if s.Version != stateVersion {
		return nil, fmt.Errorf("%s has format version %d, and this yurt reads version %d; use the yurt that wrote it, or another --data-dir",
			s.path, s.Version, stateVersion)
	}
	return s, nil
}

func (s *State) save() error {
	text, err := json.MarshalIndent(s, "", "  ")
	if err != nil {
		return err
	}
	return atomicfile.Write(s.path, append(text, '\n'), 0o600)
}
