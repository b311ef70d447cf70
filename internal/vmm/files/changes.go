//go:build linux

// Package files makes what a VM keeps on disk, alike for every VMM: its writable disk and its snapshots, all sparse.
package files

import (
	"bytes"
	"context"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Changes gives write each page of now that differs from before's. Neither file may
// be in use. Blocks that the two share through a reflink are not read.
func Changes(ctx context.Context, before, now *os.File, size int64, write Writer) error {
	shared := sharedSpans(sharedExtents(before), sharedExtents(now))
	had, err := DataSpans(before, size)
	if err != nil {
		return err
	}
	has, err := DataSpans(now, size)
	if err != nil {
		return err
	}
	old := make([]byte, chunkSize)
	return ReadSpans(ctx, now, Subtract(Union(had, has), shared), func(offset int64, data []byte) error {
		if err := readFull(before, old[:len(data)], offset); err != nil {
			return err
		}
		var changed []Span
		for start := 0; start < len(data); start += PageSize {
			if end := min(start+PageSize, len(data)); !bytes.Equal(data[start:end], old[start:end]) {
				changed = Extend(changed, Span{int64(start), int64(end)})
			}
		}
		for _, s := range changed {
			if err := write(offset+s.Start, data[s.Start:s.End]); err != nil {
				return err
			}
		}
		return nil
	})
}

// sharedSpans lists the whole pages that both files keep in the same blocks.
func sharedSpans(a, b []extent) (spans []Span) {
	for len(a) > 0 && len(b) > 0 {
		x, y := a[0], b[0]
		both := Span{pageAbove(max(x.logical, y.logical)), pageBelow(min(x.end(), y.end()))}
		if both.Start < both.End && x.physical-x.logical == y.physical-y.logical {
			spans = Extend(spans, both)
		}
		if x.end() < y.end() {
			a = a[1:]
		} else {
			b = b[1:]
		}
	}
	return spans
}

// These are from linux/fiemap.h.
const (
	ioctlFiemap  = 0xc020660b
	extentLast   = 0x1
	extentShared = 0x2000
)

type extent struct {
	logical, physical, length int64
	_                         [2]uint64
	flags                     uint32
	_                         [3]uint32
}

func (e extent) end() int64 { return e.logical + e.length }

type fiemap struct {
	start, length              int64
	flags, mapped, capacity, _ uint32
	extents                    [512]extent
}

// sharedExtents lists the plain extents that a file shares with any other. To leave
// one out only costs a comparison, so an error just ends the list.
func sharedExtents(file *os.File) (extents []extent) {
	_ = eachExtent(file, func(e extent) {
		if e.flags&^extentLast == extentShared {
			extents = append(extents, e)
		}
	})
	return extents
}

// Allocated lists the parts of a file that have blocks, written or not, and where on the device those blocks are.
func Allocated(file *os.File) (inFile, onDevice []Span, _ error) {
	err := eachExtent(file, func(e extent) {
		inFile = Extend(inFile, Span{e.logical, e.end()})
		onDevice = append(onDevice, Span{e.physical, e.physical + e.length})
	})
	return inFile, Union(onDevice, nil), err
}

func eachExtent(file *os.File, visit func(extent)) error {
	request := new(fiemap)
	for start := int64(0); ; start = request.extents[request.mapped-1].end() {
		request.start, request.length, request.capacity = start, 1<<62, uint32(len(request.extents))
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, file.Fd(), ioctlFiemap, uintptr(unsafe.Pointer(request))); errno != 0 {
			return os.NewSyscallError("fiemap", errno)
		}
		if request.mapped == 0 {
			return nil
		}
		for _, e := range request.extents[:request.mapped] {
			visit(e)
		}
	}
}
