//go:build linux

package files

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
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
			erase(path)
		}
		return nil
	})
	return os.RemoveAll(path)
}

// erase empties a file only after its last name has gone. Until then another VM may link to it.
func erase(path string) {
	file, err := os.OpenFile(path, os.O_WRONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return
	}
	defer func() { _ = file.Close() }()
	_ = os.Remove(path)
	if info, err := file.Stat(); err == nil && info.Sys().(*syscall.Stat_t).Nlink == 0 {
		_ = file.Truncate(0)
	}
}

// Span is a range of bytes. A list of spans is in order, and none overlaps another.
type Span struct{ Start, End int64 }

// Extend adds a span that starts no earlier than the list's last one.
func Extend(spans []Span, s Span) []Span {
	if last := len(spans) - 1; last >= 0 && s.Start <= spans[last].End {
		spans[last].End = max(spans[last].End, s.End)
		return spans
	}
	return append(spans, s)
}

// Union takes spans in any order.
func Union(a, b []Span) (spans []Span) {
	all := slices.Concat(a, b)
	slices.SortFunc(all, func(a, b Span) int { return cmp.Compare(a.Start, b.Start) })
	for _, s := range all {
		spans = Extend(spans, s)
	}
	return spans
}

// Subtract returns what is in a and not in b.
func Subtract(a, b []Span) (spans []Span) {
	for _, s := range a {
		for ; len(b) > 0 && b[0].Start < s.End; b = b[1:] {
			if b[0].Start > s.Start {
				spans = append(spans, Span{s.Start, b[0].Start})
			}
			s.Start = max(s.Start, b[0].End)
			if b[0].End > s.End {
				break
			}
		}
		if s.Start < s.End {
			spans = append(spans, s)
		}
	}
	return spans
}

// DataSpans lists the pages in a file's first size bytes that are not holes.
func DataSpans(file *os.File, size int64) (spans []Span, err error) {
	for offset := int64(0); offset < size; {
		start, err := file.Seek(offset, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) || err == nil && start >= size {
			break // only a hole is left
		}
		if err != nil {
			return nil, err
		}
		end, err := file.Seek(start, unix.SEEK_HOLE)
		if err != nil {
			return nil, err
		}
		offset = min(pageAbove(max(end, start+1)), size)
		spans = Extend(spans, Span{pageBelow(start), offset})
	}
	// A file that was cut short must not pass for one with holes.
	if info, err := file.Stat(); err != nil {
		return nil, err
	} else if info.Size() < size {
		return nil, fmt.Errorf("%s has %d bytes, not %d", file.Name(), info.Size(), size)
	}
	return spans, nil
}

func pageBelow(offset int64) int64 { return offset &^ (PageSize - 1) }
func pageAbove(offset int64) int64 { return pageBelow(offset + PageSize - 1) }

// Writer takes a run of bytes, and does not keep data.
type Writer = func(offset int64, data []byte) error

// Runs gives write all but the holes of a file, in order.
func Runs(ctx context.Context, file *os.File, write Writer) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	spans, err := DataSpans(file, info.Size())
	if err != nil {
		return err
	}
	return ReadSpans(ctx, file, spans, write)
}

// ReadSpans gives write those parts of src.
func ReadSpans(ctx context.Context, src io.ReaderAt, spans []Span, write Writer) error {
	buffer := make([]byte, chunkSize)
	for _, s := range spans {
		for offset := s.Start; offset < s.End; offset += chunkSize {
			if err := ctx.Err(); err != nil {
				return err
			}
			chunk := buffer[:min(chunkSize, s.End-offset)]
			if err := readFull(src, chunk, offset); err != nil {
				return err
			}
			if err := write(offset, chunk); err != nil {
				return err
			}
		}
	}
	return nil
}

func readFull(src io.ReaderAt, data []byte, offset int64) error {
	if n, err := src.ReadAt(data, offset); n < len(data) {
		return fmt.Errorf("read %d bytes at %d: %w", len(data), offset, err)
	}
	return nil
}
