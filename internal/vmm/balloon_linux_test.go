package vmm_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/vmm/firecracker"
)

// testBalloon frees memory that a snapshot has. Firecracker gives that back in one way if it maps a file, and in another if it has a pager.
func (s *suite) testBalloon(t *testing.T, st *store, id string) {
	if s.name != firecracker.Name {
		t.Skipf("%s has no balloon", s.name)
	}
	const fillMiB, backMiB = 32, 16
	for name, start := range map[string]func(testing.TB, *store, string) *storedVM{"file": s.fork, "pager": s.resume} {
		t.Run(name, func(t *testing.T) {
			v := start(t, st, id)
			v.sh(t, fmt.Sprintf("for i in $(seq %d); do cat /dev/shm/noise; done >/dev/shm/fill", fillMiB<<20/noiseSize))
			v.save(t)
			held, stored := v.usage(t).RSS, v.storedMemory(t)

			v.sh(t, "rm /dev/shm/fill")
			for ctx := patient(t); v.usage(t).RSS > held-backMiB<<20; time.Sleep(100 * time.Millisecond) {
				check(t, ctx.Err())
			}
			v.save(t)
			if now := v.storedMemory(t); now > stored-backMiB<<20/2 {
				t.Errorf("the snapshot has %d MiB of memory, and had %d before %d were freed", now>>20, stored>>20, fillMiB)
			}

			// What is used again must not pass for freed, in this capture or the next.
			v.sh(t, "for i in $(seq 8); do cat /dev/shm/noise; done >/dev/shm/fill")
			v.save(t)
			last := v.save(t)
			check(t, s.Cleanup(v.spec))
			s.resume(t, st, last.ID).expect(t, "for i in $(seq 8); do cat /dev/shm/noise; done | cmp - /dev/shm/fill;"+checkNoise, fmt.Sprint(noiseSize))
		})
	}
}

// storedMemory is the size of what the head has of the guest's memory, without its zeros.
func (v *storedVM) storedMemory(t *testing.T) (size int64) {
	source := v.source(t)
	defer source.Memory.Close()
	defer source.Disk.Close()
	for _, e := range source.Memory.Layer.Extents {
		size += e.Length
	}
	return size
}
