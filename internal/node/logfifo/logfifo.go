// Package logfifo writes a task's output to the FIFOs from which Nomad reads its logs.
package logfifo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

// lifelineFile is the FIFO through which a sandbox's log holder is told to go.
const lifelineFile = "lifeline"

// KeepOpen starts a process that does nothing but keep the log FIFOs open. Their reader stops for good
// when the last writer closes, which would otherwise happen whenever this process restarts.
// The holder exits on reading one byte, so there is no pid to keep track of.
func KeepOpen(dir string, fifos ...string) error {
	holder := exec.CommandContext(context.Background(), "head", "-c", "1")
	holder.Dir, holder.Env, holder.SysProcAttr = "/", []string{}, &syscall.SysProcAttr{Setsid: true}
	for _, path := range fifos {
		if path == "" {
			continue
		}
		fifo, err := openFIFO(path)
		if err != nil {
			return err
		}
		defer fifo.Close()
		holder.ExtraFiles = append(holder.ExtraFiles, fifo)
	}
	if len(holder.ExtraFiles) == 0 {
		return nil
	}
	path := filepath.Join(dir, lifelineFile)
	if err := syscall.Mkfifo(path, 0o600); err != nil {
		return err
	}
	lifeline, err := openFIFO(path)
	if err != nil {
		return err
	}
	defer lifeline.Close()
	holder.Stdin = lifeline
	if err := holder.Start(); err != nil {
		return err
	}
	go func() { _ = holder.Wait() }()
	return nil
}

// Release ends a sandbox's log holder, if it has one.
func Release(dir string) error {
	lifeline, err := openFIFO(filepath.Join(dir, lifelineFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	_, err = lifeline.Write([]byte{0})
	return errors.Join(err, lifeline.Close(), os.Remove(lifeline.Name()))
}

// End tells the readers of log FIFOs that nothing will come, unless a sandbox holds them open.
func End(fifos ...string) {
	for _, path := range fifos {
		if fifo, err := openFIFO(path); err == nil {
			_ = fifo.Close()
		}
	}
}

// Open opens a log FIFO until ctx ends, which also frees a write that its reader is holding up.
func Open(ctx context.Context, path string) (io.Writer, error) {
	if path == "" {
		return io.Discard, nil
	}
	fifo, err := openFIFO(path)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = fifo.Close() })
	return fifo, nil
}

// openFIFO opens both ends, which never waits for a peer. Other tasks of the allocation
// can write in its log directory, so anything but a FIFO is refused.
func openFIFO(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err != nil || info.Mode().Type() != fs.ModeNamedPipe {
		_ = file.Close()
		return nil, fmt.Errorf("%s is not a FIFO", path)
	}
	return file, nil
}
