package vmm_test

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"testing"
)

// gapAt is where a guest's memory stops to leave addresses for devices. The rest is a second region, from 4 GiB on.
const gapAt = 3 << 30

// TestConformanceOfALargeGuest changes a few pages in each region. It is apart from TestConformance
// so that an emulated host can give it all of its memory.
func TestConformanceOfALargeGuest(t *testing.T) {
	for _, name := range slices.Sorted(maps.Keys(implementations)) {
		t.Run(name, func(t *testing.T) { newSuite(t, name).testLargeGuest(t) })
	}
}

func (s *suite) testLargeGuest(t *testing.T) {
	s.memoryMiB = gapAt>>20 + 256
	booted := s.boot(t, s.newVM(t))
	template := booted.snapshot(t, filepath.Join(t.TempDir(), "template"))
	check(t, s.Cleanup(booted.spec))
	st := newStore(t, template)
	v := s.restoreStored(t, st)

	// The second round captures a VM that was itself resumed.
	for range 2 {
		// The domain name is in the kernel's own data, which lies low. Linux takes a file's pages from the top.
		// The shell joins each mark's halves, so that the request leaves no copy of it in some buffer.
		id := rand.Text()
		low, high := "low-"+id, "high-"+id
		v.sh(t, fmt.Sprintf("id=%s; printf low-%%s $id >/proc/sys/kernel/domainname; printf high-%%s $id >/dev/shm/$id", id))

		c := v.capture(t, v.baseline)
		var below, above bool
		check(t, c.Memory(patient(t), func(offset int64, data []byte) error {
			split := min(max(gapAt-offset, 0), int64(len(data)))
			below = below || bytes.Contains(data[:split], []byte(low))
			above = above || bytes.Contains(data[split:], []byte(high))
			return nil
		}))
		taken := v.commit(t, c)
		if !below || !above || taken.whole || taken.memory > 64<<20 {
			t.Fatalf("the capture is %+v; it has the mark below the gap: %t, and above: %t", taken, below, above)
		}
		check(t, s.Cleanup(v.spec))
		v = s.resume(t, st, taken.ID)
		v.expect(t, "cat /proc/sys/kernel/domainname /dev/shm/"+id, low+"\n"+high)
	}
}
