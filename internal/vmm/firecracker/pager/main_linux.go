package pager

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/isolate"
	"github.com/yurt-sandbox/yurt/internal/snapshot/layer"
)

// Doing this in init lets any program that can start a pager also run as one, with no call in its main.
func init() {
	if len(os.Args) != 2 || os.Args[1] != role {
		return
	}
	err := run()
	if errors.Is(err, errEnded) {
		os.Exit(0)
	}
	damage, _ := errors.AsType[*layer.DamageError](err)
	_ = json.NewEncoder(os.NewFile(reportFD, "report")).Encode(report{Message: err.Error(), Damage: damage})
	fmt.Fprintf(os.Stderr, "%s: %v\n", role, err)
	_ = unix.PidfdSendSignal(vmmFD, unix.SIGKILL, nil, 0)
	os.Exit(1)
}

var errEnded = errors.New("the VM has ended")

// run returns only with an error.
func run() error {
	var o order
	if err := json.NewDecoder(os.Stdin).Decode(&o); err != nil {
		return fmt.Errorf("read the order: %w", err)
	}
	_ = os.WriteFile("/proc/self/comm", []byte(role), 0) // for ps
	inherited := os.NewFile(supplyFD, "supply")
	supply, err := net.FileListener(inherited)
	if err := errors.Join(err, inherited.Close(), os.Stdin.Close(), unix.Close(programFD), confine(o.UID)); err != nil {
		return err
	}
	memory := &layer.Reader{Name: o.Name, Packs: map[string]layer.Pack{}}
	if err := memory.Layer.UnmarshalBinary(o.Layer); err != nil {
		return err
	}
	whole := map[string]*os.File{}
	for _, pack := range o.Packs {
		if memory.Packs[pack.Name], whole[pack.Name] = (layer.Pack{Key: pack.Key}), nil; pack.FD != 0 {
			whole[pack.Name] = os.NewFile(uintptr(pack.FD), pack.Name)
		}
	}
	packs := newPacks(whole)
	pages, err := newPages(memory, packs)
	if err != nil {
		return err
	}
	guest, err := accept()
	if err != nil {
		return fmt.Errorf("meet Firecracker: %w", err)
	}
	for _, r := range guest.regions {
		if r.Offset < 0 || r.Size < 0 || r.Size > memory.Size()-r.Offset {
			return fmt.Errorf("the guest has more memory than %s", memory.Name)
		}
	}
	guest.freed = newFreedPages(memory.Size(), os.NewFile(freedFD, "freed"))

	failed := make(chan error)
	start := func(task func() error) {
		go func() {
			if err := task(); errors.Is(err, unix.ESRCH) {
				failed <- errEnded
			} else if err != nil {
				failed <- err
			}
		}()
	}
	start(func() error { return await(-1) })
	start(func() error { return packs.receive(supply.(*net.UnixListener)) })
	// Each thread of Firecracker waits for its own fault, so those that are under way are few.
	start(func() error {
		return guest.watch(func(offset int64) { start(func() error { return pages.serve(guest, offset) }) })
	})
	return <-failed
}

// confine leaves the process in an empty root, as the VMM's user so that it can kill the VMM.
// That cannot reach the pager in turn: it is in a PID namespace of its own.
func confine(uid int) error {
	if err := isolate.DropRoot(uid); err != nil {
		return fmt.Errorf("give up root: %w", err)
	}
	return nil
}

// await returns once fd can be read, or the VM has ended. With -1 it waits only for the end.
func await(fd int) error {
	for {
		fds := []unix.PollFd{{Fd: vmmFD, Events: unix.POLLIN}, {Fd: int32(fd), Events: unix.POLLIN}}
		switch _, err := unix.Poll(fds, -1); {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return os.NewSyscallError("poll", err)
		case fds[0].Revents != 0:
			return errEnded
		default:
			return nil
		}
	}
}

// accept takes the one message that Firecracker sends: its memory's regions, and their userfaultfd.
func accept() (*guestMemory, error) {
	if err := await(listenerFD); err != nil {
		return nil, err
	}
	conn, _, err := unix.Accept(listenerFD)
	if err != nil {
		return nil, os.NewSyscallError("accept", err)
	}
	defer func() { _, _ = unix.Close(conn), unix.Close(listenerFD) }()
	if err := await(conn); err != nil {
		return nil, err
	}
	text, control := make([]byte, 16<<10), make([]byte, unix.CmsgSpace(4))
	n, controlSize, _, _, err := unix.Recvmsg(conn, text, control, 0)
	if err != nil {
		return nil, os.NewSyscallError("recvmsg", err)
	}
	uffd, found := onlyDescriptor(control[:controlSize])
	if !found {
		return nil, errors.New("it sent no userfaultfd")
	}
	guest := &guestMemory{uffd: os.NewFile(uintptr(uffd), "userfaultfd")} // Firecracker has made it non-blocking
	return guest, json.Unmarshal(text[:n], &guest.regions)
}
