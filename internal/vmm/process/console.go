//go:build linux

package process

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"
	"unicode"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/vmm"
)

const (
	consolePipe = "console.pipe"
	consoleLog  = "console.log"

	consoleSize = 8 << 10

	// A guest that prints without end costs the host one read of at most
	// drainSize, and one write of consoleSize, in each drainInterval.
	drainSize     = 64 << 10
	drainInterval = 200 * time.Millisecond
)

// console keeps the tail of all that a VMM writes: the guest's serial port and
// its own log. They come through a named pipe, whose buffer is the bound while
// no one is attached.
type console struct {
	pipe *os.File
	raw  syscall.RawConn
	log  *os.File
	stop chan struct{}
	once sync.Once
	// own has the VMM's log, if that is kept apart.
	own *console

	mu   sync.Mutex
	tail []byte
}

// createConsolePipe returns the VMM's end.
func createConsolePipe(dir string) (*os.File, error) {
	path := filepath.Join(dir, consolePipe)
	if err := unix.Mkfifo(path, 0o600); err != nil {
		return nil, &fs.PathError{Op: "mkfifo", Path: path, Err: err}
	}
	return openConsolePipe(path)
}

// openConsolePipe returns a writer's end. It is open for reading too, so that the
// writer gets no SIGPIPE, and does not block, so that a full pipe cannot hang it.
func openConsolePipe(path string) (*os.File, error) {
	fd, err := unix.Open(path, unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}

func openConsole(dir string) (*console, error) {
	logPath := filepath.Join(dir, consoleLog)
	log, err := os.OpenFile(logPath, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	c := &console{log: log, stop: make(chan struct{})}
	if c.tail, err = os.ReadFile(logPath); err != nil {
		return nil, errors.Join(err, log.Close())
	}
	if c.pipe, err = os.OpenFile(filepath.Join(dir, consolePipe), os.O_RDWR, 0); err != nil {
		return nil, errors.Join(err, log.Close())
	}
	if c.raw, err = c.pipe.SyscallConn(); err != nil {
		return nil, errors.Join(err, log.Close(), c.pipe.Close())
	}
	if c.own, err = openConsole(filepath.Join(dir, logDir)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, errors.Join(err, log.Close(), c.pipe.Close())
	}
	go c.follow()
	return c, nil
}

func (c *console) follow() {
	for c.raw.Read(c.drain) == nil {
		select {
		case <-c.stop:
			return
		case <-time.After(drainInterval):
		}
	}
}

var drainBuffers = sync.Pool{New: func() any { return new([drainSize]byte) }}

// drain moves what is in the pipe to the tail, and tells whether there was any.
func (c *console) drain(pipe uintptr) bool {
	buffer := drainBuffers.Get().(*[drainSize]byte)
	defer drainBuffers.Put(buffer)
	c.mu.Lock()
	defer c.mu.Unlock()

	n, _ := unix.Read(int(pipe), buffer[:])
	if n <= 0 {
		return false
	}
	c.tail = last(append(c.tail, last(buffer[:n], consoleSize)...), consoleSize)
	// The tail never shrinks, so this replaces the file. A full disk costs only the log.
	_, _ = c.log.WriteAt(c.tail, 0)
	return true
}

func (c *console) catchUp() {
	_ = c.raw.Control(func(pipe uintptr) { c.drain(pipe) })
}

// text is at most the last size bytes, safe to show on a terminal.
func (c *console) text(size int) string {
	if c.own == nil {
		return c.tailText(size)
	}
	log := c.own.tailText(size / 2)
	return strings.TrimSpace(log + "\n" + c.tailText(size-len(log)-1))
}

func (c *console) tailText(size int) string {
	c.catchUp()
	c.mu.Lock()
	defer c.mu.Unlock()
	return strings.TrimSpace(strings.Map(func(r rune) rune {
		if r == '\n' || r == '\t' || unicode.IsPrint(r) && r != unicode.ReplacementChar {
			return r
		}
		return -1
	}, string(last(c.tail, size))))
}

func (c *console) close() {
	c.once.Do(func() {
		c.catchUp()
		if c.own != nil {
			c.own.close()
		}
		close(c.stop)
		_ = c.pipe.Close()
		_ = c.log.Close()
	})
}

func last(data []byte, size int) []byte { return data[max(0, len(data)-size):] }

// logDir has a second console, for a VMM whose own words must be told from those that its guest prints.
const logDir = "log"

// CreateLog makes a named pipe for the VMM's log, and links it to path. It is for Plan.Command.
func CreateLog(spec vmm.Spec, path string) error {
	dir := filepath.Join(Dir(spec), logDir)
	pipe := filepath.Join(dir, consolePipe)
	return errors.Join(os.Mkdir(dir, 0o700), unix.Mkfifo(pipe, 0o600), os.Chown(pipe, spec.UID, spec.UID), os.Link(pipe, path))
}

// Log is the tail of what the VMM wrote to the pipe of CreateLog, or "" if it has none.
func (p *Process) Log() string {
	if p.console.own == nil {
		return ""
	}
	return p.console.own.text(consoleSize)
}
