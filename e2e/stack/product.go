package stack

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/driver"
	"github.com/yurt-sandbox/yurt/internal/dev"
	"github.com/yurt-sandbox/yurt/internal/template"
)

// prepareImages builds what the tests, which have no network, could not.
func prepareImages() error {
	store := template.NewStore(template.Config{Agent: Binary("yurt-guest")})
	for _, name := range slices.Compact([]string{Template(), "slim"}) {
		if _, err := store.Image(context.Background(), name, func(step string) { fmt.Fprintln(os.Stderr, "e2e:", step) }); err != nil {
			return err
		}
	}
	return nil
}

// lockName marks a directory as a stack's.
const lockName = "yurt-dev.lock"

// shareSnapshots lets a new stack use the template snapshots that earlier ones of this run made.
func shareSnapshots(dataDir string) error {
	shared, own := filepath.Join(os.Getenv(runDirVar), "templates"), driver.SnapshotDir(filepath.Join(dataDir, "node"))
	return errors.Join(
		os.WriteFile(filepath.Join(dataDir, lockName), nil, 0o600),
		os.MkdirAll(shared, 0o700), os.MkdirAll(filepath.Dir(own), 0o700), os.Symlink(shared, own))
}

// hideOtherStacks keeps `yurt env` in the tests, and outside them, to the stacks of its own side.
func hideOtherStacks() error {
	if err := os.MkdirAll(dev.RunningDir, 0o755); err != nil {
		return err
	}
	return unix.Mount("tmpfs", dev.RunningDir, "tmpfs", 0, "mode=755")
}

// sweep cleans up after stacks that were killed, or are still stopping because the tests were.
func sweep(runDir string) error {
	locks, err := filepath.Glob(filepath.Join(runDir, "s*", lockName))
	for _, lock := range locks {
		err = errors.Join(err, dev.Sweep(context.Background(), filepath.Dir(lock)))
	}
	return err
}
