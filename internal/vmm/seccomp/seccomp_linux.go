// Package seccomp tells a process whose seccomp filters confine it from one whose filters allow everything.
// /proc says "Seccomp: 2" for both, so it reads the filters and runs them.
package seccomp

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// Confined reports whether a process's threads whose names start with prefix all refuse execve, which no VMM needs.
// Each is stopped for an instant. The caller must be root, and under no filter itself.
func Confined(pid int, prefix string) (bool, error) {
	tasks, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	if err != nil {
		return false, err
	}
	found := false
	for _, task := range tasks {
		tid, _ := strconv.Atoi(task.Name())
		if name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%d/comm", pid, tid)); !strings.HasPrefix(string(name), prefix) {
			continue
		}
		filters, err := filtersOf(tid)
		if err != nil {
			return false, fmt.Errorf("read the seccomp filters of thread %s: %w", prefix, err)
		}
		if refused, err := refuse(filters, unix.SYS_EXECVE); !refused {
			return false, err
		}
		found = true
	}
	if !found {
		return false, fmt.Errorf("process %d has no thread called %s", pid, prefix)
	}
	return true, nil
}

func filtersOf(tid int) (filters [][]bpf.RawInstruction, _ error) {
	runtime.LockOSThread() // a tracer is one thread
	defer runtime.UnlockOSThread()
	if err := unix.PtraceSeize(tid); err != nil {
		return nil, err
	}
	var status unix.WaitStatus
	defer func() {
		// The thread may have stopped for a signal instead, which it must still get.
		var signal uintptr
		if status.Stopped() && status>>16 == 0 {
			signal = uintptr(status.StopSignal())
		}
		_, _, _ = unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_DETACH, uintptr(tid), 0, signal, 0, 0)
	}()
	if err := unix.PtraceInterrupt(tid); err != nil {
		return nil, err
	}
	for {
		if _, err := unix.Wait4(tid, &status, unix.WALL, nil); err == nil {
			break
		} else if !errors.Is(err, unix.EINTR) {
			return nil, err
		}
	}
	for {
		filter := make([]bpf.RawInstruction, unix.BPF_MAXINSNS)
		length, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_SECCOMP_GET_FILTER,
			uintptr(tid), uintptr(len(filters)), uintptr(unsafe.Pointer(&filter[0])), 0, 0)
		switch errno {
		case 0:
			filters = append(filters, filter[:length])
		case unix.ENOENT, unix.EINVAL: // no more filters, or none
			return filters, nil
		default:
			return nil, errno
		}
	}
}

// refuse reports whether any of the filters keeps an x86-64 system call from being made.
func refuse(filters [][]bpf.RawInstruction, call uint32) (bool, error) {
	// This is a struct seccomp_data. The interpreter is one for packets, and loads its words as big-endian.
	data := make([]byte, 64)
	binary.BigEndian.PutUint32(data, call)
	binary.BigEndian.PutUint32(data[4:], unix.AUDIT_ARCH_X86_64)
	for _, filter := range filters {
		program, _ := bpf.Disassemble(filter) // NewVM or Run fails for what it does not know
		vm, err := bpf.NewVM(program)
		if err != nil {
			return false, err
		}
		result, err := vm.Run(data)
		if err != nil {
			return false, err
		}
		if action := uint32(result) & unix.SECCOMP_RET_ACTION_FULL; action != unix.SECCOMP_RET_ALLOW && action != unix.SECCOMP_RET_LOG {
			return true, nil
		}
	}
	return false, nil
}
