// Package pager serves a resumed Firecracker VM its memory, a frame at a time as the guest
// touches it, straight from the encrypted packs.
//
// The pager is a process of the VM's own: the running program, started again. It has no
// privileges, network or files, but for the packs of that one snapshot's memory and their keys.
// It ends with the VM, and the VM with it.
package pager

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/snapshot/layer"
	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/process"
)

// role is the one argument that makes the program a pager.
const role = "yurt-pager"

// The descriptors that a pager inherits.
const (
	programFD = 3 + iota
	listenerFD
	vmmFD
	reportFD
	_ // the two ends of the tripwire
	_
	firstPackFD
)

// order is a pager's standard input.
type order struct {
	UID   int
	Name  string
	Layer []byte
	Packs []packKey // in the order of their descriptors
}

type packKey struct {
	Name string
	Key  []byte
}

func reportPath(spec vmm.Spec) string { return filepath.Join(process.Dir(spec), "pager.json") }

// Start starts the pager of a VM, to which Firecracker can then connect at socket.
// The caller arms the tripwire before the guest runs, and closes it.
func Start(p *process.Process, spec vmm.Spec, socket string, memory *layer.Reader) (_ *Tripwire, err error) {
	names := slices.Sorted(maps.Keys(memory.Packs))
	input, err := writeOrder(spec, memory, names)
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
	cmd.Dir, cmd.Stdin, cmd.Env = root, input, []string{"GOMAXPROCS=1", "GOGC=25"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET}
	for _, open := range []func() (*os.File, error){
		func() (*os.File, error) { return os.Open("/proc/self/exe") },
		func() (*os.File, error) { return process.Listen(socket) },
		p.OpenPidfd,
		func() (*os.File, error) {
			return os.OpenFile(reportPath(spec), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		},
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
	cmd.ExtraFiles = append(cmd.ExtraFiles, wire.ends[:]...)
	for _, name := range names {
		cmd.ExtraFiles = append(cmd.ExtraFiles, memory.Packs[name].File)
	}
	if err = errors.Join(os.Lchown(socket, spec.UID, spec.UID), os.Chmod(socket, 0o600)); err == nil {
		err = p.StartHelper(cmd)
	}
	if err != nil {
		wire.Close()
		return nil, err
	}
	return wire, nil
}

// writeOrder returns a file that is only in memory, since the order has keys.
func writeOrder(spec vmm.Spec, memory *layer.Reader, packs []string) (*os.File, error) {
	encoded, err := memory.Layer.MarshalBinary()
	if err != nil {
		return nil, err
	}
	o := order{UID: spec.UID, Name: memory.Name, Layer: encoded}
	for _, name := range packs {
		o.Packs = append(o.Packs, packKey{Name: name, Key: memory.Packs[name].Key})
	}
	data, err := json.Marshal(o)
	if err != nil {
		return nil, err
	}
	return process.MemoryFile("order", data)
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
