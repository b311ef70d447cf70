// Package atomicfile replaces a file so that a reader finds the old content or the new, never a part.
package atomicfile

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// Write replaces the file, and the change survives a power cut.
func Write(path string, data []byte, perm fs.FileMode) error {
	if err := replace(path, data, perm, (*os.File).Sync); err != nil {
		return err
	}
	return SyncDir(filepath.Dir(path))
}

// WriteVolatile replaces the file without waiting for the disk. It suits state
// that must outlive this process but means nothing after a reboot.
func WriteVolatile(path string, data []byte, perm fs.FileMode) error {
	return replace(path, data, perm, func(*os.File) error { return nil })
}

// WriteJSON is Write for the JSON of value.
func WriteJSON(path string, value any, perm fs.FileMode) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return Write(path, data, perm)
}

// WriteVolatileJSON is WriteVolatile for the JSON of value.
func WriteVolatileJSON(path string, value any, perm fs.FileMode) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return WriteVolatile(path, data, perm)
}

// SyncDir makes renames and removals in dir survive a power cut.
func SyncDir(dir string) error {
	d, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}

func replace(path string, data []byte, perm fs.FileMode, flush func(*os.File) error) error {
	temp, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".*")
	if err != nil {
		return err
	}
	_, err = temp.Write(data)
	if err = errors.Join(err, temp.Chmod(perm), flush(temp), temp.Close()); err == nil {
		err = os.Rename(temp.Name(), path)
	}
	if err != nil {
		_ = os.Remove(temp.Name())
	}
	return err
}
