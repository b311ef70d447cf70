package server

import (
	"os"
	"sync"

	"github.com/fsnotify/fsnotify"
	"golang.org/x/sys/unix"
)

// barrier tells when a watch has handled all that has happened so far. The kernel keeps a watch's events in order,
// so the barrier causes one more, on a file that no program sees, and waits for that one.
type barrier struct {
	file *os.File
	name string // of its events

	turn   sync.Mutex
	passed chan struct{} // closed when the watch has ended
}

func newBarrier(notify *fsnotify.Watcher) (*barrier, error) {
	fd, err := unix.MemfdCreate("barrier", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	b := &barrier{file: os.NewFile(uintptr(fd), "barrier"), passed: make(chan struct{}, 1)}
	b.name = descriptorPath(b.file)
	if err := notify.Add(b.name); err != nil {
		b.close()
		return nil, err
	}
	return b, nil
}

func (b *barrier) wait() {
	b.turn.Lock()
	defer b.turn.Unlock()
	if b.file.Chmod(0o600) == nil {
		<-b.passed
	}
}

// takes reports whether an event is the barrier's own.
func (b *barrier) takes(event fsnotify.Event) bool {
	if event.Name != b.name {
		return false
	}
	select {
	case b.passed <- struct{}{}:
	default:
	}
	return true
}

func (b *barrier) close() {
	close(b.passed)
	_ = b.file.Close()
}
