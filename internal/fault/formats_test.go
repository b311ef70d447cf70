package fault

import (
	"testing"

	"github.com/yurt-sandbox/yurt/internal/golden"
)

// Codes travel from a node to the API, and are stored with failed builds and held-up drains.
func TestFormats(t *testing.T) {
	golden.Complete(t, golden.Files{"codes.json": []Code{
		Invalid, Unauthenticated, Forbidden, NotFound, SandboxNotFound, TemplateNotFound, SnapshotNotFound, SnapshotDamaged,
		SandboxPaused, SandboxLost, EventsExpired, KeyRevoked, Conflict, TooLarge, LimitExceeded, DiskFull, NoCapacity,
		StartFailed, PortClosed, Unsupported, Unavailable, Internal,
	}})
}
