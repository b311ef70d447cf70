package control

import (
	"fmt"
	"io"
	"runtime/debug"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/guest/envd/proc"
)

// warmScript runs what most sandboxes run first. Pages that it loads end up in the
// snapshot, where clones share them; otherwise each clone would read a copy of its own.
const warmScript = `set -e
exec 2>&1 >/dev/null
/bin/echo
sh -c 'ls /; cat /etc/passwd'
curl --version
if command -v python3; then python3 -c 'import json'; fi
`

func (s *service) warm(struct{}) error {
	process, err := s.runner.Start(proc.Spec{Command: "/bin/bash", Args: []string{"-l", "-c", warmScript}})
	if err != nil {
		return err
	}
	defer process.Close()
	complaints, _ := io.ReadAll(process.Stdout)
	if exit := process.Wait(); exit.Code != 0 {
		return fmt.Errorf("the template's programs fail with status %d: %s", exit.Code, complaints)
	}
	// Whatever is pending now, every clone would do again.
	unix.Sync()
	debug.FreeOSMemory()
	return nil
}
