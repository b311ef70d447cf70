package pager

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/needs"
	"github.com/yurt-sandbox/yurt/internal/snapshot/layer"
)

const page = layer.PageSize

// newGuest stands in for Firecracker, with two regions of this process's memory, the second at the lower address.
func newGuest(t *testing.T, half int64) (guest *guestMemory, second, first []byte) {
	needs.Long(t, "needs root for a userfaultfd")
	fd, _, errno := unix.Syscall(unix.SYS_USERFAULTFD, unix.O_CLOEXEC|unix.O_NONBLOCK, 0, 0)
	if errno != 0 {
		t.Skipf("userfaultfd is not to be had; `make test` uses sudo: %v", errno)
	}
	memory, err := unix.Mmap(-1, 0, int(2*half), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	check(t, err)
	t.Cleanup(func() { check(t, unix.Munmap(memory)) })
	address := int64(uintptr(unsafe.Pointer(&memory[0])))
	const ioctlAPI, ioctlRegister, version, modeMissing = 0xc018aa3f, 0xc020aa00, 0xaa, 1
	ioctl := func(number uintptr, argument [4]int64) {
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, fd, number, uintptr(unsafe.Pointer(&argument))); errno != 0 {
			t.Fatal(errno)
		}
	}
	ioctl(ioctlAPI, [4]int64{version})
	ioctl(ioctlRegister, [4]int64{address, 2 * half, modeMissing})
	return &guestMemory{uffd: int(fd), regions: []region{{address + half, 0, half}, {address, half, half}}}, memory[:half], memory[half:]
}

func TestAFaultBringsInItsFrameOrHole(t *testing.T) {
	const half = 4 * page
	key, path := make([]byte, 32), filepath.Join(t.TempDir(), "pack")
	aead, err := layer.NewCipher(key)
	check(t, err)
	content := append(bytes.Repeat([]byte{1}, page), bytes.Repeat([]byte{2}, 2*page)...)
	pack := layer.AppendFrame(nil, layer.NewCompressor(), aead, content)
	check(t, os.WriteFile(path, pack, 0o600))
	file, err := os.Open(path)
	check(t, err)
	defer file.Close()
	frame := &layer.Frame{Pack: "p", Sealed: len(pack), Clear: len(content)}
	pages, err := newPages(&layer.Reader{
		Packs: map[string]layer.Pack{"p": {File: file, Key: key}},
		Layer: layer.Layer{Size: 2 * half, Extents: []layer.Extent{
			{Offset: page, Length: page, Frame: frame},
			{Offset: 3 * page, Length: 2 * page, Frame: frame, Skip: page}, // in both regions
		}},
	})
	check(t, err)

	guest, second, first := newGuest(t, half)
	// The holes go first: one that spilled over would show.
	for _, fault := range []int64{0, 2, 7, 4} {
		check(t, pages.serve(guest, fault*page))
	}
	check(t, pages.serve(guest, page)) // as when two threads fault at once
	if pages.serve(guest, 2*half) == nil {
		t.Error("a fault past the end was served")
	}
	check(t, unix.Close(guest.uffd)) // a page that is still missing now reads as zeros, and hangs nothing
	for i, want := range []byte{0, 1, 0, 2, 2, 0, 0, 0} {
		if got := [][]byte{first, second}[i/4][i%4*page]; got != want {
			t.Errorf("page %d holds %d, want %d", i, got, want)
		}
	}

	check(t, os.Truncate(path, 1))
	if err := pages.serve(guest, page); !errors.Is(err, layer.ErrDamaged) {
		t.Errorf("a damaged frame gave %v", err)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
