package seccomp

import (
	"io"
	"os"
	"os/exec"
	"runtime"
	"testing"
	"unsafe"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/needs"
)

var (
	allow = bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW}
	trap  = bpf.RetConstant{Val: unix.SECCOMP_RET_TRAP}
)

// byCall is a filter as Firecracker's begin: it checks the architecture, and then the call's number.
func byCall(call uint32, match, otherwise bpf.Instruction) []bpf.Instruction {
	return []bpf.Instruction{
		bpf.LoadAbsolute{Off: 4, Size: 4}, bpf.JumpIf{Val: unix.AUDIT_ARCH_X86_64, SkipTrue: 1}, bpf.RetConstant{Val: unix.SECCOMP_RET_KILL_PROCESS},
		bpf.LoadAbsolute{Off: 0, Size: 4}, bpf.JumpIf{Val: call, SkipFalse: 1}, match, otherwise,
	}
}

var stubs = map[string]struct {
	filters  [][]bpf.Instruction
	confined bool
}{
	"none":       {},
	"allows-all": {filters: [][]bpf.Instruction{byCall(unix.SYS_READ, allow, allow)}},
	"only-logs":  {filters: [][]bpf.Instruction{{bpf.RetConstant{Val: unix.SECCOMP_RET_LOG}}}},
	"traps":      {filters: [][]bpf.Instruction{byCall(unix.SYS_EXECVE, trap, allow)}, confined: true},
	"stacked":    {filters: [][]bpf.Instruction{{allow}, byCall(unix.SYS_EXECVE, trap, allow), {allow}}, confined: true},
}

// The stub is this program, with a thread for each case.
func TestMain(m *testing.M) {
	if os.Getenv("SECCOMP_STUB") == "" {
		os.Exit(m.Run())
	}
	for name, stub := range stubs {
		ready := make(chan struct{})
		go func() {
			runtime.LockOSThread()
			must(os.WriteFile("/proc/thread-self/comm", []byte(name), 0))
			for _, filter := range stub.filters {
				raw, err := bpf.Assemble(filter)
				must(err)
				program := unix.SockFprog{Len: uint16(len(raw)), Filter: (*unix.SockFilter)(unsafe.Pointer(&raw[0]))}
				if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); errno != 0 {
					panic(errno)
				}
			}
			close(ready)
			select {}
		}()
		<-ready
	}
	must(os.Stdout.Close())
	_, _ = io.Copy(io.Discard, os.Stdin)
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}

func TestAFilterThatAllowsEverythingConfinesNothing(t *testing.T) {
	needs.Root(t, "to read a filter")
	if mode, _ := unix.PrctlRetInt(unix.PR_GET_SECCOMP, 0, 0, 0, 0); mode != 0 || runtime.GOARCH != "amd64" {
		t.Skip("reading a filter works only on x86-64, outside a container that has one")
	}
	stub := exec.Command(os.Args[0])
	stub.Env, stub.Stderr = append(os.Environ(), "SECCOMP_STUB=1"), os.Stderr
	stdin, err := stub.StdinPipe()
	must(err)
	stdout, err := stub.StdoutPipe()
	must(err)
	must(stub.Start())
	_, _ = io.Copy(io.Discard, stdout)

	for name, want := range stubs {
		if confined, err := Confined(stub.Process.Pid, name); err != nil || confined != want.confined {
			t.Errorf("%s: got %t, error %v", name, confined, err)
		}
	}
	if _, err := Confined(stub.Process.Pid, "absent"); err == nil {
		t.Error("a thread that is not there was judged")
	}
	must(stdin.Close())
	if err := stub.Wait(); err != nil {
		t.Errorf("the stub did not run on to its end: %v", err)
	}
}
