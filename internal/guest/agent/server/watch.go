package server

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"connectrpc.com/connect"
	"github.com/fsnotify/fsnotify"
	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/guest/envd/filesystempb"
)

const (
	maxWatchedDirs   = 16384
	maxPendingEvents = 8192
)

var eventTypes = []struct {
	op   fsnotify.Op
	kind filesystempb.EventType
}{
	{fsnotify.Create, filesystempb.EventType_EVENT_TYPE_CREATE},
	{fsnotify.Write, filesystempb.EventType_EVENT_TYPE_WRITE},
	{fsnotify.Chmod, filesystempb.EventType_EVENT_TYPE_CHMOD},
	{fsnotify.Rename, filesystempb.EventType_EVENT_TYPE_RENAME},
	{fsnotify.Remove, filesystempb.EventType_EVENT_TYPE_REMOVE},
}

var errOverflow = refuse(connect.CodeOutOfRange,
	"the watch has stopped, because more than %d events were waiting to be read; read them sooner, or watch less", maxPendingEvents)

// watch queues the changes under a directory. Rather than lose some in silence, it fails.
type watch struct {
	root    string // with links resolved
	named   string // as the caller knows it
	request *filesystempb.WatchRequest
	notify  *fsnotify.Watcher
	barrier *barrier
	dirs    map[string]bool
	// rewriting has the directories in which a file is being renamed over the one that it rewrites.
	rewriting map[string]bool

	events chan *filesystempb.Event // closed when the watch has ended
	err    error                    // why; set before that
}

func startWatch(path string, request *filesystempb.WatchRequest) (*watch, error) {
	if err := requireDir(path); err != nil {
		return nil, err
	}
	if isNetworkMount(path) && !request.GetAllowNetworkMounts() {
		return nil, invalid("%q is on a network mount, where events are unreliable; allow network mounts to watch it anyway", path)
	}
	root, err := filepath.EvalSymlinks(path)
	if err != nil {
		return nil, err
	}
	w := &watch{root: root, named: path, request: request, dirs: map[string]bool{}, rewriting: map[string]bool{}, events: make(chan *filesystempb.Event, maxPendingEvents)}
	if w.notify, err = fsnotify.NewWatcher(); err != nil {
		return nil, err
	}
	if err = w.add(root, false); err == nil {
		w.barrier, err = newBarrier(w.notify)
	}
	if err != nil {
		w.stop()
		return nil, err
	}
	go func() {
		w.err = w.run()
		w.stop()
		close(w.events)
		w.barrier.close()
	}()
	return w, nil
}

var networkMagics = []int64{unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC, unix.FUSE_SUPER_MAGIC}

func isNetworkMount(path string) bool {
	var stat unix.Statfs_t
	return unix.Statfs(path, &stat) == nil && slices.Contains(networkMagics, stat.Type)
}

func (w *watch) stop() { _ = w.notify.Close() } // closing an inotify descriptor cannot fail

// add watches a directory and, if the watch is recursive, those under it. A new directory may have
// been filled before it was watched, so announce reports what is in it as created.
func (w *watch) add(dir string, announce bool) error {
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil //nolint:nilerr // it has gone again, which is an event of its own
		}
		if path != dir && isStaging(entry.Name()) {
			if entry.IsDir() {
				return fs.SkipDir
			}
			return nil
		}
		if announce && path != dir {
			if err := w.emit(path, fsnotify.Create); err != nil {
				return err
			}
		}
		if !entry.IsDir() {
			return nil
		}
		w.dirs[path] = true
		switch err := w.notify.Add(path); {
		case len(w.dirs) > maxWatchedDirs, errors.Is(err, syscall.ENOSPC):
			return refuse(connect.CodeOutOfRange, "%q has too many directories to watch; watch a smaller one", w.named)
		case err != nil && !errors.Is(err, fs.ErrNotExist):
			return err
		case !w.request.GetRecursive():
			return fs.SkipAll
		}
		return nil
	})
}

// forget stops watching a tree that was removed or moved, whose paths are no longer true.
func (w *watch) forget(dir string) {
	for path := range w.dirs {
		if path == dir || strings.HasPrefix(path, dir+"/") {
			delete(w.dirs, path)
			_ = w.notify.Remove(path) // the kernel may have dropped it already
		}
	}
}

func (w *watch) run() error {
	for {
		select {
		case event, open := <-w.notify.Events:
			if !open {
				return nil
			}
			if err := w.handle(event); err != nil {
				return err
			}
		case err := <-w.notify.Errors:
			if errors.Is(err, fsnotify.ErrEventOverflow) {
				return errOverflow
			}
			return err
		}
	}
}

// hides reports whether an event only shows how the agent replaces a file in one step.
func (w *watch) hides(event fsnotify.Event) bool {
	switch dir, name := filepath.Split(event.Name); {
	case isStaging(name):
		// A rename locks its directory, so the next creation there is its second half. The kernel
		// reports the first half only for a rename that succeeds.
		if event.Has(fsnotify.Rename) && strings.HasPrefix(name, rewritePrefix) {
			w.rewriting[dir] = true
		}
		return true
	case event.Has(fsnotify.Create):
		defer delete(w.rewriting, dir)
		return w.rewriting[dir]
	}
	return event.Has(fsnotify.Write|fsnotify.Chmod) && isUnnamed(event.Name)
}

func (w *watch) handle(event fsnotify.Event) error {
	if w.barrier.takes(event) || w.hides(event) {
		return nil
	}
	if err := w.emit(event.Name, event.Op); err != nil || !w.request.GetRecursive() {
		return err
	}
	if event.Has(fsnotify.Remove|fsnotify.Rename) && w.dirs[event.Name] {
		w.forget(event.Name)
	}
	if event.Has(fsnotify.Create) {
		return w.add(event.Name, true)
	}
	return nil
}

func (w *watch) emit(path string, op fsnotify.Op) error {
	name, err := filepath.Rel(w.root, path)
	if err != nil {
		return nil //nolint:nilerr // fsnotify gives no name to the last events of a forgotten directory
	}
	for _, t := range eventTypes {
		if !op.Has(t.op) {
			continue
		}
		event := &filesystempb.Event{Name: text(name), Type: t.kind}
		if w.request.GetIncludeEntry() && !t.op.Has(fsnotify.Remove|fsnotify.Rename) {
			event.Entry, _ = newDescriber().describe(filepath.Join(w.named, name)) // none if it has gone again
		}
		select {
		case w.events <- event:
		default:
			return errOverflow
		}
	}
	return nil
}

// failure is the error of a watch whose events have been closed.
func (w *watch) failure() error {
	if w.err == nil {
		return refuse(connect.CodeNotFound, "the watch was stopped")
	}
	return classify(w.err)
}
