package control

import (
	"archive/tar"
	"io/fs"
	"os"

	"github.com/yurt-sandbox/yurt/internal/guest/agent/tarball"
)

// StoreArchive is the one file that a template has in the directory of a store. A store's own files cannot be in a layer:
// they are layers themselves, whose marks of deleted files the root's overlay would take for its own.
const StoreArchive = "yurt-store-v1.tar"

// isMounted reports whether a store's source is at path. Root can unmount it, and put other files there.
func isMounted(source, path string) bool {
	if source == "" {
		return false
	}
	there, _ := os.Stat(path)
	store, _ := os.Stat(source)
	return os.SameFile(there, store)
}

// store writes the directory that a store is mounted on, with the store's archive in it.
func (e *exporter) store(name, source string, dir *tar.Header, was fs.FileInfo) error {
	if entries, err := os.ReadDir(source); err != nil || len(entries) == 0 && was == nil {
		return err
	}
	// A file's size comes before its content. The processes are frozen, so both passes find the same.
	var size counter
	if err := tarball.Pack(&size, source); err != nil {
		return err
	}
	if err := e.write(dir, nil); err != nil {
		return err
	}
	if err := e.write(&tar.Header{Name: name[1:] + "/" + StoreArchive, Mode: 0o600, Size: int64(size)}, nil); err != nil {
		return err
	}
	return tarball.Pack(e.archive, source)
}

type counter int64

func (c *counter) Write(data []byte) (int, error) {
	*c += counter(len(data))
	return len(data), nil
}
