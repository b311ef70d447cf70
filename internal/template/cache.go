package template

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/atomicfile"
	"github.com/yurt-sandbox/yurt/internal/flock"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

// formatVersion is the version of the layout of a cache's entries.
const formatVersion = 1

const (
	manifestFile  = "entry.json"
	scratchPrefix = ".build-"
	outDir        = "out" // in a scratch directory, what becomes the entry
	lockPrefix    = ".lock-"
	lockPoll      = 50 * time.Millisecond
)

// A cache is a directory of entries that several processes share. An entry is a directory that
// is built aside and renamed into place, and is never changed after. Its modification time is its last use.
type cache struct {
	dir string
	// release ends whatever a dead builder left running in its scratch directory. It may be nil.
	release func(scratch string) error
}

// An entry is a finished build.
type entry struct {
	Version int `json:"version"`
	// BuildID tells apart two builds of one recipe, whose bytes differ.
	BuildID string `json:"build_id"`
	dir     string
}

// buildFunc fills out. It may keep working files in scratch.
type buildFunc func(out, scratch string) error

// ensure returns the named entry, and builds it if it is missing. It calls waiting if another build holds it up.
func (c cache) ensure(ctx context.Context, name string, waiting func(), build buildFunc) (entry, error) {
	if found, err := c.use(name); !errors.Is(err, fs.ErrNotExist) {
		return found, err
	}
	if err := os.MkdirAll(c.dir, 0o755); err != nil {
		return entry{}, err
	}
	unlock, err := c.lock(ctx, name, waiting)
	if err != nil {
		return entry{}, err
	}
	defer unlock()
	if found, err := c.use(name); !errors.Is(err, fs.ErrNotExist) {
		return found, err
	}
	if err := errors.Join(c.build(name, build), c.removeScratch(name)); err != nil {
		return entry{}, err
	}
	return c.use(name)
}

// use reads an entry's manifest and records the use.
func (c cache) use(name string) (entry, error) {
	found := entry{dir: filepath.Join(c.dir, name)}
	data, err := os.ReadFile(filepath.Join(found.dir, manifestFile))
	if err != nil {
		return entry{}, err
	}
	if err := json.Unmarshal(data, &found); err != nil || found.Version != formatVersion {
		return entry{}, fmt.Errorf("%s is damaged or not of format %d; remove it, and it is built again", found.dir, formatVersion)
	}
	_ = os.Chtimes(found.dir, time.Time{}, time.Now()) // a cache on a read-only disk serves too
	return found, nil
}

func (c cache) build(name string, build buildFunc) error {
	if err := c.removeScratch(name); err != nil {
		return err
	}
	scratch := filepath.Join(c.dir, scratchPrefix+name)
	out := filepath.Join(scratch, outDir)
	if err := os.MkdirAll(out, 0o755); err != nil {
		return err
	}
	if err := build(out, scratch); err != nil {
		return err
	}
	manifest := entry{Version: formatVersion, BuildID: rand.Text()}
	if err := atomicfile.WriteJSON(filepath.Join(out, manifestFile), manifest, 0o644); err != nil {
		return err
	}
	if err := syncTree(out); err != nil {
		return err
	}
	// Only the remains of an entry, with no manifest, can be in the way.
	final := filepath.Join(c.dir, name)
	if err := os.RemoveAll(final); err != nil {
		return err
	}
	if err := os.Rename(out, final); err != nil {
		return err
	}
	return atomicfile.SyncDir(c.dir)
}

// removeScratch needs the entry's lock.
func (c cache) removeScratch(name string) error {
	scratch := filepath.Join(c.dir, scratchPrefix+name)
	if _, err := os.Lstat(scratch); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if c.release != nil {
		if err := c.release(scratch); err != nil {
			return err
		}
	}
	return os.RemoveAll(scratch)
}

func (c cache) lock(ctx context.Context, name string, waiting func()) (unlock func(), err error) {
	for first := true; ; first = false {
		if unlock, err = c.tryLock(name); !errors.Is(err, unix.EWOULDBLOCK) {
			return unlock, err
		}
		if first {
			waiting()
		}
		if err := wait.For(ctx, lockPoll); err != nil {
			return nil, err
		}
	}
}

// tryLock takes an entry's lock, which the kernel frees if this process dies. It fails with EWOULDBLOCK if the lock is taken.
func (c cache) tryLock(name string) (unlock func(), err error) {
	path := filepath.Join(c.dir, lockPrefix+name)
	file, err := flock.Open(path, os.O_CREATE|os.O_RDWR, unix.LOCK_EX|unix.LOCK_NB)
	if err != nil {
		return nil, err
	}
	if !isAt(file, path) {
		_ = file.Close()
		return nil, unix.EWOULDBLOCK // the last holder removed this file, so it locks nothing
	}
	return func() {
		_ = os.Remove(path)
		_ = file.Close()
	}, nil
}

func isAt(file *os.File, path string) bool {
	open, openErr := file.Stat()
	named, namedErr := os.Stat(path)
	return openErr == nil && namedErr == nil && os.SameFile(open, named)
}

func syncTree(dir string) error {
	return filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return atomicfile.SyncDir(path) // it syncs a file just as well
	})
}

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
