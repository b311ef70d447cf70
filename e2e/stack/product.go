package stack

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/driver"
	"github.com/yurt-sandbox/yurt/internal/dev"
	"github.com/yurt-sandbox/yurt/internal/template"
)

// imageUsers has the names of the tests that need each of the other built-in templates.
var imageUsers = map[string][]string{}

// NeedsImage has a template's image built if one of the tests is to run. Call it from init.
func NeedsImage(template string, tests ...string) {
	imageUsers[template] = append(imageUsers[template], tests...)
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

// prepareImages builds what the tests, which have no network, could not.
func prepareImages() error {
	store := template.NewStore(template.Config{Agent: Binary("yurt-guest")})
	names := slices.Compact([]string{Template(), "slim"})
	for name, tests := range imageUsers {
		if slices.ContainsFunc(tests, willRun) {
			names = append(names, name)
		}
	}
	for _, name := range names {
		if _, err := store.Image(context.Background(), name, func(step string) { fmt.Fprintln(os.Stderr, "e2e:", step) }); err != nil {
			return err
		}
	}
	return nil
}

// shareSnapshots lets a new stack use the template snapshots that earlier ones of this run made.
func shareSnapshots(dataDir string) error {
	shared, own := filepath.Join(os.Getenv(runDirVar), "templates"), driver.SnapshotDir(filepath.Join(dataDir, "node"))
	return errors.Join(
		os.WriteFile(filepath.Join(dataDir, dev.LockName), nil, 0o600),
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
	locks, err := filepath.Glob(filepath.Join(runDir, "s*", dev.LockName))
	for _, lock := range locks {
		err = errors.Join(err, dev.Sweep(context.Background(), filepath.Dir(lock)))
	}
	return err
}
