package spec

import (
	"cmp"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
)

// MinInterval is the shortest time between rolling snapshots, and the shortest idle time before a pause.
const MinInterval = 5 * time.Second

// Lifecycle is what a node does with a sandbox unasked. The zero value does nothing.
type Lifecycle struct {
	// SnapshotEvery is the interval of rolling snapshots.
	SnapshotEvery time.Duration `json:"snapshot_every,omitempty"`
	// PauseAtTimeout pauses the sandbox where it would otherwise be destroyed.
	PauseAtTimeout bool `json:"pause_at_timeout,omitempty"`
	// PauseAfterIdle pauses it once it has gone this long with no client attached, and no traffic in or out.
	PauseAfterIdle time.Duration `json:"pause_after_idle,omitempty"`
	// WakeOnRequest tells the API to resume the paused sandbox for a request that needs it running.
	WakeOnRequest bool `json:"wake_on_request,omitempty"`
	// PauseDiskOnly makes the pauses of PauseAtTimeout and PauseAfterIdle store no memory.
	PauseDiskOnly bool `json:"pause_disk_only,omitempty"`
}

func (l Lifecycle) IsZero() bool { return l == Lifecycle{} }

func (l Lifecycle) Validate() error {
	switch {
	case l.PauseDiskOnly && !l.PauseAtTimeout && l.PauseAfterIdle == 0:
		return fault.Invalidf("keeping only the disk applies to a pause at the timeout or when idle; ask for one of those too")
	case l.PauseDiskOnly && l.WakeOnRequest:
		return fault.Invalidf("a request does not wake a sandbox that was paused without its memory; keep the memory, or turn off waking on request")
	}
	return cmp.Or(checkInterval("the snapshot interval", l.SnapshotEvery), checkInterval("the idle time before a pause", l.PauseAfterIdle))
}

func checkInterval(name string, interval time.Duration) error {
	if interval != 0 && interval < MinInterval {
		return fault.New(fault.Invalid, "%s is %s; give at least %s, or 0 to turn it off", name, interval, MinInterval)
	}
	return nil
}

// LifecycleRequest changes the settings that it gives, and leaves the others.
type LifecycleRequest struct {
	SnapshotEvery  *time.Duration `json:"snapshot_every,omitempty"`
	PauseAtTimeout *bool          `json:"pause_at_timeout,omitempty"`
	PauseAfterIdle *time.Duration `json:"pause_after_idle,omitempty"`
	WakeOnRequest  *bool          `json:"wake_on_request,omitempty"`
	PauseDiskOnly  *bool          `json:"pause_disk_only,omitempty"`
}

// With returns the lifecycle as the request changes it.
func (l Lifecycle) With(r LifecycleRequest) Lifecycle {
	return Lifecycle{
		SnapshotEvery: *cmp.Or(r.SnapshotEvery, &l.SnapshotEvery), PauseAtTimeout: *cmp.Or(r.PauseAtTimeout, &l.PauseAtTimeout),
		PauseAfterIdle: *cmp.Or(r.PauseAfterIdle, &l.PauseAfterIdle), WakeOnRequest: *cmp.Or(r.WakeOnRequest, &l.WakeOnRequest),
		PauseDiskOnly: *cmp.Or(r.PauseDiskOnly, &l.PauseDiskOnly),
	}
}

// NoLifecycle turns off all that a pool has its nodes do unasked.
func NoLifecycle() LifecycleRequest {
	return LifecycleRequest{
		SnapshotEvery: new(time.Duration), PauseAtTimeout: new(bool), PauseAfterIdle: new(time.Duration), WakeOnRequest: new(bool),
	}
}
