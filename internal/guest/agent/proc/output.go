package proc

import (
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	outputChunk = 64 << 10 // what a pipe holds
	// maxTerminalReads is far more than a terminal holds, so what comes after them is from background children.
	maxTerminalReads = 64
)

var outputBuffers = sync.Pool{New: func() any { return new([outputChunk]byte) }}

// CopyOutput returns once the command has exited and all that it wrote is copied. It closes the streams.
//
// The command's children have the time linger to finish writing to its pipes. What they write later is
// dropped, since a closed pipe would kill them. A terminal's output goes to stdout, and ends with the command, as at a logout.
func (p *Process) CopyOutput(stdout, stderr io.Writer, linger time.Duration) {
	defer closeAll(p.Stdin, p.Terminal)
	if p.Terminal != nil {
		p.copyTerminal(stdout)
		return
	}
	var copies sync.WaitGroup
	copies.Go(func() { copyPipe(stdout, p.Stdout) })
	copies.Go(func() { copyPipe(stderr, p.Stderr) })
	<-p.done
	deadline := time.Now().Add(linger)
	_, _ = p.Stdout.SetReadDeadline(deadline), p.Stderr.SetReadDeadline(deadline) // one that has ended is closed
	copies.Wait()
}

func copyChunks(to io.Writer, from io.Reader) error {
	buffer := outputBuffers.Get().(*[outputChunk]byte)
	defer outputBuffers.Put(buffer)
	_, err := io.CopyBuffer(to, struct{ io.Reader }{from}, buffer[:]) // a file would copy itself, with a buffer of its own
	return err
}

// copyPipe copies a pipe to its end or, once its deadline has passed, what it then holds.
func copyPipe(to io.Writer, pipe *os.File) {
	if err := copyChunks(to, pipe); !errors.Is(err, os.ErrDeadlineExceeded) {
		_ = pipe.Close()
		return
	}
	var held int
	_ = control(pipe, func(fd int) (err error) {
		held, err = unix.IoctlGetInt(fd, unix.TIOCINQ)
		return err
	})
	_ = pipe.SetReadDeadline(time.Time{})
	_ = copyChunks(to, io.LimitReader(pipe, int64(held)))
	go func() {
		_, _ = io.Copy(io.Discard, pipe)
		_ = pipe.Close()
	}()
}

func (p *Process) copyTerminal(to io.Writer) {
	go func() {
		<-p.done
		_ = p.Terminal.SetReadDeadline(time.Unix(1, 0)) // it fails if the terminal is closed already
	}()
	_ = copyChunks(to, p.Terminal)
	// A terminal does not say how much it holds, so it is read until it would block.
	buffer := make([]byte, 4096)
	for range maxTerminalReads {
		var n int
		_ = control(p.Terminal, func(fd int) (err error) {
			n, err = unix.Read(fd, buffer)
			return err
		})
		if n <= 0 {
			break
		}
		_, _ = to.Write(buffer[:n])
	}
	<-p.done
}
