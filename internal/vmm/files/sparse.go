//go:build linux

package files

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/snapshot/layer"
)

const (
	// PageSize is the unit of all that is compared, skipped or stored.
	PageSize  = layer.PageSize
	chunkSize = 256 << 10
)

// Create makes a file for its owner alone, and has fill write it.
func Create(path string, fill func(*os.File) error) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(fill(file), file.Close())
}

// Clone makes a file at path of the first size bytes of the one at source.
func Clone(ctx context.Context, path, source string, size int64) error {
	src, err := os.Open(source)
	if err != nil {
		return err
	}
	defer func() { _ = src.Close() }()
	return Create(path, func(dst *os.File) error { return clone(ctx, dst, src, size) })
}

// clone fills the empty file dst with the first size bytes of src: by a reflink
// where the file system has them, else by copying what is not a hole.
func clone(ctx context.Context, dst, src *os.File, size int64) error {
	if unix.IoctlFileClone(int(dst.Fd()), int(src.Fd())) == nil {
		return dst.Truncate(size)
	}
	spans, err := DataSpans(src, size)
	if err != nil {
		return err
	}
	return copySparse(ctx, dst, src, spans, size)
}

// copySparse gives dst its size first, or XFS would allocate ahead of each write.
func copySparse(ctx context.Context, dst *os.File, src io.ReaderAt, spans []Span, size int64) error {
	if err := dst.Truncate(size); err != nil {
		return err
	}
	return ReadSpans(ctx, src, spans, NonZero(func(offset int64, data []byte) error {
		_, err := dst.WriteAt(data, offset)
		return err
	}))
}

// WriteError reports whether the kernel has failed to store a write to the file, which it had accepted. Such
// data may read as zeros or as what was there before. It starts no writing, so call it after the file has been read.
func WriteError(file *os.File) error {
	if err := unix.SyncFileRange(int(file.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WAIT_BEFORE); err != nil {
		return &fs.PathError{Op: "write back", Path: file.Name(), Err: err}
	}
	return nil
}

// NonZero keeps pages of zeros from write.
func NonZero(write Writer) Writer {
	return func(offset int64, data []byte) error {
		for span, zero := range layer.Spans(data) {
			if !zero {
				if err := write(offset, span); err != nil {
					return err
				}
			}
			offset += int64(len(span))
		}
		return nil
	}
}

// Erase is os.RemoveAll, but the files' blocks are free when it returns. Those
// of a file that is only unlinked are freed later, or never while it is open.
func Erase(path string) error {
	// What cannot be emptied is still removed, and RemoveAll tells what cannot be.
	_ = filepath.WalkDir(path, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if info, err := entry.Info(); err == nil && info.Sys().(*syscall.Stat_t).Nlink == 1 {
				_ = os.Truncate(path, 0)
			}
			_ = os.Remove(path)
		}
		return nil
	})
	return os.RemoveAll(path)
}
