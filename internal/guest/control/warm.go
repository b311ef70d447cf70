package control

import (
	"context"
	"runtime/debug"
	"time"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/guest/launch"
)

// warmScript runs what most sandboxes run first. Pages that it loads end up in the
// snapshot, where clones share them; otherwise each clone would read a copy of its own.
// An image may lack any of these programs, or the shell, and is then only less warm.
const warmScript = `/bin/echo
sh -c 'ls /; cat /etc/passwd'
curl --version
python3 -B -c 'import json'
`

// warmTimeout is for an image whose profile never ends.
const warmTimeout = time.Minute

func (s *service) warm(struct{}) error {
	ctx, cancel := context.WithTimeout(context.Background(), warmTimeout)
	defer cancel()
	launch.Once(ctx, s.runner, "/bin/bash", "-l", "-c", warmScript)
	// Whatever is pending now, every clone would do again.
	unix.Sync()
	debug.FreeOSMemory()
	return nil
}
