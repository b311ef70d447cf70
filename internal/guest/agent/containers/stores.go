// Package containers gives a container engine in the guest, such as Docker, what it needs to work with no set-up.
package containers

import (
	"bufio"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/guest/agent/control"
	"github.com/yurt-sandbox/yurt/internal/guest/agent/tarball"
)

// stores are where Docker, containerd and Podman keep images and containers, under /var/lib.
// They mount overlays there, which cannot be written on top of another overlay, as the guest's root is.
var stores = []string{"docker", "containerd", "containers"}

// MountStores puts the stores straight on the writable disk, whose root is open. It returns their sources, by their paths.
func MountStores(disk *os.File) (map[string]string, error) {
	mounted := map[string]string{}
	lib, err := filepath.EvalSymlinks("/var/lib")
	if err != nil {
		return mounted, nil // an image without it has no engine
	}
	for _, name := range stores {
		path, source := filepath.Join(lib, name), fmt.Sprintf("/proc/self/fd/%d/stores/%s", disk.Fd(), name)
		if _, err := os.Stat(source); err != nil {
			if made, err := create(path, source); err != nil {
				return nil, fmt.Errorf("%s: %w; the template's containers and images must fit on the sandbox's disk", path, err)
			} else if !made {
				continue
			}
		}
		// A guest that boots from its disk may have lost the directory, and must still come up.
		if err := errors.Join(os.MkdirAll(path, 0o755), unix.Mount(source, path, "", unix.MS_BIND, "")); err != nil {
			slog.Warn("a store of containers is not mounted", "path", path, "error", err)
			continue
		}
		mounted[path] = source
	}
	return mounted, wrapRuncOnFirstUse(mounted)
}

// create makes a store with what the template has of it. It makes none that would hide other files, or on a full disk.
func create(path, source string) (made bool, _ error) {
	if info, err := os.Lstat(path); err == nil && !info.IsDir() {
		return false, nil
	}
	entries, _ := os.ReadDir(path)
	archived := len(entries) == 1 && entries[0].Name() == control.StoreArchive
	if len(entries) > 0 && !archived {
		return false, nil
	}
	// A new time brings the directory onto the writable disk, which is where an export looks for changes.
	err := errors.Join(os.MkdirAll(path, 0o755), os.Chtimes(path, time.Time{}, time.Now()))
	if err == nil { // the next boot mounts any source that it finds
		err = os.MkdirAll(source, 0o755)
	}
	if !archived {
		return err == nil, nil
	} else if err != nil {
		return false, err
	}
	archive, err := os.Open(filepath.Join(path, control.StoreArchive))
	if err != nil {
		return false, err
	}
	defer archive.Close()
	return true, tarball.Unpack(bufio.NewReaderSize(archive, 256<<10), source)
}

// wrapRuncOnFirstUse waits until an engine writes to its store, which it does long before it runs
// a container. Until then the guest should not look as if it had a runc.
func wrapRuncOnFirstUse(mounted map[string]string) error {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return err
	}
	for _, source := range mounted {
		if entries, _ := os.ReadDir(source); len(entries) > 0 {
			wrapRunc()
		}
		if _, err := unix.InotifyAddWatch(fd, source, unix.IN_CREATE); err != nil {
			return err
		}
	}
	go func() {
		events := os.NewFile(uintptr(fd), "inotify")
		defer events.Close()
		_, _ = events.Read(make([]byte, unix.SizeofInotifyEvent+unix.NAME_MAX+1))
		wrapRunc()
	}()
	return nil
}
