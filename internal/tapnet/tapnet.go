//go:build linux

// Package tapnet makes the network namespace of one sandbox: a loopback device,
// one tap, and no route to anywhere else.
//
// Every namespace is alike down to the MAC addresses, so a snapshot taken in
// one restores into any other without the guest noticing a change.
package tapnet

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/isolate"
)

// Tap is the name of the tap device in every namespace.
const Tap = "tap0"

const threadNamespace = "/proc/thread-self/ns/net"

// Namespace is an open handle on a sandbox's network namespace. It is safe for
// concurrent use.
type Namespace struct {
	file *os.File
}

// Create makes a namespace whose tap the user tapOwner may open, and pins it by
// a bind mount at path, which must not exist. It lasts until Remove.
func Create(path string, tapOwner int) (*Namespace, error) {
	pin, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL, 0o400)
	if err != nil {
		return nil, fmt.Errorf("create network namespace: %w", err)
	}
	_ = pin.Close()

	unshare := func() error { return unix.Unshare(unix.CLONE_NEWNET) }
	err = visit(unshare, func(func()) error {
		if err := configure(tapOwner); err != nil {
			return err
		}
		// Mounted last, so that Open never finds a half-made namespace.
		return os.NewSyscallError("mount", unix.Mount(threadNamespace, path, "", unix.MS_BIND, ""))
	})
	if err != nil {
		return nil, errors.Join(fmt.Errorf("create network namespace %s: %w", path, err), Remove(path))
	}
	return Open(path)
}

// Open opens a namespace that Create made. The error is fs.ErrNotExist if it
// is gone, as it is after the host has restarted.
func Open(path string) (*Namespace, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("open network namespace: %w", err)
	}
	if kind, err := unix.IoctlRetInt(int(file.Fd()), unix.NS_GET_NSTYPE); err != nil || kind != unix.CLONE_NEWNET {
		_ = file.Close()
		return nil, fmt.Errorf("no network namespace is mounted at %s: %w", path, fs.ErrNotExist)
	}
	return &Namespace{file: file}, nil
}

// Remove unpins the namespace at path, if there is one. The kernel frees it
// once no process, socket or handle uses it.
func Remove(path string) error {
	err := unix.Unmount(path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
	if err != nil && !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("unmount network namespace %s: %w", path, err)
	}
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("remove network namespace: %w", err)
	}
	return nil
}

// Path is where the namespace is mounted.
func (n *Namespace) Path() string { return n.file.Name() }

// Fd is the namespace's descriptor, valid until Close.
func (n *Namespace) Fd() int { return int(n.file.Fd()) }

// Close releases the handle and leaves the namespace in place.
func (n *Namespace) Close() error { return n.file.Close() }

// Do runs f on a thread inside the namespace. Sockets that f opens and programs
// that it starts stay inside; goroutines that it starts run outside.
func (n *Namespace) Do(f func() error) error {
	return visit(n.enter, func(func()) error { return f() })
}

// DialGuest opens a TCP connection to a port of the guest. The connection sends
// no keep-alives, so that it survives however long the guest is frozen.
func (n *Namespace) DialGuest(ctx context.Context, port int) (net.Conn, error) {
	if port < 1 || port > 65535 {
		return nil, fmt.Errorf("dial guest: port %d is not between 1 and 65535", port)
	}
	address := netip.AddrPortFrom(netip.MustParseAddr(guest.Addr), uint16(port))

	var conn net.Conn
	err := visit(n.enter, func(leave func()) (err error) {
		// The socket exists by the time Control is called. Leaving then means
		// that a guest which never answers does not hold a thread.
		dialer := net.Dialer{KeepAlive: -1, Control: func(string, string, syscall.RawConn) error {
			leave()
			return nil
		}}
		conn, err = dialer.DialContext(ctx, "tcp4", address.String())
		return err
	})
	return conn, err
}

func (n *Namespace) enter() error {
	raw, err := n.file.SyscallConn()
	if err != nil {
		return err
	}
	// Control keeps a concurrent Close from handing the descriptor's number to
	// another sandbox's namespace.
	var setns error
	if err := raw.Control(func(fd uintptr) { setns = unix.Setns(int(fd), unix.CLONE_NEWNET) }); err != nil {
		return err
	}
	return setns
}

// visit moves a thread to another namespace with enter, and runs f on it. The
// thread comes home when f returns, or earlier if f calls leave.
func visit(enter func() error, f func(leave func()) error) error {
	return isolate.OnThread(func() error { return visitOnThisThread(enter, f) })
}

func visitOnThisThread(enter func() error, f func(leave func()) error) error {
	home, err := unix.Open(threadNamespace, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("open %s: %w", threadNamespace, err)
	}
	leave := sync.OnceFunc(func() {
		// A thread that cannot come home stays locked, and ends with its goroutine.
		if unix.Setns(home, unix.CLONE_NEWNET) == nil {
			runtime.UnlockOSThread()
		}
		_ = unix.Close(home)
	})
	defer leave()

	if err := enter(); err != nil {
		return fmt.Errorf("enter network namespace: %w", err)
	}
	return f(leave)
}
