package pager

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Tripwire has the kernel end a VM whose pager has died, however it died and with no plugin
// there to see it. It is a pipe whose two ends only the pager holds: when either is closed,
// the other sends its signal. Without it the guest would hang at its next page fault.
type Tripwire struct{ ends [2]*os.File }

func newTripwire() (*Tripwire, error) {
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_CLOEXEC); err != nil {
		return nil, os.NewSyscallError("pipe2", err)
	}
	return &Tripwire{[2]*os.File{os.NewFile(uintptr(fds[0]), "tripwire"), os.NewFile(uintptr(fds[1]), "tripwire")}}, nil
}

// Arm aims the tripwire at a Firecracker whose API has answered. The first process of a PID namespace
// ignores a SIGKILL that is sent this way, but Firecracker exits on SIGBUS. The signal goes to the
// thread of its API, which never touches the guest's memory and so is never stuck in a fault.
func (t *Tripwire) Arm(pid int) error {
	const ownerThread, ownerProcess = 0, 1
	owner := struct{ kind, id int32 }{ownerProcess, int32(pid)}
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*", pid))
	for _, thread := range threads {
		name, _ := os.ReadFile(filepath.Join(thread, "comm"))
		if id, err := strconv.ParseInt(filepath.Base(thread), 10, 32); err == nil && string(name) == "fc_api\n" {
			owner.kind, owner.id = ownerThread, int32(id)
		}
	}
	for _, end := range t.ends {
		if _, _, errno := unix.Syscall(unix.SYS_FCNTL, end.Fd(), unix.F_SETOWN_EX, uintptr(unsafe.Pointer(&owner))); errno != 0 {
			return os.NewSyscallError("fcntl", errno)
		}
		for _, setting := range [][2]int{{unix.F_SETSIG, int(unix.SIGBUS)}, {unix.F_SETFL, unix.O_ASYNC}} {
			if _, err := unix.FcntlInt(end.Fd(), setting[0], setting[1]); err != nil {
				return os.NewSyscallError("fcntl", err)
			}
		}
	}
	return nil
}

// Close leaves the tripwire to the pager.
func (t *Tripwire) Close() {
	for _, end := range t.ends {
		_ = end.Close()
	}
}
