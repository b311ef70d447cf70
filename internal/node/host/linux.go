package host

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"path/filepath"
	"time"

	"github.com/yurt-sandbox/yurt/internal/cgroup"
	"github.com/yurt-sandbox/yurt/internal/egress/gatewayd"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/guest/envd"
	"github.com/yurt-sandbox/yurt/internal/node/space"
	"github.com/yurt-sandbox/yurt/internal/tapnet"
	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/capture"
	"github.com/yurt-sandbox/yurt/internal/vmm/process"
	"github.com/yurt-sandbox/yurt/internal/vmm/reserve"
	"github.com/yurt-sandbox/yurt/internal/vmm/volume"
)

// Linux is the real Host.
type Linux struct {
	Supervisor *gatewayd.Supervisor
	// StoreDir is where the snapshot store is, if that is a directory.
	StoreDir reserve.StoreDir
	Log      *slog.Logger
}

// NetnsPath is the file that keeps a sandbox's network namespace alive.
func NetnsPath(dir string) string { return filepath.Join(dir, "netns") }

func (l Linux) GuardDisk(ctx context.Context, root string) (*space.Guard, error) {
	if err := volume.Ensure(root); err != nil {
		l.Log.Warn("snapshots will copy each disk while its VM is frozen", "error", err)
	}
	return space.Open(ctx, root, l.StoreDir, l.Log)
}

func (Linux) CreateNetwork(dir string, uid int) (*Network, error) {
	return connect(tapnet.Create(NetnsPath(dir), uid))
}

func (Linux) OpenNetwork(dir string) (*Network, error) { return connect(tapnet.Open(NetnsPath(dir))) }

func (Linux) RemoveNetwork(dir string) error { return tapnet.Remove(NetnsPath(dir)) }

func connect(namespace *tapnet.Namespace, err error) (*Network, error) {
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return namespace.DialGuest(ctx, guest.EnvdPort)
		},
		MaxResponseHeaderBytes: 64 << 10,
		IdleConnTimeout:        time.Minute,
	}
	agent := guest.NewClient(namespace.DialGuest)
	return &Network{
		Namespace: namespace, Guest: agent, Dial: namespace.DialGuest, Envd: envd.NewClient(&http.Client{Transport: transport}, "http://guest"),
		Close: func() {
			transport.CloseIdleConnections()
			agent.Close()
			_ = namespace.Close()
		},
	}, nil
}

func (l Linux) Gateway(sandbox gatewayd.Sandbox) Gateway { return l.Supervisor.Gateway(sandbox) }

func (l Linux) Gateways() Gateways { return l.Supervisor }

func (Linux) VMs(root string) ([]vmm.Spec, error) { return process.Below(root) }

func (Linux) Remains(ctx context.Context, spec vmm.Spec, since string) (vmm.Capture, error) {
	return capture.Remains(ctx, spec, since)
}

func (Linux) ShareCores(vm string) error {
	group, err := cgroup.Named(vm)
	if err != nil {
		return err
	}
	return group.Share()
}

func (Linux) KillCgroup(vm string) {
	if group, err := cgroup.Named(vm); err == nil {
		_ = group.Remove() // the VMM's Cleanup tries again
	}
}

func (Linux) SweepCgroups() error { return cgroup.SweepTemporary() }

func (Linux) Unmount(dir string) (int, error) { return volume.UnmountBelow(dir) }
