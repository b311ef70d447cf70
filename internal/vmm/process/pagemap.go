//go:build linux

package process

import (
	"encoding/binary"
	"fmt"
	"os"

	"github.com/yurt-sandbox/yurt/internal/vmm/files"
)

// Bits of an entry in /proc/PID/pagemap.
const (
	pagePresent = 1 << 63
	pageSwapped = 1 << 62
	pageOfFile  = 1 << 61
)

// PrivatePages lists the pages that the VMM has of its own, rather than from a file or not at all.
// It looks only within the given spans. Those and the result are offsets from base, an address in the VMM.
func (p *Process) PrivatePages(base int64, within ...files.Span) (spans []files.Span, err error) {
	pagemap, err := os.Open(fmt.Sprintf("/proc/%d/pagemap", p.pid))
	if err != nil {
		return nil, err
	}
	defer func() { _ = pagemap.Close() }()
	const entrySize = 8
	buffer := make([]byte, 64<<10)
	for _, s := range within {
		for offset := s.Start; offset < s.End; {
			entries := buffer[:min(int64(len(buffer)), (s.End-offset)/files.PageSize*entrySize)]
			if _, err := pagemap.ReadAt(entries, (base+offset)/files.PageSize*entrySize); err != nil {
				return nil, fmt.Errorf("list the guest's pages: %w", err)
			}
			for ; len(entries) > 0; entries, offset = entries[entrySize:], offset+files.PageSize {
				if entry := binary.NativeEndian.Uint64(entries); entry&(pagePresent|pageSwapped) != 0 && entry&pageOfFile == 0 {
					spans = files.Extend(spans, files.Span{Start: offset, End: offset + files.PageSize})
				}
			}
		}
	}
	return spans, nil
}
