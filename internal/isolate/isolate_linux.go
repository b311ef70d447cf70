// Package isolate shuts this process, or one of its threads, off from the host.
package isolate

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// DropRoot makes the working directory the root and uid the user, and forbids core dumps, which would have a tenant's data.
func DropRoot(uid int) error {
	return errors.Join(
		unix.Chroot("."),
		syscall.Setgroups(nil),
		syscall.Setresgid(uid, uid, uid),
		syscall.Setresuid(uid, uid, uid),
		unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0),
	)
}

// The instructions that end a seccomp filter.
var (
	Allow  = unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW}
	Refuse = unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)}
	Kill   = unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_KILL_PROCESS}
)

// Load reads the word at an offset of struct seccomp_data.
func Load(offset uint32) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
}

// Equal skips one count of instructions if the loaded value is the given one, and the other if not.
func Equal(value uint32, ifSo, ifNot uint8) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: value, Jt: ifSo, Jf: ifNot}
}

// Filter limits all threads to the allowed system calls. A call of another architecture ends at foreign.
// Any other goes on to rest with its number loaded.
func Filter(allowed []uint32, foreign unix.SockFilter, rest ...unix.SockFilter) error {
	const number, arch = 0, 4 // in struct seccomp_data
	native := map[string]uint32{"amd64": unix.AUDIT_ARCH_X86_64, "arm64": unix.AUDIT_ARCH_AARCH64}[runtime.GOARCH]
	program := []unix.SockFilter{Load(arch), Equal(native, 1, 0), foreign, Load(number)}
	for _, call := range allowed {
		program = append(program, Equal(call, 0, 1), Allow)
	}
	program = append(program, rest...)

	runtime.LockOSThread() // both calls must come from one thread, whose state the second copies to all
	defer runtime.UnlockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	header := unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]}
	thread, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&header)))
	if errno != 0 {
		return os.NewSyscallError("seccomp", errno)
	} else if thread != 0 {
		return fmt.Errorf("seccomp: thread %d did not take the filter", thread)
	}
	return nil
}

// OnThread runs f locked to a thread that may change its namespaces. The thread ends with f, unless f unlocks it.
func OnThread(f func() error) error {
	result := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == os.Getpid() {
			// The main thread cannot end, and /proc/self shows its namespaces. Keeping it busy forces the choice of another.
			defer runtime.UnlockOSThread()
			result <- OnThread(f)
			return
		}
		result <- f()
	}()
	return <-result
}
