// Package flock takes locks on files, which the kernel frees when the process dies.
package flock

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Open opens path with flag, and locks it as how says until the file is closed.
// With unix.LOCK_NB, a lock that is taken gives unix.EWOULDBLOCK.
func Open(path string, flag, how int) (*os.File, error) {
	file, err := os.OpenFile(path, flag, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), how); err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("locking %s: %w", path, err)
	}
	return file, nil
}
