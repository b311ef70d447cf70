package sandbox

import (
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
)

var (
	errNoIdentity = fault.New(fault.Invalid, `snapshots and a tenant's own templates need the plugin's vault block, and in the task: `+
		`identity { name = "yurt_snapshots", aud = ["yurt-snapshots"], ttl = "1h", file = true }`)
	errNoBroker = fault.New(fault.Invalid, `credentials and inspection need the gateway's identity; add to the task: `+
		`identity { name = "yurt_egress", aud = ["yurt-egress"], ttl = "1h", file = true }`)
	errSlotStopped = fault.New(nodeapi.NoSlot, "the slot was stopped while it was being claimed")
)

// ErrNotFound is the answer for a sandbox that the node does not have, or that has ended.
func ErrNotFound(id string) error {
	return fault.New(fault.SandboxNotFound, "sandbox %s was not found; it may have timed out or been destroyed", id)
}

func errFenced(id string) error {
	return fault.New(fault.Unavailable, "sandbox %s is frozen until its node is in touch with Nomad again, or it is recovered on another; try again shortly", id)
}

func errDiskFull(id string) error {
	return fault.New(fault.DiskFull, "the disk of its node is full, so sandbox %s is frozen; it has lost nothing, and goes on once the node has room", id)
}

// errGone is the answer for a sandbox that has stopped serving its user.
func (r Record) errGone() error {
	if r.Status.Is(lifecycle.VMPausing) || r.Paused != nil {
		return fault.New(fault.SandboxPaused, "sandbox %s is paused; resume it first", r.ID)
	} else if r.running() && r.Spec.RecoverAfter > 0 {
		return errFenced(r.ID)
	}
	return ErrNotFound(r.ID)
}

func (st *state) mustBeRunning() error {
	switch r := st.current(); {
	case r.Status.Is(lifecycle.VMEnded, lifecycle.VMPausing):
		return r.errGone()
	case !r.running():
		return fault.New(fault.Conflict, "%s is a slot that nobody has claimed, and it is frozen; create a sandbox through yurt's API", st.id)
	case st.revoked.Load():
		return fault.New(fault.KeyRevoked, "sandbox %s is frozen, since its tenant's key is revoked; resume it once it is paused and access is restored", st.id)
	case st.lease.Lapsed():
		return errFenced(st.id)
	}
	return nil
}
