package firecracker

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/yurt-sandbox/yurt/internal/vmm/files"
	"github.com/yurt-sandbox/yurt/internal/vmm/firecracker/pager"
)

// freedPages lists memory that the guest has reported through its balloon, and not used since. Firecracker turns
// that into zeros without marking it dirty, so a snapshot would otherwise keep its old content for good.
// To miss a page costs only room in the store.
func (m *machine) freedPages() ([]files.Span, error) {
	if freed, err := pager.Freed(m.spec); !errors.Is(err, fs.ErrNotExist) {
		return freed, err
	}
	maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", m.PID()))
	if err != nil {
		return nil, err
	}
	var freed []files.Span
	for _, region := range punchedRegions(string(maps), m.spec.MemoryBytes()) {
		// Two looks must agree, because a pagemap that is read while a huge page is being mapped can skip entries.
		for range 2 {
			used, err := m.PrivatePages(region.base, region.holes...)
			if err != nil {
				return nil, err
			}
			region.holes = files.Subtract(region.holes, used)
		}
		freed = append(freed, region.holes...)
	}
	return files.Union(freed, nil), nil
}

// punched is a region of the guest's memory. Its holes are offsets in that memory, and offset 0 would be at the address base.
type punched struct {
	base  int64
	holes []files.Span
}

// punchedRegions reads /proc/PID/maps of a Firecracker that maps its guest's memory from a file. That
// frees a range by mapping anonymous memory over it, which leaves a hole between two pieces of the file.
func punchedRegions(maps string, size int64) (regions []punched) {
	var lastBase, lastEnd int64 // of the last piece of the file, if only anonymous memory has come since
	for line := range strings.Lines(maps) {
		var start, end, offset int64
		var permissions string
		fields := strings.Fields(line)
		if _, err := fmt.Sscanf(line, "%x-%x %s %x", &start, &end, &permissions, &offset); err != nil {
			break // at the kernel's own addresses
		}
		if anonymous := len(fields) == 5; anonymous {
			continue
		}
		if !slices.Contains(fields, jailMemory) {
			lastEnd = 0
			continue
		}
		base := start - offset
		if lastEnd != 0 && base == lastBase && lastEnd < start && offset <= size {
			if len(regions) == 0 || regions[len(regions)-1].base != base {
				regions = append(regions, punched{base: base})
			}
			region := &regions[len(regions)-1]
			region.holes = append(region.holes, files.Span{Start: lastEnd - base, End: offset})
		}
		lastBase, lastEnd = base, end
	}
	return regions
}
