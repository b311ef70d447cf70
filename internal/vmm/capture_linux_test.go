package vmm_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/snapshot/layer"
	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/files"
	"github.com/yurt-sandbox/yurt/internal/vmm/firecracker"
)

const (
	// The guest's two files of noise, one in memory alone, and a check that reads the other from the disk.
	noiseSize  = 2 << 20
	writeNoise = `dd if=/dev/urandom of=/dev/shm/noise bs=1M count=2 status=none; dd if=/dev/shm/noise of=/root/noise conv=fsync bs=1M status=none`
	checkNoise = `dd if=/root/noise iflag=direct bs=1M status=none | cmp - /dev/shm/noise; stat -c %s /dev/shm/noise`
)

// runStored takes one VM through a line of snapshots, and others from its points.
func (s *suite) runStored(t *testing.T, template string) {
	st := newStore(t, template)
	v := s.restoreStored(t, st)
	var first, last saved
	_ = t.Run("incremental", func(t *testing.T) { first = testIncremental(t, v) }) &&
		t.Run("uncommitted", func(t *testing.T) { last = s.testUncommitted(t, v) }) &&
		t.Run("exact", func(t *testing.T) { s.testExact(t, v) }) &&
		t.Run("fork", func(t *testing.T) { s.testFork(t, st, last.ID) }) &&
		t.Run("whole", func(t *testing.T) { s.testWhole(t, st, first.ID) }) &&
		t.Run("damage", func(t *testing.T) { s.testDamage(t, st, first.ID) }) &&
		t.Run("pager", func(t *testing.T) { s.testPager(t, st, first.ID) }) &&
		t.Run("balloon", func(t *testing.T) { s.testBalloon(t, st, first.ID) }) &&
		t.Run("full guest", func(t *testing.T) { s.testFullGuest(t, st, first.ID) })
}

func testIncremental(t *testing.T, v *storedVM) saved {
	if _, err := v.Capture(patient(t), ""); !errors.Is(err, vmm.ErrNotFrozen) {
		t.Errorf("a capture of a running VM gave %v", err)
	}
	v.expect(t, writeNoise+";"+writeNote("first")+";"+count, "2")
	first := v.save(t)
	if first.whole || first.memory < noiseSize || first.memory > 32<<20 || first.disk < noiseSize || first.disk > 2*noiseSize {
		t.Errorf("after %d bytes were written to each of memory and disk, the capture is %+v", noiseSize, first)
	}
	if idle := v.save(t); idle.whole || idle.memory >= noiseSize || idle.disk >= noiseSize/8 {
		t.Errorf("the capture of an idle guest is %+v", idle)
	}
	return first
}

// One capture is closed and the next is lost with its process. The one after has the changes of both.
func (s *suite) testUncommitted(t *testing.T, v *storedVM) saved {
	v.sh(t, writeNoise)
	check(t, v.capture(t, v.baseline).Close())

	v.expect(t, writeNote("last")+";"+count, "3")
	v.capture(t, v.baseline)
	check(t, v.Freeze(patient(t)))
	_, err := v.Capture(patient(t), v.baseline)
	wantError(t, err, "still open")
	v.Detach()
	v.Machine, err = s.Reattach(patient(t), v.spec)
	check(t, err)

	last := v.save(t)
	if last.whole || last.memory < noiseSize || last.disk < noiseSize {
		t.Errorf("the capture after two that were dropped is %+v", last)
	}
	return last
}

// The store must have every byte that a plain snapshot of the same instant has.
func (s *suite) testExact(t *testing.T, v *storedVM) {
	check(t, v.PrepareCapture(patient(t)))
	check(t, v.Freeze(patient(t)))
	c, err := v.Capture(patient(t), v.baseline)
	check(t, err)
	v.commit(t, c)
	memory, disk, err := files.OpenSnapshot(v.snapshot(t, filepath.Join(t.TempDir(), "plain")))
	check(t, err)
	check(t, s.Cleanup(v.spec))
	source := v.source(t)
	for plain, stored := range map[*os.File]*layer.Reader{memory: source.Memory, disk: source.Disk} {
		spans, err := files.DataSpans(plain, stored.Size())
		check(t, err)
		for _, e := range stored.Layer.Extents {
			// Memory that the guest frees between PrepareCapture and the freeze stays in this snapshot.
			if rest := files.Subtract([]files.Span{{Start: e.Offset, End: e.End()}}, spans); len(rest) > 0 && (plain == disk || s.name != firecracker.Name) {
				t.Errorf("%s has data at %v, where the VM has zeros", stored.Name, rest)
			}
		}
		check(t, files.ReadSpans(t.Context(), stored, spans, func(offset int64, got []byte) error {
			want := make([]byte, len(got))
			if _, err := plain.ReadAt(want, offset); err != nil || !bytes.Equal(got, want) {
				return fmt.Errorf("%s differs from the VM's in the %d bytes at %d (error %w)", stored.Name, len(got), offset, err)
			}
			return nil
		}))
		check(t, errors.Join(plain.Close(), stored.Close()))
	}
}

func (s *suite) testFork(t *testing.T, st *store, id string) {
	a, b := s.fork(t, st, id), s.fork(t, st, id)
	a.expect(t, readNote+";"+checkNoise+";"+count+";"+count+";"+writeNote("a"), fmt.Sprintf("last\n%d\n4\n5", noiseSize))
	b.expect(t, readNote+";"+count, "last\n4")
	if shared := sharedMemoryKiB(t, b.vm); shared < 4<<10 {
		t.Errorf("the forks share only %d KiB", shared)
	}
	// The first made the file that both map, and the second goes on without it.
	check(t, s.Cleanup(a.spec))
	s.expectNothingLeft(t, a.vm)
	a = b
	a.expect(t, checkNoise+";"+count+";"+writeNote("a"), fmt.Sprintf("%d\n5", noiseSize))

	// As in a pause, the capture is read when its VM is gone.
	c := a.capture(t, "")
	check(t, a.Kill(patient(t)))
	child := a.commit(t, c)
	if child.whole || child.memory > 32<<20 || child.disk >= noiseSize {
		t.Errorf("the first capture after a resume is %+v", child)
	}
	check(t, s.Cleanup(a.spec))
	s.expectNothingLeft(t, a.vm)
	s.resume(t, st, child.ID).expect(t, readNote+";"+checkNoise+";"+count, fmt.Sprintf("a\n%d\n6", noiseSize))
}

// sharedMemoryKiB is how much of the guest's memory another VM has mapped too.
func sharedMemoryKiB(t *testing.T, v *vm) (total int) {
	for _, mapping := range strings.Split(v.proc(t, "smaps"), "memory\n")[1:] {
		for _, name := range []string{"Shared_Clean", "Shared_Dirty"} { // a file that was just written is dirty for a while
			var kib int
			_, err := fmt.Sscan(field(mapping, name), &kib)
			check(t, err)
			total += kib
		}
	}
	return total
}

func (s *suite) testWhole(t *testing.T, st *store, id string) {
	v := s.resume(t, st, id)
	v.expect(t, count, "3")
	v.baseline = "one that it never had"
	if whole := v.save(t); !whole.whole {
		t.Fatalf("the capture is %+v", whole)
	}
	next := v.save(t)
	if next.whole {
		t.Errorf("the capture after a whole one is %+v", next)
	}
	check(t, s.Cleanup(v.spec))
	s.resume(t, st, next.ID).expect(t, readNote+";"+checkNoise+";"+count, fmt.Sprintf("first\n%d\n4", noiseSize))
}

func (s *suite) testDamage(t *testing.T, st *store, id string) {
	v := st.load(t, s.newVM(t), id)
	v.spec.MemoryMiB += 2
	wantError(t, s.tryResume(t, v, v.source(t)), "cannot be resumed")
	v.spec.MemoryMiB -= 2

	for _, spoil := range []func(vmm.Source) *layer.Reader{
		func(source vmm.Source) *layer.Reader { return source.Disk },
		func(source vmm.Source) *layer.Reader { return source.Memory },
	} {
		source := v.source(t)
		reader := spoil(source)
		for name, pack := range reader.Packs {
			reader.Packs[name] = layer.Pack{File: pack.File, Key: make([]byte, len(pack.Key))}
		}
		err := s.tryResume(t, v, source)
		if damage, ok := errors.AsType[*layer.DamageError](err); !ok || damage.Layer != reader.Name {
			t.Errorf("with %s damaged, Resume gave %v", reader.Name, err)
		}
		s.expectNothingLeft(t, v.vm)
	}
}

// A guest that uses all its memory and floods its disk stays within the limit that has
// 64 MiB for the VMM, with its pager, a capture of it all, and the host's page cache.
func (s *suite) testFullGuest(t *testing.T, st *store, id string) {
	v := s.resume(t, st, id)
	v.sh(t, "dd if=/dev/zero of=/root/large bs=1M count=200 conv=fsync status=none")
	if size := diskUsage(t, filepath.Join(v.spec.Dir, "vm", "disk.ext4")); size < 200<<20 {
		t.Errorf("only %d MiB reached the host's disk", size>>20)
	}
	c, size := v.capture(t, ""), 0
	check(t, c.Memory(patient(t), func(_ int64, data []byte) error { size += len(data); return nil }))
	check(t, c.Close())
	if size>>20 <= v.spec.Limits.MemoryMiB-v.spec.MemoryMiB {
		t.Errorf("the capture has only %d MiB, which would fit beside the guest", size>>20)
	}
	v.expect(t, count, "3")
}
