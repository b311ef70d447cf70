package image

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/cgroup"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/isolate"
)

const (
	// role is the one argument that makes the program a reader.
	role      = "yurt-image"
	emptyRoot = "/run/yurt/empty"
	// A reader's user is firstUID plus its process id, so no two share one. The range ends below that of the VMMs.
	firstUID   = 1_890_000_000
	maxThreads = 64
)

// readerLimits are for each reader. Most of its memory goes to the list of files.
var readerLimits = cgroup.Limits{CPUShares: 1000, CPUs: 1, MemoryMiB: 2048}

// heapMiB is what a reader's garbage collector keeps its heap below.
func heapMiB() int { return readerLimits.MemoryMiB * 3 / 4 }

// Doing this in init lets any program that can start a reader also run as one.
func init() {
	if len(os.Args) != 2 || os.Args[1] != role {
		return
	}
	err := confine()
	if err == nil {
		err = serveCaller()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// withReader starts the running program again as a reader, with files by their descriptors, and kills it when talk returns or ctx ends.
func withReader(ctx context.Context, files map[int]*os.File, talk func(requests io.Reader, replies io.Writer) error) (err error) {
	// The program goes by descriptor, since an upgrade may have replaced its file.
	program, err := os.Open("/proc/self/exe")
	if err != nil {
		return err
	}
	defer program.Close()
	if err := os.MkdirAll(emptyRoot, 0o700); err != nil {
		return err
	}
	group, remove, err := cgroup.Temporary(readerLimits)
	if err != nil {
		return err
	}
	defer remove()

	var lastWords head
	cmd := exec.CommandContext(ctx, fmt.Sprintf("/proc/self/fd/%d", programFD), role)
	cmd.Dir, cmd.Stderr = emptyRoot, &lastWords
	cmd.Env = []string{"GOMAXPROCS=2", "GODEBUG=containermaxprocs=0", fmt.Sprintf("GOMEMLIMIT=%dMiB", heapMiB())}
	cmd.ExtraFiles = []*os.File{program, files[archiveFD], files[outFD], files[contentFD], files[spareFD]}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWIPC}
	replies, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	requests, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	// The reader's signal for its parent's death comes when the thread that started it ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := group.Start(cmd); err != nil {
		return cmp.Or(ctx.Err(), fmt.Errorf("start the image's reader: %w", err))
	}
	err = talk(requests, replies)
	_ = cmd.Process.Kill()
	_ = cmd.Wait()
	switch {
	case err != nil && ctx.Err() != nil:
		return ctx.Err()
	case err != nil && group.OOMKilled():
		return fault.New(fault.TooLarge, "reading the files takes more than the limit of %d MiB of memory; leave some out", readerLimits.MemoryMiB)
	case errors.Is(err, errNoResult):
		return fmt.Errorf("%w (%s): %q", err, cmd.ProcessState, lastWords)
	}
	return err
}

// head keeps the start of what is written to it.
type head []byte

func (h *head) Write(p []byte) (int, error) {
	*h = append(*h, p[:min(len(p), 2048-len(*h))]...)
	return len(p), nil
}

// confine leaves a reader with its descriptors and nothing else.
func confine() error {
	self, err := os.Readlink("/proc/self") // which has the id from outside the reader's namespace
	if err != nil {
		return err
	}
	pid, err := strconv.Atoi(self)
	if err != nil {
		return err
	}
	_ = os.WriteFile("/proc/self/comm", []byte(role), 0)         // for ps
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("0"), 0) // Nomad's may keep the memory limit from killing
	err = errors.Join(
		closeStrays(),
		unix.Setrlimit(unix.RLIMIT_NPROC, &unix.Rlimit{Cur: maxThreads, Max: maxThreads}),
		unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: maxArchive, Max: maxArchive}),
		isolate.DropRoot(firstUID+pid),
		// A change of user clears this, so it comes after. A parent that has died by now sends no order.
		unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0),
		filterSyscalls(),
	)
	if err != nil {
		return fmt.Errorf("give up root: %w", err)
	}
	return nil
}

// closeStrays closes the program, and any descriptor that the caller itself inherited and so passed on.
// The runtime's own are those that close on exec.
func closeStrays() error {
	open, err := os.ReadDir("/proc/self/fd")
	for _, entry := range open {
		fd, _ := strconv.Atoi(entry.Name())
		if flags, _ := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); fd == programFD || fd > spareFD && flags == 0 {
			err = errors.Join(err, unix.Close(fd))
		}
	}
	return err
}

// allowedSyscalls are for files that are already open, and for Go's runtime, with or without a C library.
var allowedSyscalls = []uint32{
	unix.SYS_READ, unix.SYS_WRITE, unix.SYS_PREAD64, unix.SYS_PWRITE64, unix.SYS_LSEEK, unix.SYS_FTRUNCATE, unix.SYS_FCNTL, unix.SYS_CLOSE,
	unix.SYS_MMAP, unix.SYS_MUNMAP, unix.SYS_MPROTECT, unix.SYS_MADVISE, unix.SYS_BRK,
	unix.SYS_CLONE, unix.SYS_EXIT, unix.SYS_EXIT_GROUP, unix.SYS_FUTEX, unix.SYS_RSEQ, unix.SYS_SET_ROBUST_LIST,
	unix.SYS_GETPID, unix.SYS_GETTID, unix.SYS_SCHED_YIELD, unix.SYS_SCHED_GETAFFINITY, unix.SYS_GETRANDOM,
	unix.SYS_RT_SIGACTION, unix.SYS_RT_SIGPROCMASK, unix.SYS_RT_SIGRETURN, unix.SYS_SIGALTSTACK, unix.SYS_TGKILL, unix.SYS_RESTART_SYSCALL,
	unix.SYS_NANOSLEEP, unix.SYS_CLOCK_NANOSLEEP, unix.SYS_CLOCK_GETTIME,
	unix.SYS_EPOLL_CREATE1, unix.SYS_EPOLL_CTL, unix.SYS_EPOLL_PWAIT, unix.SYS_EVENTFD2,
}

// filterSyscalls makes every other system call fail with ENOSYS, on all threads.
func filterSyscalls() error { return isolate.Filter(allowedSyscalls, isolate.Kill, isolate.Refuse) }
