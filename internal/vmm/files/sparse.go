//go:build linux

package files

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

const (
	pageSize  = 4096
	chunkSize = 256 << 10
)

var zeroPage [pageSize]byte

// clone fills the empty file dst with the first size bytes of src: by a reflink
// where the file system has them, else by copying what is not a hole.
func clone(ctx context.Context, dst, src *os.File, size int64) error {
	if unix.IoctlFileClone(int(dst.Fd()), int(src.Fd())) == nil {
		return dst.Truncate(size)
	}
	buffer := make([]byte, chunkSize)
	for offset := int64(0); offset < size; {
		start, err := src.Seek(offset, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			break // only a hole is left
		}
		if err != nil {
			return err
		}
		if offset, err = src.Seek(start, unix.SEEK_HOLE); err != nil {
			return err
		}
		if err := copyNonZero(ctx, dst, src, start, min(offset, size), buffer); err != nil {
			return err
		}
	}
	return dst.Truncate(size)
}

// copyNonZero copies the range from start to end, but for its pages of zeros.
func copyNonZero(ctx context.Context, dst io.WriterAt, src io.ReaderAt, start, end int64, buffer []byte) error {
	for offset := start; offset < end; offset += int64(len(buffer)) {
		if err := ctx.Err(); err != nil {
			return err
		}
		chunk := buffer[:min(int64(len(buffer)), end-offset)]
		if n, err := src.ReadAt(chunk, offset); n < len(chunk) {
			return err
		}
		for at := 0; at < len(chunk); {
			at += leadingPages(chunk[at:], true)
			length := leadingPages(chunk[at:], false)
			if _, err := dst.WriteAt(chunk[at:at+length], offset+int64(at)); err != nil {
				return err
			}
			at += length
		}
	}
	return nil
}

// leadingPages is the length of the run of pages at the start of data that are
// all zeros, or that are not.
func leadingPages(data []byte, zero bool) int {
	length := 0
	for length < len(data) {
		page := data[length:min(length+pageSize, len(data))]
		if bytes.Equal(page, zeroPage[:len(page)]) != zero {
			break
		}
		length += len(page)
	}
	return length
}
