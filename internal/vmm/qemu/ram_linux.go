package qemu

import (
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/vmm/files"
)

// ram is a frozen guest's memory, seen from outside QEMU.
type ram struct {
	pid           int
	address, size int64
}

// Bits of an entry in /proc/PID/pagemap.
const (
	pagePresent = 1 << 63
	pageSwapped = 1 << 62
	pageOfFile  = 1 << 61
)

// privateSpans lists the pages that are no longer those of the file that was mapped.
func (r ram) privateSpans() (spans []files.Span, err error) {
	pagemap, err := os.Open(fmt.Sprintf("/proc/%d/pagemap", r.pid))
	if err != nil {
		return nil, err
	}
	defer func() { _ = pagemap.Close() }()
	const entrySize = 8
	buffer := make([]byte, 64<<10)
	for offset := int64(0); offset < r.size; {
		entries := buffer[:min(int64(len(buffer)), (r.size-offset)/files.PageSize*entrySize)]
		if _, err := pagemap.ReadAt(entries, (r.address+offset)/files.PageSize*entrySize); err != nil {
			return nil, fmt.Errorf("list the guest's pages: %w", err)
		}
		for ; len(entries) > 0; entries, offset = entries[entrySize:], offset+files.PageSize {
			if entry := binary.NativeEndian.Uint64(entries); entry&(pagePresent|pageSwapped) != 0 && entry&pageOfFile == 0 {
				spans = files.Extend(spans, files.Span{Start: offset, End: offset + files.PageSize})
			}
		}
	}
	return spans, nil
}

// ReadAt implements io.ReaderAt. It copies each byte once, where /proc/PID/mem would twice.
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
