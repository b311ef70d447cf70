package driver

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/egress/gatewayd"
	"github.com/yurt-sandbox/yurt/internal/flock"
	"github.com/yurt-sandbox/yurt/internal/node"
	"github.com/yurt-sandbox/yurt/internal/node/host"
	"github.com/yurt-sandbox/yurt/internal/node/keys"
	"github.com/yurt-sandbox/yurt/internal/node/sandbox"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/snapshot/bucket"
	"github.com/yurt-sandbox/yurt/internal/template"
	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/qemu"
	"github.com/yurt-sandbox/yurt/internal/vmm/reserve"
)

// RemoveAll kills and removes every VM, gateway, namespace, mount and cgroup under a data directory whose plugin has stopped.
func RemoveAll(dataDir string) error {
	hypervisor := qemu.New(qemu.Config{}) // either one removes the other's VMs too
	templates := template.NewStore(template.Config{SnapshotDir: SnapshotDir(dataDir), VMM: hypervisor})
	// The gateways go first, since they have files open on the sandboxes' volume.
	return errors.Join(gatewayd.RemoveAll(dataDir), node.RemoveAll(dataDir, hypervisor), templates.Sweep())
}

// SnapshotDir is where a node keeps the snapshots of its templates.
func SnapshotDir(dataDir string) string { return filepath.Join(dataDir, "snapshots") }

// nodeServices is what the plugin runs once for its node. Each part opens at its first use, because
// Nomad also starts the plugin just to read its schema, and a part that fails is tried again at the next.
type nodeServices struct {
	log *slog.Logger

	mu        sync.Mutex
	config    pluginConfig
	vmm       *vmm.Releases
	templates *template.Store
	lock      *os.File
	node      *node.Node
	identity  *nodeIdentity
	endpoint  *nodeapi.Server
	monitor   monitor
	adviser   adviser
}

// configure has no effect on a plugin that is in service, as when a restarted agent finds it still running.
func (n *nodeServices) configure(config pluginConfig) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.node == nil {
		n.config, n.identity = config, nil
		n.vmm = vmm.NewReleases(vmms[config.VMM], config.VMMDir, config.VMMVersion)
	} else if !reflect.DeepEqual(n.config, config) {
		n.log.Warn("the plugin outlived its agent and keeps its old config; stop Nomad cleanly and start it again")
	}
}

func (n *nodeServices) openNode() (*node.Node, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.node != nil {
		return n.node, nil
	}
	if n.vmm == nil {
		return nil, errors.New("the plugin has not been configured")
	}
	agent, err := n.config.guestAgent()
	if err != nil {
		return nil, err
	}
	n.templates = template.NewStore(template.Config{
		ImageDir: n.config.ImageDir, SnapshotDir: SnapshotDir(n.config.DataDir),
		Agent: agent, VMM: n.vmm, UID: sandbox.TemplateUID, DiskRate: n.config.Disk.rate(),
	})
	config := sandbox.Config{DataDir: n.config.DataDir, VMM: n.vmm, VMMName: n.config.VMM, Templates: n.templates, Log: n.log}
	if err := n.openIdentity(); err != nil {
		return nil, err
	}
	linux := host.Linux{Log: n.log}
	if linux.Supervisor, err = gatewayd.New(context.Background(), n.config.DataDir, n.config.gatewayProcesses(), n.log); err != nil {
		return nil, fmt.Errorf("the plugin's egress block: %w", err)
	}
	if vault := n.identity.vault; vault != nil {
		config.CA, config.Key = vault.CA, func(tenant, jwtFile string) keys.Key { return vault.Keys(tenant, jwtFile) }
	}
	config.LocateBuild, config.ResolveName = locateBuild, resolveName
	config.Nomad, config.DiskRate = readerFor, n.config.Disk.rate()
	config.CacheBytes = int64(n.config.Snapshots.CacheMB) << 20
	config.TenantQuota = int64(n.config.Disk.TenantQuotaMB) << 20
	objects, err := bucket.OpenWith(context.Background(), n.config.Snapshots.Store, n.identity.storeKeys)
	if err != nil {
		return nil, fmt.Errorf("the plugin's snapshots block: %w", err)
	}
	linux.StoreDir = reserve.StoreDir(bucket.Dir(objects))
	config.Host, config.Store = linux, snapshot.New(linux.StoreDir.Guarded(objects))
	if n.lock == nil {
		if n.lock, err = lockDataDir(n.config.DataDir); err != nil {
			return nil, err
		}
	}
	if n.node, err = node.Open(context.Background(), config); err == nil {
		n.node.Measure()
	}
	return n.node, err
}

// lockDataDir keeps a second plugin from taking over the sandboxes of this one.
func lockDataDir(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	lock, err := flock.Open(filepath.Join(dir, "plugin.lock"), os.O_CREATE|os.O_RDWR, unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return nil, fmt.Errorf("another yurt plugin is using %s; stop it, or give this one its own data_dir", dir)
	}
	return lock, err
}

// openEndpoint returns the address at which the API reaches this node, or "" if it has none.
func (n *nodeServices) openEndpoint(served *node.Node) (string, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	e := n.config.Endpoint
	if e == nil {
		return "", nil
	}
	files, address, err := n.identity.link(*e)
	if err != nil {
		return "", err
	}
	if n.endpoint == nil {
		if n.endpoint, err = nodeapi.Listen(e.Listen, files, served, n.log); err != nil {
			return "", fmt.Errorf("the plugin's endpoint block: %w", err)
		}
	}
	return address, nil
}
