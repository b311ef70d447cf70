package stack

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/dev"
)

// runInit is PID 1 of the tests' namespaces. However the tests end, it removes what
// namespaces do not contain (cgroups and files), and its own exit ends every process.
func runInit() (int, error) {
	// Whoever reads our output may be gone, and that must not cut the clean-up short.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	runDir := os.Getenv(runDirVar)
	if err := furnish(runDir); err != nil {
		return 1, errors.Join(err, os.RemoveAll(runDir))
	}
	tests, err := again(roleTests)
	if err != nil {
		return 1, err
	}
	if err := tests.Start(); err != nil {
		return 1, err
	}
	forwardSignals(tests.Process)
	exit := make(chan int)
	go reap(tests.Process.Pid, exit)
	status := <-exit

	if err := sweep(runDir); err != nil {
		return status, err
	}
	if os.Getenv("YURT_TEST_KEEP") != "" {
		fmt.Fprintln(os.Stderr, "e2e: kept", runDir)
		return status, nil
	}
	return status, os.RemoveAll(runDir)
}

// reap collects every orphan, and reports the status of one process.
func reap(pid int, exit chan<- int) {
	for {
		var status unix.WaitStatus
		got, err := unix.Wait4(-1, &status, 0, nil)
		switch {
		case errors.Is(err, unix.ECHILD):
			return
		case got == pid && status.Exited():
			exit <- status.ExitStatus()
		case got == pid:
			exit <- 128 + int(status.Signal())
		}
	}
}

// furnish makes the empty namespaces fit to live in.
func furnish(runDir string) error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("making mounts private: %w", err)
	}
	if err := unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return fmt.Errorf("mounting /proc: %w", err)
	}
	// This keeps `yurt env` in the tests, and outside them, to the stacks of its own side.
	if err := os.MkdirAll(dev.RunningDir, 0o755); err != nil {
		return err
	}
	if err := unix.Mount("tmpfs", dev.RunningDir, "tmpfs", 0, "mode=755"); err != nil {
		return err
	}
	for path, text := range map[string]string{
		"/etc/resolv.conf":   "nameserver " + Resolver.String() + "\n",
		"/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
	} {
		if err := cover(path, filepath.Join(runDir, filepath.Base(path)), text); err != nil {
			return err
		}
	}
	// The user's own settings must not steer a test to a real service.
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); steersClients(name) {
			if err := os.Unsetenv(name); err != nil {
				return err
			}
		}
	}
	lo, err := netlink.LinkByName("lo")
	if err != nil {
		return err
	}
	return netlink.LinkSetUp(lo)
}

func steersClients(name string) bool {
	prefix, _, _ := strings.Cut(name, "_")
	switch prefix {
	case "NOMAD", "VAULT", "E2B":
		return true
	case "YURT":
		return !strings.HasPrefix(name, "YURT_TEST_")
	}
	return strings.HasSuffix(strings.ToUpper(name), "_PROXY")
}

// cover gives path another content, in this mount namespace alone.
func cover(path, backing, text string) error {
	if _, err := os.Stat(path); errors.Is(err, os.ErrNotExist) {
		return nil
	}
	if err := os.WriteFile(backing, []byte(text), 0o644); err != nil {
		return err
	}
	if err := unix.Mount(backing, path, "", unix.MS_BIND, ""); err != nil {
		return fmt.Errorf("covering %s: %w", path, err)
	}
	return nil
}

// sweep cleans up after stacks that were killed, or are still stopping because the tests were.
func sweep(runDir string) error {
	locks, err := filepath.Glob(filepath.Join(runDir, "s*", dev.LockName))
	for _, lock := range locks {
		err = errors.Join(err, dev.Sweep(context.Background(), filepath.Dir(lock)))
	}
	return err
}
