package firecracker

import (
	"errors"
	"regexp"
)

// refusedWrite is how Firecracker logs a write that the host refused with EIO, ENOSPC or EDQUOT. It passes the error
// on to the guest, whose programs were told long before that the write had worked. A guest can cause only other errors.
var refusedWrite = regexp.MustCompile(`Failed to execute Out virtio block request: .*\bcode: (5|28|122)\b.*`)

func (m *machine) checkWrites() error {
	if line := refusedWrite.FindString(m.Log()); line != "" {
		return m.tracker.Spoil(errors.New(line))
	}
	return nil
}
