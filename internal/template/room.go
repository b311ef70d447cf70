package template

import "github.com/yurt-sandbox/yurt/internal/cgroup"

// Room is what a caller lends to the VM that is booted if the snapshot which it asks for is missing.
//
// That VM ends with the call. Of several callers that ask for one snapshot, one boots it at a time,
// and if that one gives up, the next boots it again in its own room.
type Room struct {
	// UID runs the VM, so that it shares no user with another tenant's. 0 is the store's.
	UID    int
	Limits cgroup.Limits
	// Pin, if set, is told the snapshot's directory before that is looked for or made.
	Pin func(dir string)
	// Admit, if set, can refuse a new snapshot, which SnapshotsOf already lists as unfinished.
	Admit func() error
}
