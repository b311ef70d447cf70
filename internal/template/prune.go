package template

import (
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Each build first makes room. Removing a file never harms a running VM, which holds it open.
const (
	// maxIdle is how long an entry stays unused.
	maxIdle = 14 * 24 * time.Hour
	// minIdle protects an entry that was just handed to a caller, however many there are.
	minIdle = 10 * time.Minute
	// maxEntries is how many of the most recently used entries stay.
	maxEntries = 16
)

// entryPattern keeps pruning away from whatever else an operator has in the directory.
var entryPattern = regexp.MustCompile(`^[a-z0-9][a-z0-9-]*-[0-9a-f]{16}$`)

// pruneImages spares the current images, which take minutes and a network to build again.
func (s *Store) pruneImages() {
	current := []string{interpreterPackagesEntry()}
	for _, name := range Names() {
		current = append(current, imageEntry(name))
	}
	warnIf(s.images.prune(time.Now(), current))
}

func (s *Store) pruneSnapshots() { warnIf(s.snapshots.prune(time.Now(), nil)) }

func warnIf(err error) {
	if err != nil {
		slog.Warn("cannot remove old templates", "error", err)
	}
}

// Sweep removes what killed builds have left: their files, VMs and network namespaces.
// It leaves alone the builds that are running, in this process or another.
func (s *Store) Sweep() error { return errors.Join(s.images.sweep(), s.snapshots.sweep()) }

func (c cache) sweep() error {
	files, err := os.ReadDir(c.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, file := range files {
		if name, ok := strings.CutPrefix(file.Name(), scratchPrefix); ok && entryPattern.MatchString(name) {
			err = errors.Join(err, c.unlessBusy(name, func() error { return c.removeScratch(name) }))
		}
	}
	return err
}

// prune removes the entries that are idle or too many, but for those to keep.
func (c cache) prune(now time.Time, keep []string) error {
	files, err := os.ReadDir(c.dir)
	if err != nil {
		return err
	}
	var entries []fs.FileInfo
	for _, file := range files {
		if info, err := file.Info(); err == nil && info.IsDir() && entryPattern.MatchString(info.Name()) && !slices.Contains(keep, info.Name()) {
			entries = append(entries, info)
		}
	}
	slices.SortFunc(entries, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	err = c.sweep()
	for rank, info := range entries {
		if idle := now.Sub(info.ModTime()); idle > maxIdle || rank >= maxEntries && idle > minIdle {
			err = errors.Join(err, c.unlessBusy(info.Name(), func() error { return c.remove(info) }))
		}
	}
	return err
}

// remove removes an entry, unless it has been used since it was listed.
func (c cache) remove(listed fs.FileInfo) error {
	dir := filepath.Join(c.dir, listed.Name())
	if info, err := os.Stat(dir); err != nil || !info.ModTime().Equal(listed.ModTime()) {
		return nil
	}
	return c.discard(listed.Name())
}

func (c cache) discard(name string) error {
	dir := filepath.Join(c.dir, name)
	// The manifest goes first, so that a half-removed entry counts as missing.
	if err := os.RemoveAll(filepath.Join(dir, manifestFile)); err != nil {
		return err
	}
	return os.RemoveAll(dir)
}

func (c cache) unlessBusy(name string, do func() error) error {
	unlock, err := c.tryLock(name)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return nil
	} else if err != nil {
		return err
	}
	defer unlock()
	return do()
}

// Prune removes the images and snapshots that have long been unused. A build does that too.
func (s *Store) Prune() {
	for dir, prune := range map[string]func(){s.images.dir: s.pruneImages, s.snapshots.dir: s.pruneSnapshots} {
		if _, err := os.Stat(dir); err == nil {
			prune()
		}
	}
}
