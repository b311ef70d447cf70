// Package nodeapi is the link from the API to a node's driver: JSON calls and raw
// tunnels into guests, over mutual TLS. It holds both ends, and no VM or Nomad code.
package nodeapi

import (
	"context"
	"io"
	"net"
	"net/netip"

	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

// NoSlot is the code of a claim that found no slot. It never reaches the API's callers.
const NoSlot fault.Code = "no_slot"

// Node is what a driver offers the API. Its errors are fault errors; a sandbox
// that has ended, or is ending, gives fault.SandboxNotFound.
//
// A sandbox that is Pausing is still listed, and Get, Pause and Destroy answer for it. Other calls wait
// until the pause has failed, or give fault.SandboxPaused. It stays Pausing until the store has its
// snapshot.Paused mark. One whose VM has crashed is Pausing too, while its disk is saved.
type Node interface {
	// Claim turns a slot into the caller's sandbox. It prefers a warm slot, else takes one
	// that is being prepared and waits for it. If that fails, the error is the preparation's.
	Claim(context.Context, Claim) (Claimed, error)
	// Retire ends an allocation's slot. It gives fault.Conflict if the slot was claimed first.
	Retire(ctx context.Context, allocID string) error
	// CancelStart makes the node refuse any claim that would start those generations. One that has begun is in the next List.
	CancelStart(context.Context, CancelStart) error
	// Abandon ends the sandbox in an allocation, which the stop of its task would otherwise pause.
	Abandon(ctx context.Context, allocID string) error
	// MarkPrepared tells a new node, for good, that it has fetched the pools' templates.
	MarkPrepared(context.Context) error
	// SetPeers replaces the addresses of Nomad's machines, which the node keeps guests from.
	SetPeers(context.Context, []netip.Addr) error
	// List returns the slots and sandboxes that are not ending.
	List(context.Context) ([]Sandbox, error)
	Get(ctx context.Context, id string) (Sandbox, error)
	SetTimeout(context.Context, Timeout) (Sandbox, error)
	// Destroy returns once the VM is gone.
	Destroy(ctx context.Context, id string) error
	// Metrics returns the recent samples, oldest first; the last one is fresh.
	Metrics(ctx context.Context, id string) ([]Sample, error)
	// Events returns what has lately happened to the sandbox, oldest first.
	Events(ctx context.Context, id string) ([]Event, error)
	// StoredEvents is Events for a sandbox that is paused or has ended, on whichever node. It borrows an identity as Rewrap does.
	StoredEvents(context.Context, LogQuery) ([]Event, error)
	// Report says how the sandbox's latest VM on this node ended, until Nomad collects its allocation.
	Report(context.Context, LogQuery) (snapshot.Report, error)
	SetEgress(context.Context, EgressChange) (Sandbox, error)
	// EgressLog also answers for a sandbox that ended within the last day.
	EgressLog(context.Context, LogQuery) ([]audit.Decision, error)
	Explain(context.Context, Explain) (audit.Decision, error)
	// Snapshot returns once the snapshot is in the store.
	Snapshot(context.Context, SnapshotRequest) (snapshot.Info, error)
	// Pause returns once the snapshot is in the store and the VM is gone. If it fails on the node, the sandbox
	// runs on. It goes on when its caller has left, and it joins a pause that is under way.
	Pause(context.Context, PauseRequest) (lifecycle.Pause, error)
	// Readable fetches all of a snapshot's data and checks it. Like Rewrap, it uses the identity
	// of any of the tenant's slots or sandboxes on the node, and gives NoSlot if there is none.
	Readable(context.Context, Readable) error
	// Rewrap wraps the tenant's data keys under the newest version of its key, and counts them.
	Rewrap(ctx context.Context, tenant string) (int, error)
	// SafeKey derives the key of what the API seals for a tenant, once Vault has said that the tenant's key is not revoked.
	// It borrows an identity as Rewrap does.
	SafeKey(context.Context, SafeKeyRequest) (snapshot.SafeKey, error)
	// Inventory lists the files of a sandbox that was claimed with Origin.Still, for guest.Compare.
	Inventory(ctx context.Context, id string) ([]guest.FileEntry, error)
	// Import stores an image as a build. archive is read only if the request names no registry's image.
	Import(ctx context.Context, request Import, archive io.Reader) (Built, error)
	// Publish stores a sandbox's files as a build. The sandbox runs on.
	Publish(context.Context, Publish) (Built, error)
	// Settings returns those of the template that a sandbox began with.
	Settings(ctx context.Context, id string) (guest.Settings, error)
	// Dial connects to envd, or to a server on the guest's localhost.
	// It gives fault.PortClosed if nothing listens. The connection has CloseWrite.
	Dial(ctx context.Context, id string, port int) (net.Conn, error)
}

// The states of a VM that the API can see. A slot that a claim is waiting for shows as Claiming.
const (
	Preparing = lifecycle.VMPreparing
	Warm      = lifecycle.VMWarm
	Claiming  = lifecycle.VMClaiming
	Running   = lifecycle.VMRunning
	Pausing   = lifecycle.VMPausing
)
