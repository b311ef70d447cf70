// Package pager serves a resumed Firecracker VM its memory, a frame at a time as the guest
// touches it, straight from the encrypted packs.
//
// The pager is a process of the VM's own: the running program, started again. It has no
// privileges, network or files, but for the packs of that one snapshot's memory and their keys.
// Packs that the node has yet to fetch come through Supply.
// It ends with the VM, and the VM with it.
package pager

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/snapshot/layer"
	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/process"
)

// role is the one argument that makes the program a pager.
const role = "yurt-pager"

// maxThreads bounds the frames that a pager decrypts at once.
const maxThreads = 4

// The descriptors that a pager inherits.
const (
	programFD = 3 + iota
	listenerFD
	vmmFD
	reportFD
	supplyFD
	freedFD
	_ // the two ends of the tripwire
	_
	firstPackFD
)

// order is a pager's standard input.
type order struct {
	UID   int
	Name  string
	Layer []byte
	Packs []packKey
}

type packKey struct {
	Name string
	Key  []byte
	FD   int // 0 for a pack that is missing
}

func reportPath(spec vmm.Spec) string { return filepath.Join(process.Dir(spec), "pager.json") }

// Start starts the pager of a VM, to which Firecracker can then connect at socket.
// The caller arms the tripwire before the guest runs, and closes it.
func Start(p *process.Process, spec vmm.Spec, socket string, memory *layer.Reader) (_ *Tripwire, err error) {
	input, packs, err := writeOrder(spec, memory)
	if err != nil {
		return nil, err
	}
	defer func() { _ = input.Close() }()
	root := filepath.Join(process.Dir(spec), "pager")
	if err := os.Mkdir(root, 0o555); err != nil {
		return nil, err
	}

	// The program goes by descriptor, since an upgrade may have replaced its file.
	cmd := exec.Command(fmt.Sprintf("/proc/self/fd/%d", programFD), role)
	cmd.Dir, cmd.Stdin, cmd.Env = root, input, []string{fmt.Sprint("GOMAXPROCS=", min(spec.VCPUs, maxThreads)), "GOGC=50"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET}
	for _, open := range []func() (*os.File, error){
		func() (*os.File, error) { return os.Open("/proc/self/exe") },
		func() (*os.File, error) { return process.Listen("unix", socket) },
		p.OpenPidfd,
		func() (*os.File, error) {
			return os.OpenFile(reportPath(spec), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		},
		func() (*os.File, error) { return process.Listen(supplyNetwork, supplyPath(spec)) },
		func() (*os.File, error) { return createFreed(spec) },
	} {
		file, err := open()
		if err != nil {
			return nil, err
		}
		defer func() { _ = file.Close() }()
		cmd.ExtraFiles = append(cmd.ExtraFiles, file)
	}
	wire, err := newTripwire()
	if err != nil {
		return nil, err
	}
	cmd.ExtraFiles = slices.Concat(cmd.ExtraFiles, wire.ends[:], packs)
	if err = errors.Join(os.Lchown(socket, spec.UID, spec.UID), os.Chmod(socket, 0o600)); err == nil {
		err = p.StartHelper(cmd)
	}
	if err != nil {
		wire.Close()
		return nil, err
	}
	return wire, nil
}

// writeOrder returns a file that is only in memory, since the order has keys. It also returns the packs to inherit.
func writeOrder(spec vmm.Spec, memory *layer.Reader) (_ *os.File, packs []*os.File, _ error) {
	encoded, err := memory.Layer.MarshalBinary()
	if err != nil {
		return nil, nil, err
	}
	o := order{UID: spec.UID, Name: memory.Name, Layer: encoded}
	for name, pack := range memory.Packs {
		described := packKey{Name: name, Key: pack.Key}
		if pack.File != nil {
			described.FD, packs = firstPackFD+len(packs), append(packs, pack.File)
		}
		o.Packs = append(o.Packs, described)
	}
	data, err := json.Marshal(o)
	if err != nil {
		return nil, nil, err
	}
	file, err := process.MemoryFile("order", data)
	return file, packs, err
}

// report is what a pager leaves when it gives up.
type report struct {
	Message string
	Damage  *layer.DamageError
}

// Failure says why a VM's pager gave up. It is nil if it has not, or the VM has none.
func Failure(spec vmm.Spec) error {
	file, err := os.Open(reportPath(spec))
	if err != nil {
		return nil
	}
	defer func() { _ = file.Close() }()
	var r report
	if json.NewDecoder(io.LimitReader(file, 4096)).Decode(&r) != nil {
		return nil
	}
	if r.Damage != nil {
		return fmt.Errorf("serve the guest's memory: %w", r.Damage)
	}
	return fmt.Errorf("serve the guest's memory: %s", r.Message)
}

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
