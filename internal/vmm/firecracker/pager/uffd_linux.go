package pager

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/snapshot/layer"
)

// These are from linux/userfaultfd.h.
const (
	ioctlWake      = 0x8010aa02
	ioctlCopy      = 0xc028aa03
	ioctlZeroPage  = 0xc020aa04
	eventPageFault = 0x12
	eventRemove    = 0x15
	messageSize    = 32
)

// region is a part of the guest's memory, as Firecracker describes it.
type region struct {
	Address int64 `json:"base_host_virt_addr"`
	Offset  int64 `json:"offset"`
	Size    int64 `json:"size"`
}

// guestMemory is the guest's memory in Firecracker's address space. To fill a page wakes those who wait for it.
type guestMemory struct {
	uffd    *os.File
	regions []region

	// mu keeps a fill from bringing back a page that the guest has just freed. The kernel refuses all fills from when
	// Firecracker frees a range until that event is read, and the event is read and noted with mu locked.
	mu    sync.RWMutex
	freed *freedPages
}

// watch calls fault with the offset of each missing page that is touched. It returns only with an error.
func (g *guestMemory) watch(fault func(offset int64)) error {
	raw, err := g.uffd.SyscallConn()
	if err != nil {
		return err
	}
	var failure error
	messages := make([]byte, 64*messageSize)
	err = raw.Read(func(fd uintptr) (done bool) {
		for failure == nil {
			failure = g.readEvents(int(fd), messages, fault)
		}
		if errors.Is(failure, unix.EAGAIN) {
			failure = nil
		}
		return failure != nil
	})
	return errors.Join(failure, err)
}

func (g *guestMemory) readEvents(fd int, messages []byte, fault func(offset int64)) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	n, err := unix.Read(fd, messages)
	if err != nil {
		return os.NewSyscallError("read userfaultfd", err)
	}
	for message := messages[:n]; len(message) > 0; message = message[messageSize:] {
		first, second := int64(binary.NativeEndian.Uint64(message[8:])), int64(binary.NativeEndian.Uint64(message[16:]))
		switch message[0] {
		case eventPageFault:
			offset, err := g.offsetOf(second&^(layer.PageSize-1), layer.PageSize)
			if err != nil {
				return err
			}
			fault(offset)
		case eventRemove:
			if err := g.noteFreed(first, second); err != nil {
				return err
			}
		default:
			return fmt.Errorf("userfaultfd gave the unknown event %#x", message[0])
		}
	}
	return nil
}

func (g *guestMemory) offsetOf(address, length int64) (int64, error) {
	for _, r := range g.regions {
		if address >= r.Address && address-r.Address <= r.Size-length {
			return r.Offset + address - r.Address, nil
		}
	}
	return 0, errors.New("an event is outside the guest's memory")
}

// noteFreed takes addresses. It wakes whoever waits there for a stored page, which will now never come.
func (g *guestMemory) noteFreed(start, end int64) error {
	offset, err := g.offsetOf(start, end-start)
	if err != nil {
		return err
	}
	_ = g.ioctl(ioctlWake, unsafe.Pointer(&[2]int64{start, end - start}))
	return g.freed.add(offset, offset+end-start)
}

// copy fills the missing pages of a range with data, except those that the guest has freed.
func (g *guestMemory) copy(data []byte, offset int64) error {
	var pinned runtime.Pinner
	pinned.Pin(&data[0])
	defer pinned.Unpin()
	return g.fill(offset, offset+int64(len(data)), func(address, at, length int64) (int64, error) {
		wasFreed, end := g.freed.run(at, at+length)
		if wasFreed {
			return end - at, nil
		}
		request := struct{ to, from, length, mode, done int64 }{to: address, from: int64(uintptr(unsafe.Pointer(&data[at-offset]))), length: end - at}
		err := g.ioctl(ioctlCopy, unsafe.Pointer(&request))
		return request.done, err
	})
}

// zero fills the missing pages of a range with zeros.
func (g *guestMemory) zero(start, end int64) error {
	return g.fill(start, end, func(address, at, length int64) (int64, error) {
		if err := g.freed.reuse(at, at+length); err != nil {
			return 0, err
		}
		request := struct{ to, length, mode, done int64 }{to: address, length: length}
		err := g.ioctl(ioctlZeroPage, unsafe.Pointer(&request))
		return request.done, err
	})
}

// fill repeats a step, which may stop part of the way, until a range is there in each region that it crosses.
func (g *guestMemory) fill(start, end int64, step func(address, offset, length int64) (done int64, _ error)) error {
	for _, r := range g.regions {
		for at, end := max(start, r.Offset), min(end, r.Offset+r.Size); at < end; {
			g.mu.RLock()
			done, err := step(r.Address+at-r.Offset, at, end-at)
			g.mu.RUnlock()
			switch {
			case done > 0:
				at += done
			case errors.Is(err, unix.EEXIST):
				at += layer.PageSize
			case errors.Is(err, unix.EAGAIN): // Firecracker is freeing a range, and waits for that event to be read
				time.Sleep(50 * time.Microsecond)
			default:
				return fmt.Errorf("fill the page at %d: %w", at, err)
			}
		}
	}
	return nil
}

func (g *guestMemory) ioctl(number uintptr, argument unsafe.Pointer) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, g.uffd.Fd(), number, uintptr(argument)); errno != 0 {
		return errno
	}
	return nil
}
