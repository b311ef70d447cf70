package qemu

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/capture"
	"github.com/yurt-sandbox/yurt/internal/vmm/files"
)

func (m *machine) PrepareCapture(context.Context) error { return m.tracker.Flush() }

// Capture has no list of dirty pages to go by, since QEMU shows none. But only a page that the guest
// has written to since it started is private, and the baseline keeps a hash of each such page.
func (m *machine) Capture(ctx context.Context, since string) (taken vmm.Capture, err error) {
	err = m.whileFrozen(ctx, func(session *monitor) (err error) {
		taken, err = m.tracker.Take(ctx, since, func(r capture.Request) (capture.Dump, error) { return m.dump(ctx, session, r) })
		return err
	})
	return taken, err
}

func (m *machine) dump(ctx context.Context, session *monitor, request capture.Request) (dump capture.Dump, err error) {
	address, err := ramAddress(session)
	if err != nil {
		return dump, err
	}
	memory := ram{pid: m.PID(), address: address, size: m.spec.MemoryBytes()}
	private, err := m.PrivatePages(address, files.Span{End: memory.size})
	if err != nil {
		return dump, err
	}
	filter := pageFilter{before: request.Notes, changedTo: request.Pages}
	if err := files.ReadSpans(ctx, memory, private, filter.write); err != nil {
		return dump, err
	}
	dump.Notes, dump.Spans = filter.now, func() ([]files.Span, error) { return filter.changed, nil }
	if request.Whole {
		if dump.Beneath, err = memory.openOrigin(); err != nil {
			return dump, err
		}
	}
	// That QEMU answers also proves that the pid was still its own.
	devices, err := m.saveDevices(session)
	if err != nil {
		return dump, err
	}
	defer func() { _ = devices.Close() }()
	dump.Devices, err = files.ReadDevices(devices)
	return dump, err
}

// A note is a page's offset and the hash of its content. A guest that
// contrives a collision spoils only its own snapshot.
const noteSize = 16

// pageFilter is given pages in order, and keeps those that its notes do not describe.
type pageFilter struct {
	before, now []byte // notes, in order
	changed     []files.Span
	changedTo   *os.File
}

func (f *pageFilter) write(offset int64, data []byte) error {
	var changed []files.Span
	for at := int64(0); at < int64(len(data)); at += files.PageSize {
		if f.note(uint64(offset+at), xxhash.Sum64(data[at:at+files.PageSize])) {
			changed = files.Extend(changed, files.Span{Start: offset + at, End: offset + at + files.PageSize})
		}
	}
	for _, s := range changed {
		if _, err := f.changedTo.WriteAt(data[s.Start-offset:s.End-offset], s.Start); err != nil {
			return err
		}
		f.changed = files.Extend(f.changed, s)
	}
	return nil
}

// note records a page, and tells whether it has changed.
func (f *pageFilter) note(offset, hash uint64) bool {
	order := binary.LittleEndian
	f.now = order.AppendUint64(order.AppendUint64(f.now, offset), hash)
	for len(f.before) >= noteSize && order.Uint64(f.before) < offset {
		f.before = f.before[noteSize:]
	}
	return len(f.before) < noteSize || order.Uint64(f.before) != offset || order.Uint64(f.before[8:]) != hash
}

// ram is a frozen guest's memory, seen from outside QEMU.
type ram struct {
	pid           int
	address, size int64
}

// ReadAt copies each byte once, where /proc/PID/mem would twice.
func (r ram) ReadAt(p []byte, offset int64) (int, error) {
	local := unix.Iovec{Base: &p[0]}
	local.SetLen(len(p))
	n, err := unix.ProcessVMReadv(r.pid, []unix.Iovec{local}, []unix.RemoteIovec{{Base: uintptr(r.address + offset), Len: len(p)}}, 0)
	if err != nil {
		return 0, os.NewSyscallError("process_vm_readv", err)
	}
	if n < len(p) {
		return n, io.ErrUnexpectedEOF
	}
	return n, nil
}

// openOrigin opens the file that was mapped, even if it has been deleted. A VM that was booted has none.
func (r ram) openOrigin() (*os.File, error) {
	dir := fmt.Sprintf("/proc/%d/map_files/", r.pid)
	mappings, err := os.ReadDir(dir)
	for _, mapping := range mappings {
		if strings.HasPrefix(mapping.Name(), fmt.Sprintf("%x-", r.address)) {
			return os.Open(dir + mapping.Name())
		}
	}
	return nil, err
}
