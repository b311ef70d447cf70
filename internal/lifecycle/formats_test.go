package lifecycle

import (
	"testing"

	"github.com/yurt-sandbox/yurt/internal/golden"
)

func TestFormats(t *testing.T) {
	golden.Complete(t, golden.Files{"reasons.json": []Reason{
		Requested, Idle, Rewind, KeyRevoked, DiskFull, Drained, Preempted, Stopped, Crashed, PoweredOff, Rebooted,
		OutOfMemory, NodeRestarted, NodeDown, Lost, Killed, Timeout, JobStopped, Expired, Exited,
	}})
}
