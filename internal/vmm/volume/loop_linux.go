package volume

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

const blockSize = 4096

// attach returns a loop device for image. It goes away once it is neither open nor mounted.
func attach(image string) (*os.File, error) {
	backing, err := os.OpenFile(image, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = backing.Close() }()
	control, err := os.OpenFile("/dev/loop-control", os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = control.Close() }()

	// Direct I/O, or the host would cache each block twice, and charge a VM for both.
	config := unix.LoopConfig{Fd: uint32(backing.Fd()), Size: blockSize}
	config.Info.Flags = unix.LO_FLAGS_AUTOCLEAR | unix.LO_FLAGS_DIRECT_IO
	for tries := 1; ; tries++ {
		number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return nil, err
		}
		device, err := os.OpenFile(fmt.Sprintf("/dev/loop%d", number), os.O_RDWR, 0)
		if err == nil {
			if err = unix.IoctlLoopConfigure(int(device.Fd()), &config); err == nil {
				return device, nil
			}
			_ = device.Close()
		}
		// Another process may have taken the device first.
		if !errors.Is(err, unix.EBUSY) && !errors.Is(err, unix.ENXIO) || tries == 100 {
			return nil, err
		}
	}
}

// loop is a loop device's directory in sysfs, or "".
type loop string

// loopOf returns the device that path is on.
func loopOf(path string) loop {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil {
		return ""
	}
	device := loop(fmt.Sprintf("/sys/dev/block/%d:%d/", unix.Major(stat.Dev), unix.Minor(stat.Dev)))
	if device.read("loop/backing_file") == "" {
		return ""
	}
	return device
}

func (l loop) read(attribute string) string {
	if l == "" {
		return ""
	}
	text, _ := os.ReadFile(string(l) + attribute)
	return strings.TrimSuffix(string(text), "\n")
}

func (l loop) serves(image string) bool {
	backing, err := os.Stat(l.read("loop/backing_file"))
	if err != nil {
		return false
	}
	wanted, err := os.Stat(image)
	return err == nil && os.SameFile(backing, wanted)
}

// idle tells whether no write or discard is under way.
func (l loop) idle() bool {
	counts := strings.Fields(l.read("inflight"))
	return len(counts) < 2 || counts[1] == "0"
}
