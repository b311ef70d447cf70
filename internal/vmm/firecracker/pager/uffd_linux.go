package pager

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"sort"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/snapshot/layer"
)

// These are from linux/userfaultfd.h.
const (
	ioctlCopy      = 0xc028aa03
	ioctlZeroPage  = 0xc020aa04
	eventPageFault = 0x12
	messageSize    = 32
)

// region is a part of the guest's memory, as Firecracker describes it.
type region struct {
	Address int64 `json:"base_host_virt_addr"`
	Offset  int64 `json:"offset"`
	Size    int64 `json:"size"`
}

// guestMemory is a target in Firecracker's address space. To fill a page wakes those who wait for it.
type guestMemory struct {
	uffd    int
	regions []region
}

// nextFault waits for the offset of a page that is missing.
func (g *guestMemory) nextFault() (int64, error) {
	var message [messageSize]byte
	for {
		if err := await(g.uffd); err != nil {
			return 0, err
		}
		if _, err := unix.Read(g.uffd, message[:]); err == nil {
			break
		} else if !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR) {
			return 0, os.NewSyscallError("read userfaultfd", err)
		}
	}
	// Only a balloon causes other events, and the guest has none.
	if message[0] != eventPageFault {
		return 0, fmt.Errorf("userfaultfd gave event %#x, which is no page fault", message[0])
	}
	address := int64(binary.NativeEndian.Uint64(message[16:])) &^ (layer.PageSize - 1)
	for _, r := range g.regions {
		if address >= r.Address && address-r.Address < r.Size {
			return r.Offset + address - r.Address, nil
		}
	}
	return 0, errors.New("a page fault is outside the guest's memory")
}

func (g *guestMemory) WriteAt(data []byte, offset int64) (int, error) {
	var pinned runtime.Pinner
	pinned.Pin(&data[0])
	defer pinned.Unpin()
	return len(data), g.fill(offset, int64(len(data)), func(address, at, length int64) (int64, unix.Errno) {
		request := struct{ to, from, length, mode, done int64 }{to: address, from: int64(uintptr(unsafe.Pointer(&data[at-offset]))), length: length}
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(g.uffd), ioctlCopy, uintptr(unsafe.Pointer(&request)))
		return request.done, errno
	})
}

func (g *guestMemory) zero(offset, length int64) error {
	return g.fill(offset, length, func(address, _, length int64) (int64, unix.Errno) {
		request := struct{ to, length, mode, done int64 }{to: address, length: length}
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(g.uffd), ioctlZeroPage, uintptr(unsafe.Pointer(&request)))
		return request.done, errno
	})
}

// fill repeats an ioctl, which may stop part of the way, until a range is there in each region that it crosses.
func (g *guestMemory) fill(offset, length int64, ioctl func(address, offset, length int64) (done int64, errno unix.Errno)) error {
	for _, r := range g.regions {
		for at, end := max(offset, r.Offset), min(offset+length, r.Offset+r.Size); at < end; {
			switch done, errno := ioctl(r.Address+at-r.Offset, at, end-at); {
			case done > 0:
				at += done
			case errno == unix.EEXIST: // two threads faulted on one frame
				at += layer.PageSize
			default:
				return fmt.Errorf("fill the page at %d: %w", at, errno)
			}
		}
	}
	return nil
}

// zeroWindow is how much of a hole one fault fills. Pages of zeros cost only their page table.
const zeroWindow = 2 << 20

// target is memory that is being filled. It leaves a page that it has already as it is.
type target interface {
	io.WriterAt
	zero(offset, length int64) error
}

// pages decides what a fault brings in.
type pages struct {
	memory *layer.Reader
	// byFrame has the indexes of the extents in each frame.
	byFrame map[*layer.Frame][]int32
}

func newPages(memory *layer.Reader) (*pages, error) {
	p := &pages{memory: memory, byFrame: map[*layer.Frame][]int32{}}
	for i, e := range memory.Layer.Extents {
		if e.Offset%layer.PageSize != 0 || e.Length%layer.PageSize != 0 {
			return nil, fmt.Errorf("%s is not in whole pages", memory.Name)
		}
		p.byFrame[e.Frame] = append(p.byFrame[e.Frame], int32(i))
	}
	return p, nil
}

// serve fills the page at offset, and all that is stored with it: no frame is then opened twice,
// however many snapshots have scattered the memory.
func (p *pages) serve(to target, offset int64) error {
	extents := p.memory.Layer.Extents
	next := sort.Search(len(extents), func(i int) bool { return extents[i].End() > offset })
	if next < len(extents) && extents[next].Offset <= offset {
		part := p.memory.Part()
		for _, i := range p.byFrame[extents[next].Frame] {
			part.Layer.Extents = append(part.Layer.Extents, extents[i])
		}
		return part.CopyTo(context.Background(), to)
	}
	if offset >= p.memory.Size() {
		return fmt.Errorf("the guest touched byte %d, and %s has %d", offset, p.memory.Name, p.memory.Size())
	}
	start := offset &^ (zeroWindow - 1)
	end := min(start+zeroWindow, p.memory.Size())
	if next > 0 {
		start = max(start, extents[next-1].End())
	}
	if next < len(extents) {
		end = min(end, extents[next].Offset)
	}
	return to.zero(start, end-start)
}
