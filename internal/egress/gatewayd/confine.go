package gatewayd

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/isolate"
)

const (
	// firstUID begins a range just above that of the VMs. A process adds its pid, so no two that live share a user.
	firstUID   = 1_920_000_000
	maxThreads = 4096
)

// confine makes the working directory the root, gives up every privilege, and limits the system calls.
func confine(maxFileBytes uint64) error {
	err := errors.Join(
		unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: maxFileBytes, Max: maxFileBytes}),
		unix.Setrlimit(unix.RLIMIT_NPROC, &unix.Rlimit{Cur: maxThreads, Max: maxThreads}),
		isolate.DropRoot(firstUID+os.Getpid()),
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

// filterCalls allows, beside allowedCalls, threads but no processes, and sockets for IP and
// for asking about routes. A Unix socket would reach the host's abstract ones, which no root directory hides.
func filterCalls() error {
	const firstArgument, thirdArgument = 16, 32 // in struct seccomp_data, on a little-endian machine
	return isolate.Filter(allowedCalls, isolate.Refuse,
		isolate.Equal(unix.SYS_CLONE, 0, 2),
		isolate.Load(firstArgument),
		unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JSET | unix.BPF_K, K: unix.CLONE_THREAD, Jt: 7, Jf: 8},
		isolate.Equal(unix.SYS_SOCKET, 0, 7),
		isolate.Load(firstArgument),
		isolate.Equal(unix.AF_INET, 4, 0),
		isolate.Equal(unix.AF_INET6, 3, 0),
		isolate.Equal(unix.AF_NETLINK, 0, 3),
		isolate.Load(thirdArgument),
		isolate.Equal(unix.NETLINK_ROUTE, 0, 1),
		isolate.Allow,
		isolate.Refuse,
	)
}
