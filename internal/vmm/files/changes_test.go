//go:build linux

package files

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/vmm/looptest"
)

func TestChangesAreExactlyThePagesThatDiffer(t *testing.T) {
	t.Run("copies", func(t *testing.T) { testChanges(t, t.TempDir()) })
	t.Run("reflinks", func(t *testing.T) {
		if testChanges(t, looptest.New(t, "xfs", 512<<20)) == 0 {
			t.Error("no block was known to be shared, so all were read")
		}
	})
}

// testChanges writes, zeros and punches pages at random, in more extents than one FIEMAP call gives.
func testChanges(t *testing.T, dir string) (shared int) {
	const pages, size = 4096, 4096 * PageSize
	random := rand.New(rand.NewPCG(1, 2))
	disk, err := os.Create(filepath.Join(dir, "disk"))
	check(t, err)
	defer disk.Close()
	check(t, disk.Truncate(size))
	clone := func(name string) *os.File {
		check(t, Clone(t.Context(), filepath.Join(dir, name), disk.Name(), size))
		file, err := os.Open(filepath.Join(dir, name))
		check(t, err)
		return file
	}
	before, model := clone("0"), make([]byte, size)
	for round, writes := range []int{2000, 300, 0, 1} {
		for range writes {
			offset := random.Int64N(pages) * PageSize
			if fill := byte(random.IntN(5)); fill == 4 {
				check(t, unix.Fallocate(int(disk.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset, PageSize))
			} else {
				_, err := disk.WriteAt(bytes.Repeat([]byte{fill}, PageSize), offset)
				check(t, err)
			}
		}
		now := clone(string(rune('1' + round)))
		shared += len(sharedSpans(sharedExtents(before), sharedExtents(now)))
		check(t, Changes(t.Context(), before, now, size, func(offset int64, data []byte) error {
			for page := range slices.Chunk(data, PageSize) {
				if bytes.Equal(page, model[offset:offset+PageSize]) {
					t.Errorf("round %d gave the page at %d, which is the same", round, offset)
				}
				offset += int64(copy(model[offset:], page))
			}
			return nil
		}))
		if want, err := os.ReadFile(disk.Name()); err != nil || !bytes.Equal(model, want) {
			t.Fatalf("round %d missed a change (error %v)", round, err)
		}
		check(t, before.Close())
		before = now
	}

	// Cleanup empties files that a capture may still have open.
	check(t, Erase(disk.Name()))
	if Changes(t.Context(), before, disk, size, func(int64, []byte) error { return nil }) == nil {
		t.Error("an erased file passed for one of zeros")
	}
	check(t, before.Close())
	return shared
}

func TestSubtract(t *testing.T) {
	got := Subtract([]Span{{0, 10}, {20, 30}, {40, 50}, {60, 70}}, []Span{{2, 4}, {8, 22}, {30, 40}, {55, 80}})
	if want := []Span{{0, 2}, {4, 8}, {22, 30}, {40, 50}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
