package pager

import (
	"bytes"
	"context"
	"errors"
	"net"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/needs"
	"github.com/yurt-sandbox/yurt/internal/snapshot/layer"
	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/files"
	"github.com/yurt-sandbox/yurt/internal/vmm/process"
)

const (
	page = layer.PageSize
	// The test's guest has two regions of this size.
	half = 1 << 19
)

// rig is a pager in this process, whose own memory stands in for Firecracker's.
type rig struct {
	*testing.T
	spec    vmm.Spec
	pack    []byte
	pages   *pages
	guest   *guestMemory
	mapping []byte
	faults  atomic.Int32
	failed  chan error
}

// newRig stores one frame for each list of page numbers. Page n is full of the byte n.
func newRig(t *testing.T, packIsMissing bool, frames ...[]int64) *rig {
	needs.Long(t, "needs root for a userfaultfd")
	r := &rig{T: t, spec: vmm.Spec{Dir: t.TempDir(), MemoryMiB: 2 * half >> 20}, failed: make(chan error, 100)}
	check(t, os.Mkdir(process.Dir(r.spec), 0o700))
	key := make([]byte, 32)
	aead, err := layer.NewCipher(key)
	check(t, err)
	memory := &layer.Reader{Packs: map[string]layer.Pack{"p": {Key: key}}, Layer: layer.Layer{Size: 2 * half}}
	for _, numbers := range frames {
		var content []byte
		frame := &layer.Frame{Pack: "p", Offset: int64(len(r.pack))}
		for _, n := range numbers {
			memory.Layer = memory.Layer.With([]layer.Extent{{Offset: n * page, Length: page, Frame: frame, Skip: int64(len(content))}})
			content = append(content, bytes.Repeat([]byte{byte(n)}, page)...)
		}
		r.pack = layer.AppendFrame(r.pack, layer.NewCompressor(), aead, content)
		frame.Sealed, frame.Clear = len(r.pack)-int(frame.Offset), len(content)
	}
	whole := map[string]*os.File{"p": nil}
	if !packIsMissing {
		whole["p"], err = process.MemoryFile("p", r.pack)
		check(t, err)
	}
	packs := newPacks(whole)
	r.pages, err = newPages(memory, packs)
	check(t, err)
	listener, err := net.ListenUnix(supplyNetwork, &net.UnixAddr{Name: supplyPath(r.spec)})
	check(t, err)
	listener.SetUnlinkOnClose(false)
	go func() { _ = packs.receive(listener) }()
	r.register()
	return r
}

// register puts the second region at the lower address.
func (r *rig) register() {
	fd, _, errno := unix.Syscall(unix.SYS_USERFAULTFD, unix.O_CLOEXEC|unix.O_NONBLOCK, 0, 0)
	if errno != 0 {
		r.Skipf("userfaultfd is not to be had; `make test` uses sudo: %v", errno)
	}
	var err error
	r.mapping, err = unix.Mmap(-1, 0, 2*half, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	check(r.T, err)
	address := int64(uintptr(unsafe.Pointer(&r.mapping[0])))
	const ioctlAPI, ioctlRegister, version, featureRemove, modeMissing = 0xc018aa3f, 0xc020aa00, 0xaa, 1 << 3, 1
	ioctl := func(number uintptr, argument [4]int64) {
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, fd, number, uintptr(unsafe.Pointer(&argument))); errno != 0 {
			r.Fatal(errno)
		}
	}
	ioctl(ioctlAPI, [4]int64{version, featureRemove})
	ioctl(ioctlRegister, [4]int64{address, 2 * half, modeMissing})
	freed, err := createFreed(r.spec)
	check(r.T, err)
	r.guest = &guestMemory{
		uffd: os.NewFile(fd, "userfaultfd"), regions: []region{{address + half, 0, half}, {address, half, half}},
		freed: newFreedPages(2*half, freed),
	}
	var serving sync.WaitGroup
	serving.Go(func() {
		_ = r.guest.watch(func(offset int64) {
			r.faults.Add(1)
			serving.Go(func() {
				if err := r.pages.serve(r.guest, offset); err != nil {
					r.failed <- err
				}
			})
		})
	})
	r.Cleanup(func() {
		check(r.T, r.guest.uffd.Close())
		serving.Wait()
		check(r.T, errors.Join(unix.Munmap(r.mapping), freed.Close()))
	})
}

func (r *rig) page(n int64) []byte { return r.mapping[(n*page+half)%(2*half):][:page] }

// touch reads a page's first byte in a system call, since a Go thread that waits for a page would stop the garbage collector.
func (r *rig) touch(n int64) <-chan byte {
	result := make(chan byte, 1)
	go func() {
		var pipe [2]int
		got := []byte{0xff}
		if unix.Pipe(pipe[:]) == nil {
			_, _ = unix.Write(pipe[1], r.page(n)[:1])
			_ = unix.Close(pipe[1])
			_, _ = unix.Read(pipe[0], got)
			_ = unix.Close(pipe[0])
		}
		result <- got[0]
	}()
	return result
}

func (r *rig) expect(n int64, want byte) { r.Helper(); r.await(r.touch(n), want) }

func (r *rig) await(result <-chan byte, want byte) {
	r.Helper()
	select {
	case got := <-result:
		if got != want {
			r.Errorf("a page holds %d, want %d", got, want)
		}
	case err := <-r.failed:
		r.Fatal(err)
	}
}

func (r *rig) free(n int64) { check(r.T, unix.Madvise(r.page(n), unix.MADV_DONTNEED)) }

func TestAFaultBringsInItsFrameOrHole(t *testing.T) {
	const lastOfFirstRegion = half/page - 1
	r := newRig(t, false, []int64{1, lastOfFirstRegion, lastOfFirstRegion + 1})
	// The holes go first: one that spilled over would show.
	for _, n := range []int64{0, 2, 200} {
		r.expect(n, 0)
	}
	for _, n := range []int64{1, lastOfFirstRegion, lastOfFirstRegion + 1} {
		r.expect(n, byte(n))
	}
	if r.pages.serve(r.guest, 2*half) == nil {
		t.Error("a fault past the end was served")
	}
}

func TestAGuestThatReadsOnGetsTheRestOfTheCluster(t *testing.T) {
	var frames [][]int64
	for n := range int64(clusterFrames + 1) {
		frames = append(frames, []int64{n + 1})
	}
	r := newRig(t, false, frames...)
	for n := range int64(readAheadAfter) {
		if r.pages.frameOf[clusterFrames-1].taken {
			t.Fatalf("the pager read ahead after %d faults", n)
		}
		r.expect(n+1, byte(n+1))
	}
	r.pages.mu.Lock()
	if !r.pages.frameOf[clusterFrames-1].taken || r.pages.frameOf[clusterFrames].taken {
		t.Error("the pager did not read ahead to just the end of the cluster")
	}
	r.pages.mu.Unlock()
	r.expect(clusterFrames, clusterFrames)
}

func TestADamagedFrameIsNeverServed(t *testing.T) {
	r := newRig(t, false, []int64{1})
	check(t, r.pages.packs.whole["p"].Truncate(1))
	if err := r.pages.serve(r.guest, page); !errors.Is(err, layer.ErrDamaged) {
		t.Errorf("a damaged frame gave %v", err)
	}
}

func TestFreedPagesComeBackAsZeros(t *testing.T) {
	r := newRig(t, false, []int64{1, 2}, []int64{4, 5})
	wantFreed := func(want ...files.Span) {
		t.Helper()
		r.guest.mu.Lock() // the event may have been read, and not yet noted
		defer r.guest.mu.Unlock()
		if got, err := Freed(r.spec); err != nil || !slices.Equal(got, want) {
			t.Errorf("the freed pages are %v (error %v), want %v", got, err, want)
		}
	}
	r.expect(1, 1)
	r.free(1) // after its frame was loaded
	r.free(5) // and before
	wantFreed(files.Span{Start: page, End: 2 * page}, files.Span{Start: 5 * page, End: 6 * page})
	r.expect(4, 4)
	r.expect(5, 0)
	wantFreed(files.Span{Start: page, End: 2 * page})
	r.expect(1, 0)
	r.expect(2, 2)
	wantFreed()
}

// store is a vmm.Fetcher. It gives the whole pack once that is released.
type store struct {
	pack     []byte
	released chan struct{}
	// spoil makes it give wrong bytes for a range, and asked is told of each range.
	spoil bool
	asked chan struct{}
}

func (r *rig) newStore() *store {
	return &store{pack: r.pack, released: make(chan struct{}), asked: make(chan struct{}, 100)}
}

func (*store) Packs() []string { return []string{"p"} }

func (s *store) Open(ctx context.Context, _ string) (*os.File, error) {
	select {
	case <-s.released:
		return process.MemoryFile("p", s.pack)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (s *store) Range(_ context.Context, _ string, offset, length int64) ([]byte, error) {
	defer func() { s.asked <- struct{}{} }()
	if s.spoil {
		return make([]byte, length), nil
	}
	return s.pack[offset:][:length], nil
}

func (r *rig) supply(ctx context.Context, from *store) <-chan error {
	result := make(chan error, 1)
	go func() { result <- Supply(ctx, r.spec, from) }()
	return result
}

func TestAMissingPackComesFromWhicheverPluginIsThere(t *testing.T) {
	r := newRig(t, true, []int64{1}, []int64{2}, []int64{3})
	ctx, kill := context.WithCancel(t.Context())
	first := r.supply(ctx, r.newStore())
	r.expect(1, 1)
	kill()
	if err := <-first; !errors.Is(err, context.Canceled) {
		t.Errorf("an unfinished Supply gave %v", err)
	}

	waiting := r.touch(2)
	for r.faults.Load() < 2 {
		runtime.Gosched()
	}
	r.expect(100, 0) // other faults are served meanwhile
	second := r.newStore()
	finished := r.supply(t.Context(), second)
	r.await(waiting, 2)

	close(second.released)
	check(t, <-finished)
	r.expect(3, 3)
	check(t, Supply(t.Context(), r.spec, second)) // as a third plugin would
}

func TestAWrongRangeMakesTheGuestWaitForTheWholePack(t *testing.T) {
	r := newRig(t, true, []int64{1})
	from := r.newStore()
	from.spoil = true
	finished, waiting := r.supply(t.Context(), from), r.touch(1)
	<-from.asked
	close(from.released)
	r.await(waiting, 1)
	check(t, <-finished)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
