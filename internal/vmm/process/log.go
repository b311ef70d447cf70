//go:build linux

package process

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/vmm"
)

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
