package control

import (
	"context"
	"os"
	"runtime/debug"
	"time"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/guest/agent/launch"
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
	s.makeRoomForIdentity()
	// Whatever is pending now, every clone would do again.
	unix.Sync()
	debug.FreeOSMemory()
	return nil
}

// makeRoomForIdentity puts the files that prepare writes on the writable disk, so that a clone has only
// to overwrite them. Creating them took half of its start. What fails here, prepare tries again and reports.
func (s *service) makeRoomForIdentity() {
	s.preparing.Lock()
	defer s.preparing.Unlock()
	own := s.system.Own
	hostname, _ := os.Hostname()
	_ = own.Replace(hostnameFile, 0o644, hostname+"\n")
	_ = own.Replace(machineIDFile, 0o444, "uninitialized\n") // as machine-id(5) has it
	_ = own.Add(trustEnvFile)
	_ = own.Replace(sudoersFile, 0o440, "")
	if _, err := os.Lstat(caFile); err != nil {
		s.caFileIsSpare = own.Replace(caFile, 0o644, "") == nil
	}
	if bundle, public := s.findBundle(); public {
		_ = own.Add(bundle)
	}
}
