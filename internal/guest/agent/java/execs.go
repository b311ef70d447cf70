package java

import (
	"encoding/binary"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// watchExecs calls started with the path of each program that starts from the file system of dir.
// If it returns false, the kernel stops reporting that program.
//
// The program does not wait for the call. If it did, the agent would deadlock whenever Go
// stopped the world during a fork of the agent's own, which waits for the child's exec.
func watchExecs(dir string, started func(program string) (again bool)) error {
	group, err := unix.FanotifyInit(unix.FAN_CLASS_NOTIF|unix.FAN_CLOEXEC|unix.FAN_NONBLOCK, unix.O_RDONLY|unix.O_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("fanotify_init", err)
	}
	events := os.NewFile(uintptr(group), "fanotify")
	if err := unix.FanotifyMark(group, unix.FAN_MARK_ADD|unix.FAN_MARK_FILESYSTEM, unix.FAN_OPEN_EXEC, unix.AT_FDCWD, dir); err != nil {
		_ = events.Close()
		return os.NewSyscallError("fanotify_mark", err)
	}
	go func() {
		for {
			var event unix.FanotifyEventMetadata
			if err := binary.Read(events, binary.NativeEndian, &event); err != nil || event.Fd < 0 { // the kernel could not open the program, or has dropped events
				continue
			}
			file := int(event.Fd)
			if program, err := os.Readlink("/proc/self/fd/" + strconv.Itoa(file)); err == nil && !started(program) {
				// Evictable, so that the mark keeps no inode in memory.
				_ = unix.FanotifyMark(group, unix.FAN_MARK_ADD|unix.FAN_MARK_IGNORED_MASK|unix.FAN_MARK_EVICTABLE, unix.FAN_OPEN_EXEC, file, "")
			}
			_ = unix.Close(file)
		}
	}()
	return nil
}
