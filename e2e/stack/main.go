// Package stack is the harness of the end-to-end tests. It runs `yurt dev` in
// namespaces of its own, beside a small private Internet.
//
// The environment tunes a run:
//
//	YURT_TEST_BIN       directory of yurt's three binaries (default: build them into bin/)
//	YURT_TEST_VMM       qemu (default) or firecracker
//	YURT_TEST_TEMPLATE  the pool's template (default base)
//	YURT_TEST_PATIENCE  the longest wait for anything (default 4m)
//	YURT_TEST_SLOW      if set, the slow tests run too
//	YURT_TEST_KEEP      if set, the data directories and their logs are kept
package stack

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/template"
)

// The test binary runs three times over: outside the namespaces, as their PID 1, and as the tests.
const (
	roleVar   = "YURT_TEST_ROLE"
	runDirVar = "YURT_TEST_RUN_DIR"
	binVar    = "YURT_TEST_BIN"

	roleInit  = "init"
	roleTests = "tests"
)

// Main is the body of TestMain, and returns the exit status.
func Main(m *testing.M) int {
	flag.Parse()
	var status int
	var err error
	switch role := os.Getenv(roleVar); {
	case role == roleTests:
		status = m.Run()
		err = errors.Join(stopShared(status != 0), stopCluster())
	case role == roleInit:
		status, err = runInit()
	case os.Geteuid() != 0 || flag.Lookup("test.list").Value.String() != "":
		status = m.Run()
	default:
		status, err = runOutside()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "e2e:", err)
		return cmp.Or(status, 1)
	}
	return status
}

// Require skips the test unless it runs inside the harness's namespaces.
func Require(t testing.TB) {
	t.Helper()
	if os.Getenv(roleVar) != roleTests {
		t.Skip("end-to-end tests need root, to make namespaces and VMs: run `make test`")
	}
}

// Slow skips a test that CI has no time for, unless `make test-slow` runs it. That finds it by its name.
func Slow(t testing.TB) {
	t.Helper()
	if !strings.HasPrefix(t.Name(), "TestSlow") {
		t.Fatal("the name of a slow test begins with TestSlow")
	}
	if os.Getenv("YURT_TEST_SLOW") == "" {
		t.Skip("too slow for CI without KVM: run `make test-slow`")
	}
}

// VMM names the VMM under test.
func VMM() string { return cmp.Or(os.Getenv("YURT_TEST_VMM"), "qemu") }

// Template names the template of the stacks' pools.
func Template() string { return cmp.Or(os.Getenv("YURT_TEST_TEMPLATE"), "base") }

func Binary(name string) string { return filepath.Join(os.Getenv(binVar), name) }

// RepoPath joins elem to the repository's root, or to the working directory when there is no repository.
func RepoPath(elem ...string) string {
	start, _ := os.Getwd()
	for dir := start; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return filepath.Join(dir, filepath.Join(elem...))
		}
	}
	return filepath.Join(start, filepath.Join(elem...))
}

// runOutside does what needs the real network, then runs the tests where there is none.
func runOutside() (int, error) {
	if err := prepareBinaries(); err != nil {
		return 1, err
	}
	runDir, err := os.MkdirTemp("", "yurt-e2e-")
	if err != nil {
		return 1, err
	}
	// VMMs and the tests' servers run as other users.
	if err := os.Chmod(runDir, 0o755); err != nil {
		return 1, err
	}
	if err := prepare(runDir); err != nil {
		return 1, errors.Join(err, os.RemoveAll(runDir))
	}
	cmd, err := again(roleInit)
	if err != nil {
		return 1, err
	}
	cmd.Env = append(cmd.Env, runDirVar+"="+runDir)
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWNET | syscall.CLONE_NEWNS,
		Pdeathsig:  syscall.SIGTERM,
	}
	// The death signal follows the thread that forked.
	runtime.LockOSThread()
	if err := cmd.Start(); err != nil {
		return 1, errors.Join(fmt.Errorf("entering new namespaces: %w", err), os.RemoveAll(runDir))
	}
	forwardSignals(cmd.Process)
	err = cmd.Wait()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.Exited() {
		return exit.ExitCode(), nil
	}
	return 0, err
}

func prepareBinaries() error {
	dir := os.Getenv(binVar)
	if dir == "" {
		dir = RepoPath("bin")
		build := exec.Command("go", "build", "-buildvcs=false", "-o", dir+"/", "./cmd/...")
		build.Dir, build.Env = RepoPath(), append(os.Environ(), "CGO_ENABLED=0")
		if out, err := build.CombinedOutput(); err != nil {
			return fmt.Errorf("building yurt: %w\n%s", err, out)
		}
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	path := dir + ":" + os.Getenv("PATH") + ":" + RepoPath(".cache", "bin")
	return errors.Join(os.Setenv(binVar, dir), os.Setenv("PATH", path))
}

// again returns this very command line in another role.
func again(role string) (*exec.Cmd, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(self, os.Args[1:]...)
	cmd.Env = append(os.Environ(), roleVar+"="+role)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	return cmd, nil
}

func forwardSignals(to *os.Process) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)
	go func() {
		for s := range signals {
			_ = to.Signal(s)
		}
	}()
}

// preparation is work that needs the real network, with the names of the tests that it is for.
type preparation struct {
	do    func(runDir string) error
	tests []string
}

var preparations []preparation

// Prepare has do called before the tests lose the network, if one of them is to run. runDir goes with the run. Call it from init.
func Prepare(do func(runDir string) error, tests ...string) {
	preparations = append(preparations, preparation{do, tests})
}

// NeedsImage is Prepare for the image of another built-in template.
func NeedsImage(name string, tests ...string) {
	Prepare(func(string) error { return buildImage(name) }, tests...)
}

// willRun judges a top-level test by -test.run, -test.skip and Slow.
func willRun(test string) bool {
	run, _, _ := strings.Cut(flag.Lookup("test.run").Value.String(), "/")
	skip := flag.Lookup("test.skip").Value.String()
	chosen, err := regexp.MatchString(run, test)
	skipped, _ := regexp.MatchString(skip, test)
	tooSlow := strings.HasPrefix(test, "TestSlow") && os.Getenv("YURT_TEST_SLOW") == ""
	return (chosen || err != nil) && (skip == "" || !skipped) && !tooSlow
}

// prepare does what the tests, which have no network, could not.
func prepare(runDir string) error {
	err := cmp.Or(buildImage(Template()), buildImage("slim"))
	for _, p := range preparations {
		if err == nil && slices.ContainsFunc(p.tests, willRun) {
			err = p.do(runDir)
		}
	}
	return err
}

func buildImage(name string) error {
	store := template.NewStore(template.Config{Agent: Binary("yurt-guest")})
	_, err := store.Image(context.Background(), name, func(step string) { fmt.Fprintln(os.Stderr, "e2e:", step) })
	return err
}
