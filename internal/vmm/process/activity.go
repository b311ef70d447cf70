//go:build linux

package process

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/yurt-sandbox/yurt/internal/vmm"
)

// Activity is what can be told of a running VM without attaching to it.
type Activity struct {
	VMM string
	// Written counts the bytes that the VMM has written to any file, and DiskChanged is its last write to the disk.
	Written     int64
	DiskChanged time.Time
	// Memory is the VMM's private memory in bytes, which is about the most that a capture writes.
	Memory int64
}

// ActivityOf fails for a VM that is starting or has ended.
func ActivityOf(spec vmm.Spec) (Activity, error) {
	var r record
	data, err := os.ReadFile(filepath.Join(Dir(spec), recordFile))
	if err == nil {
		err = json.Unmarshal(data, &r)
	}
	if err != nil {
		return Activity{}, err
	}
	disk, err := os.Stat(Disk(spec))
	if err != nil {
		return Activity{}, err
	}
	kib, err := procNumber(r.PID, "status", "RssAnon:")
	if err != nil {
		return Activity{}, err
	}
	written, err := procNumber(r.PID, "io", "write_bytes:")
	if err != nil { // the kernel keeps no such count
		written = allocated(disk)
	}
	return Activity{VMM: r.VMM, Written: written, DiskChanged: disk.ModTime(), Memory: kib << 10}, nil
}

// DiskUsed is the space that the VM's writable disk takes, in bytes.
func DiskUsed(spec vmm.Spec) int64 {
	disk, err := os.Stat(Disk(spec))
	if err != nil {
		return 0
	}
	return allocated(disk)
}

func allocated(file os.FileInfo) int64 { return file.Sys().(*syscall.Stat_t).Blocks * 512 }

func procNumber(pid int, file, name string) (int64, error) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
	if err != nil {
		return 0, err
	}
	for line := range strings.Lines(string(text)) {
		if fields := strings.Fields(line); len(fields) > 1 && fields[0] == name {
			return strconv.ParseInt(fields[1], 10, 64)
		}
	}
	return 0, fmt.Errorf("process %d has no %s", pid, name)
}
