package gatewayd

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// firstUID begins a range just above that of the VMs. A process adds its pid, so no two that live share a user.
	firstUID   = 1_920_000_000
	maxThreads = 4096
)

// confine makes the working directory the root, gives up every privilege, and limits the system calls.
func confine(maxFileBytes uint64) error {
	uid := firstUID + os.Getpid()
	err := errors.Join(
		unix.Chroot("."),
		unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: maxFileBytes, Max: maxFileBytes}),
		unix.Setrlimit(unix.RLIMIT_NPROC, &unix.Rlimit{Cur: maxThreads, Max: maxThreads}),
		syscall.Setgroups(nil),
		syscall.Setresgid(uid, uid, uid),
		syscall.Setresuid(uid, uid, uid),
		unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0), // a core dump would have secrets
		filterCalls(),
	)
	if err != nil {
		return fmt.Errorf("give up root: %w", err)
	}
	return nil
}

// allowedCalls are what Go's runtime, the C library's threads and the net package use. Others fail with ENOSYS.
var allowedCalls = []uint32{
	unix.SYS_READ, unix.SYS_WRITE, unix.SYS_EPOLL_PWAIT, unix.SYS_FUTEX, unix.SYS_NANOSLEEP, unix.SYS_CLOCK_NANOSLEEP, unix.SYS_CLOCK_GETTIME,
	unix.SYS_GETTIMEOFDAY, unix.SYS_READV, unix.SYS_WRITEV, unix.SYS_PREAD64, unix.SYS_PWRITE64, unix.SYS_LSEEK, unix.SYS_FTRUNCATE, unix.SYS_FSYNC,
	unix.SYS_OPENAT, unix.SYS_CLOSE, unix.SYS_FCNTL, unix.SYS_FSTAT, unix.SYS_NEWFSTATAT,
	unix.SYS_EPOLL_CREATE1, unix.SYS_EPOLL_CTL, unix.SYS_EVENTFD2,
	unix.SYS_CONNECT, unix.SYS_ACCEPT4, unix.SYS_BIND, unix.SYS_SHUTDOWN, unix.SYS_GETSOCKNAME, unix.SYS_GETPEERNAME,
	unix.SYS_GETSOCKOPT, unix.SYS_SETSOCKOPT, unix.SYS_SENDTO, unix.SYS_RECVFROM, unix.SYS_SENDMSG, unix.SYS_RECVMSG,
	unix.SYS_MMAP, unix.SYS_MUNMAP, unix.SYS_MPROTECT, unix.SYS_MADVISE, unix.SYS_BRK,
	unix.SYS_RT_SIGACTION, unix.SYS_RT_SIGPROCMASK, unix.SYS_RT_SIGRETURN, unix.SYS_SIGALTSTACK, unix.SYS_TGKILL, unix.SYS_RESTART_SYSCALL,
	unix.SYS_GETPID, unix.SYS_GETTID, unix.SYS_SCHED_YIELD, unix.SYS_SCHED_GETAFFINITY, unix.SYS_SET_ROBUST_LIST, unix.SYS_RSEQ,
	unix.SYS_GETRANDOM, unix.SYS_UNAME, unix.SYS_EXIT, unix.SYS_EXIT_GROUP,
}

// filter is the seccomp program. Beside allowedCalls, it allows threads but no processes, and sockets for IP and
// for asking about routes. A Unix socket would reach the host's abstract ones, which no root directory hides.
func filter() []unix.SockFilter {
	const number, arch, firstArgument, thirdArgument = 0, 4, 16, 32 // in struct seccomp_data, on a little-endian machine
	load := func(offset uint32) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
	}
	// equal skips one count of instructions if the loaded value is the given one, and the other if not.
	equal := func(value uint32, ifSo, ifNot uint8) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: value, Jt: ifSo, Jf: ifNot}
	}
	allow := unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW}
	refuse := unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)}

	native := map[string]uint32{"amd64": unix.AUDIT_ARCH_X86_64, "arm64": unix.AUDIT_ARCH_AARCH64}[runtime.GOARCH]
	program := []unix.SockFilter{load(arch), equal(native, 1, 0), refuse, load(number)}
	for _, call := range allowedCalls {
		program = append(program, equal(call, 0, 1), allow)
	}
	return append(program,
		equal(unix.SYS_CLONE, 0, 2),
		load(firstArgument),
		unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JSET | unix.BPF_K, K: unix.CLONE_THREAD, Jt: 7, Jf: 8},
		equal(unix.SYS_SOCKET, 0, 7),
		load(firstArgument),
		equal(unix.AF_INET, 4, 0),
		equal(unix.AF_INET6, 3, 0),
		equal(unix.AF_NETLINK, 0, 3),
		load(thirdArgument),
		equal(unix.NETLINK_ROUTE, 0, 1),
		allow,
		refuse,
	)
}

func filterCalls() error {
	runtime.LockOSThread() // both calls must come from one thread, whose state the second copies to all
	defer runtime.UnlockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	program := filter()
	header := unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]}
	thread, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&header)))
	if errno != 0 {
		return os.NewSyscallError("seccomp", errno)
	} else if thread != 0 {
		return fmt.Errorf("seccomp: thread %d did not take the filter", thread)
	}
	return nil
}
