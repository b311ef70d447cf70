package proc

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

var ErrNoTerminal = errors.New("the command has no terminal")

// Size is a terminal's size in characters. Zero means 80 by 24.
type Size struct{ Cols, Rows int }

// openStreams fills in the agent's ends in p and the child's in attr, and returns the child's.
func (p *Process) openStreams(spec Spec, user User, attr *syscall.ProcAttr) ([]*os.File, error) {
	if spec.Terminal != nil {
		tty, err := p.openTerminal(*spec.Terminal, user)
		if err == nil {
			attr.Files = []uintptr{tty.Fd(), tty.Fd(), tty.Fd()}
			attr.Sys.Setctty = true
		}
		return []*os.File{tty}, err
	}
	child := make([]*os.File, 3)
	var inErr, outErr, errErr error
	if spec.Stdin {
		p.Stdin, child[0], inErr = pipe(user, writeEnd)
	} else {
		child[0], inErr = os.Open(os.DevNull)
	}
	p.Stdout, child[1], outErr = pipe(user, readEnd)
	p.Stderr, child[2], errErr = pipe(user, readEnd)
	attr.Files = []uintptr{child[0].Fd(), child[1].Fd(), child[2].Fd()}
	return child, cmp.Or(inErr, outErr, errErr)
}

const readEnd, writeEnd = 0, 1

// pipe makes a pipe of which only the agent's end is non-blocking. It belongs to the user, who
// could not otherwise open it again as /dev/stdout.
func pipe(user User, agentEnd int) (agent, child *os.File, err error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, nil, err
	}
	err = cmp.Or(unix.SetNonblock(ends[agentEnd], true), unix.Fchown(ends[0], user.UID, user.GID))
	return os.NewFile(uintptr(ends[agentEnd]), "pipe"), os.NewFile(uintptr(ends[1-agentEnd]), "pipe"), err
}

// openTerminal does by hand what a pty library would, because those leave the agent's end blocking,
// and then neither a deadline nor Close interrupts a read.
func (p *Process) openTerminal(size Size, user User) (tty *os.File, err error) {
	if p.Terminal, err = os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0); err != nil {
		return nil, err
	}
	var number uint32
	err = control(p.Terminal, func(fd int) (err error) {
		number, err = unix.IoctlGetUint32(fd, unix.TIOCGPTN)
		return cmp.Or(err, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	})
	if err != nil {
		return nil, err
	}
	name := fmt.Sprintf("/dev/pts/%d", number)
	fd, err := unix.Open(name, unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("opening %s: %w", name, err)
	}
	return os.NewFile(uintptr(fd), name), cmp.Or(unix.Fchown(fd, user.UID, -1), useUTF8(fd), p.Resize(size))
}

// useUTF8 has a backspace erase a whole character, and not its last byte.
func useUTF8(tty int) error {
	settings, err := unix.IoctlGetTermios(tty, unix.TCGETS)
	if err != nil {
		return err
	}
	settings.Iflag |= unix.IUTF8
	return unix.IoctlSetTermios(tty, unix.TCSETS, settings)
}

func (p *Process) Resize(size Size) error {
	if p.Terminal == nil {
		return ErrNoTerminal
	}
	if min(size.Cols, size.Rows) < 0 || max(size.Cols, size.Rows) > math.MaxUint16 {
		return fmt.Errorf("%w: a terminal has at most %d rows and columns", ErrInvalid, math.MaxUint16)
	}
	window := &unix.Winsize{Col: uint16(cmp.Or(size.Cols, 80)), Row: uint16(cmp.Or(size.Rows, 24))}
	return control(p.Terminal, func(fd int) error { return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, window) })
}

// control lends a file's descriptor. File.Fd would make it blocking.
func control(file *os.File, use func(fd int) error) error {
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	var useErr error
	err = raw.Control(func(fd uintptr) { useErr = use(int(fd)) })
	return cmp.Or(err, useErr)
}

func closeAll(files ...*os.File) {
	for _, file := range files {
		_ = file.Close() // some are nil or closed already, and none buffers anything
	}
}
