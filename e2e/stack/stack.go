package stack

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	vault "github.com/hashicorp/vault/api"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/driver"
	"github.com/yurt-sandbox/yurt/internal/dev"
)

// Domain is the wildcard domain that the shared stack serves on port 443, with a
// certificate from the Internet's CA. Every name under it resolves to loopback.
const Domain = "yurt.test"

// Options says how a private stack differs from the default.
type Options struct {
	Warm          int      // slots that the pool keeps warm; none by default
	NodeMemoryMiB int      // memory that the node offers; the machine's by default
	DiskMiB       int      // gives each node's data_dir a file system of that size, which a test may fill
	StoreOnDisk   bool     // the store is a directory on the first node's
	Nodes         int      // how many; one by default
	APIs          int      // how many replicas; one by default
	HA            bool     // Nomad and Vault have three servers each, behind load balancers
	Isolated      bool     // each node has its own network namespace, so that it can be partitioned
	S3            bool     // the store is Stack.Store, and not a directory
	Template      string   // the pool's template; Template() by default
	DataDir       string   // a fresh one by default
	Args          []string // more flags for `yurt dev`
	Env           []string // more variables for it
}

// Stack is a running `yurt dev`, as one tenant sees it.
type Stack struct {
	Addr     string            // the API's URL
	Key      string            // the tenant's API key
	Tenant   string            // the tenant's Nomad namespace
	DataDir  string            // holds logs/NAME.log, and all state of Nomad, Vault and the driver
	Vars     map[string]string // what `yurt env` gives
	Nomad    *nomad.Client     // with the management token
	Vault    *vault.Client     // with the root token
	Nodes    []*Node
	Replicas []string // the URLs of the API's replicas, of which Addr is the first
	Store    *Store   // nil where the store is a directory

	servers []dev.ServerPorts // with Options.HA
	dev     devProcess
}

var shared struct {
	once  sync.Once
	stack *Stack
	err   error
}

// Shared returns the stack that tests have in common, and starts it at first use. Its pool
// keeps one slot warm. A test that breaks a part of it must not be parallel, and must mend it.
func Shared(t testing.TB) *Stack {
	t.Helper()
	internet := Net(t)
	shared.once.Do(func() {
		certFile, keyFile, err := internet.CA.writeFiles(os.Getenv(runDirVar), Domain, "*."+Domain)
		if err != nil {
			shared.err = err
			return
		}
		shared.stack, shared.err = start(internet, Options{Warm: 1, Args: []string{
			"--domain", Domain, "--tls-listen", "127.0.0.1:443", "--tls-cert", certFile, "--tls-key", keyFile,
		}})
	})
	if shared.err != nil {
		t.Fatalf("starting the shared stack: %v", shared.err)
	}
	return shared.stack
}

func stopShared(failed bool) error {
	if shared.stack == nil {
		return nil
	}
	if failed {
		fmt.Fprintf(os.Stderr, "e2e: the logs of the shared stack end with:\n%s", shared.stack.logTails())
	}
	return shared.stack.dev.stop(syscall.SIGINT)
}

// Start runs a stack for this test alone.
func Start(t testing.TB, options Options) *Stack {
	t.Helper()
	s, err := start(Net(t), options)
	if err != nil {
		t.Fatalf("starting a stack: %v", err)
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the logs of the stack end with:\n%s", s.logTails())
		}
		if s.dev.running() { // Otherwise the stop would take the time to pause what the test has left.
			_ = destroyAll(s.Client(t), model.ListSandboxesParams{State: model.StateRunning}, 30*time.Second)
		}
		s.Stop(t)
		s.dismantle()
	})
	return s
}

// NewDataDir makes a data directory that is cleared out after the run, whatever was left running in it.
func NewDataDir(t testing.TB, suffix string) string {
	t.Helper()
	Require(t)
	dir, err := newDataDir(suffix)
	must(t, err)
	return dir
}

func newDataDir(suffix string) (string, error) {
	dir, err := os.MkdirTemp(os.Getenv(runDirVar), "s*"+suffix)
	if err != nil {
		return "", err
	}
	return dir, os.Chmod(dir, 0o711)
}

func start(internet *Internet, options Options) (s *Stack, err error) {
	s = &Stack{DataDir: options.DataDir, dev: devProcess{env: options.Env}}
	if s.DataDir == "" {
		if s.DataDir, err = newDataDir(""); err != nil {
			return nil, err
		}
		if err := shareSnapshots(s.DataDir); err != nil {
			return nil, err
		}
	}
	s.dev.args = append([]string{
		"dev", "--data-dir", s.DataDir, "--vmm", VMM(),
		"--template", cmp.Or(options.Template, Template()),
		"--warm", strconv.Itoa(options.Warm),
		"--node-memory", strconv.Itoa(options.NodeMemoryMiB),
		"--resolver", Resolver.String() + ":53",
		"--upstream-ca", internet.CA.File,
		"--allow-private", OpenRange.String(),
		"--nodes", strconv.Itoa(max(options.Nodes, 1)), "--apis", strconv.Itoa(max(options.APIs, 1)),
	}, options.Args...)
	if options.HA {
		s.dev.args = append(s.dev.args, "--ha")
	}
	if err := s.furnish(internet, options); err != nil {
		return nil, err
	}
	if err := s.launch(); err != nil {
		return nil, fmt.Errorf("%w\n%s", errors.Join(err, s.dev.stop(syscall.SIGINT)), s.logTails())
	}
	return s, nil
}

// launch runs `yurt dev` and waits until `yurt env` finds it.
func (s *Stack) launch() error {
	if err := s.dev.start(s.LogFile("dev")); err != nil {
		return err
	}
	var vars []byte
	err := poll(func() (err error) {
		if !s.dev.running() {
			return nil
		}
		vars, err = exec.Command(Binary("yurt"), "env", "--json", "--data-dir", s.DataDir).Output()
		return err
	})
	if err != nil || !s.dev.running() {
		return errors.New("yurt dev did not become ready")
	}
	if err := json.Unmarshal(vars, &s.Vars); err != nil {
		return err
	}
	if err := s.connect(); err != nil {
		return err
	}
	return s.findParts()
}

func (s *Stack) connect() (err error) {
	s.Addr, s.Key, s.Tenant = s.Vars["YURT_ADDR"], s.Vars["YURT_TOKEN"], s.Vars["NOMAD_NAMESPACE"]
	s.Nomad, err = nomad.NewClient(&nomad.Config{Address: s.Vars["NOMAD_ADDR"], SecretID: s.Vars["NOMAD_TOKEN"], Namespace: s.Tenant})
	if err != nil {
		return err
	}
	s.Vault, err = dev.VaultClient(s.Vars["VAULT_ADDR"], s.Vars["VAULT_TOKEN"])
	return err
}

// Stop ends `yurt dev` as Ctrl-C does, and expects a clean exit.
func (s *Stack) Stop(t testing.TB) {
	t.Helper()
	if err := s.dev.stop(syscall.SIGINT); err != nil {
		t.Errorf("%v\n%s", err, dev.Tail(s.LogFile("dev"), 20))
	}
}

// Crash ends `yurt dev` itself with SIGKILL.
func (s *Stack) Crash(t testing.TB) {
	t.Helper()
	if err := s.dev.stop(syscall.SIGKILL); err == nil {
		t.Fatal("yurt dev had already ended")
	}
}

// Restart runs `yurt dev` again on the same data, after Stop or Crash.
func (s *Stack) Restart(t testing.TB) {
	t.Helper()
	must(t, s.launch())
}

// LogFile returns the log of a Part, or of "dev". The plugin logs through the Nomad client.
func (s *Stack) LogFile(part Part) string {
	return filepath.Join(s.DataDir, "logs", string(part)+".log")
}

func (s *Stack) logTails() string {
	var tails strings.Builder
	logs, _ := filepath.Glob(s.LogFile("*"))
	for _, log := range slices.DeleteFunc(logs, func(log string) bool { return log == s.LogFile("audit") }) {
		fmt.Fprintf(&tails, "==> %s\n%s\n", filepath.Base(log), dev.Tail(log, 20))
	}
	return tails.String()
}

// shareSnapshots lets a new stack use the template snapshots that earlier ones of this run made.
func shareSnapshots(dataDir string) error {
	shared, own := filepath.Join(os.Getenv(runDirVar), "templates"), driver.SnapshotDir(filepath.Join(dataDir, "node"))
	return errors.Join(
		os.WriteFile(filepath.Join(dataDir, dev.LockName), nil, 0o600),
		os.MkdirAll(shared, 0o700), os.MkdirAll(filepath.Dir(own), 0o700), os.Symlink(shared, own))
}
