// Package host is all that a node needs root for, beside its VMM: namespaces, cgroups, mounts, gateways and
// the way into a guest. Linux is the real thing, and the simulation has a fake.
package host

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/netip"
	"time"

	"github.com/yurt-sandbox/yurt/internal/egress"
	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/egress/gatewayd"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/guest/envd"
	"github.com/yurt-sandbox/yurt/internal/node/space"
	"github.com/yurt-sandbox/yurt/internal/template"
	"github.com/yurt-sandbox/yurt/internal/vmm"
)

// Host is the machine that a node runs on. A dir is one sandbox's directory, and root is the parent of those.
type Host interface {
	// GuardDisk readies root's file system, and watches its space until ctx ends.
	GuardDisk(ctx context.Context, root string) (*space.Guard, error)
	CreateNetwork(dir string, uid int) (*Network, error)
	OpenNetwork(dir string) (*Network, error)
	RemoveNetwork(dir string) error
	// Gateway returns a sandbox's gateway, which passes traffic once it is opened.
	Gateway(gatewayd.Sandbox) Gateway
	// Gateways returns what the gateways of all sandboxes share.
	Gateways() Gateways
	// VMs lists the VMs that were started and not yet cleaned up. A restart of the host empties the list.
	VMs(root string) ([]vmm.Spec, error)
	// Remains captures the disk of a VM that has died.
	Remains(ctx context.Context, spec vmm.Spec, since string) (vmm.Capture, error)
	// ShareCores keeps a VM off the cores that other tasks have reserved.
	ShareCores(vm string) error
	// KillCgroup ends a VM that cannot be reattached.
	KillCgroup(vm string)
	// SweepCgroups removes the cgroups that a template's boot has left.
	SweepCgroups() error
	// Unmount removes the mounts below dir, and counts them.
	Unmount(dir string) (int, error)
}

// Network is a sandbox's network namespace, and the clients that reach its guest through that.
type Network struct {
	Namespace egress.Namespace
	Guest     Guest
	Envd      *envd.Client
	// Dial connects to a port of the guest's agent.
	Dial  func(ctx context.Context, port int) (net.Conn, error)
	Close func()
}

// Guest is the agent in a VM. *guest.Client is one, and says what each call does.
type Guest interface {
	WaitReady(ctx context.Context, ended <-chan struct{}) error
	Configure(context.Context, guest.Settings) error
	Launch(ctx context.Context, settings guest.Settings, patience time.Duration) error
	Prepare(ctx context.Context, identity guest.Identity, env map[string]string) error
	Rehearse(context.Context) error
	Claim(ctx context.Context, env map[string]string) error
	AddEnv(ctx context.Context, env map[string]string) error
	Flush(context.Context) error
	Quiesce(context.Context) error
	Wake(context.Context, *guest.Rebirth) error
	Metrics(context.Context) (guest.Metrics, error)
	Inventory(context.Context) ([]guest.FileEntry, error)
	Export(context.Context) (io.ReadCloser, error)
	Dial(ctx context.Context, port int) (net.Conn, error)
	StartTask(context.Context, guest.Task) error
	ReadTask(ctx context.Context, stdoutOffset, stderrOffset int64) (guest.TaskOutput, error)
	SignalTask(ctx context.Context, signal int) error
}

// Gateway is a guest's one way out. *gatewayd.Gateway is one.
type Gateway interface {
	Warm(context.Context) error
	Check(context.Context, policy.Policy) error
	Open(namespace egress.Namespace, pool, p policy.Policy, start audit.Start) error
	SetPolicy(policy.Policy) error
	Explain(ctx context.Context, method, url string) (audit.Decision, error)
	Login(ctx context.Context, secret, url string) (user, password string, err error)
	Transport() http.RoundTripper
	Busy() bool
	Sent(audit.Start) audit.Outbound
	ShareLease()
	Cut()
	Close()
	Release(context.Context) error
}

// Gateways is what a node's gateways share. *gatewayd.Supervisor is one.
type Gateways interface {
	Recovered() error
	SetPeers([]netip.Addr) error
	Transport() http.RoundTripper
}

// Templates boots templates, and keeps their snapshots. *template.Store is one.
type Templates interface {
	Snapshot(ctx context.Context, name string, shape template.Shape, room template.Room, progress func(string)) (template.Snapshot, error)
	SnapshotOf(ctx context.Context, build template.Build, shape template.Shape, room template.Room, progress func(string)) (template.Snapshot, error)
	Rescue(ctx context.Context, build template.Build, progress func(string)) (template.Image, error)
	Outdated(ctx context.Context, old template.Snapshot, shape template.Shape) bool
	BaseDisk(name, imageID string) (path string, found bool)
	SnapshotsOf(owner string) (finished, unfinished []string, _ error)
	Evict(dir string) error
	Drop(owner string) error
	Sweep() error
	Prune()
}
