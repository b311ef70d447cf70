package gatewayd

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"

	"github.com/yurt-sandbox/yurt/internal/atomicfile"
	"github.com/yurt-sandbox/yurt/internal/egress"
	"github.com/yurt-sandbox/yurt/vault"
)

const (
	namePrefix                     = "gateway-"
	defaultMemoryMiB, minMemoryMiB = 1024, 64
)

// Settings are the same for every gateway process of a node.
type Settings struct {
	Node egress.NodeConfig
	// Vault is nil on a node that injects no credentials.
	Vault *vault.Config
	// CPUs and MemoryMiB limit each process. Zero means half of the node's cores but at least two, and 1 GiB.
	CPUs, MemoryMiB int
}

// digest changes with the settings, and with the files that they name.
func (s Settings) digest() string {
	hash := sha256.New()
	upstreamCA, _ := os.ReadFile(s.Node.UpstreamCA) // New has reported a file that cannot be read
	vaultCA, _ := os.ReadFile(cmp.Or(s.Vault, &vault.Config{}).CACert)
	_ = json.NewEncoder(hash).Encode([]any{s, upstreamCA, vaultCA})
	return fmt.Sprintf("%x", hash.Sum(nil))
}

// Supervisor keeps a gateway process running for each tenant that has a sandbox on the node.
type Supervisor struct {
	life     context.Context
	dir      string
	settings Settings
	node     *egress.Node
	vault    *vault.Node
	log      *slog.Logger

	mu        sync.Mutex
	tenants   map[string]*tenant // by directory
	recovered bool
}

// New checks the settings, and starts nothing. When ctx ends the supervision does, and the processes run on.
func New(ctx context.Context, dataDir string, settings Settings, log *slog.Logger) (_ *Supervisor, err error) {
	settings.CPUs, settings.MemoryMiB = cmp.Or(settings.CPUs, max(2, runtime.NumCPU()/2)), cmp.Or(settings.MemoryMiB, defaultMemoryMiB)
	if settings.MemoryMiB < minMemoryMiB {
		return nil, fmt.Errorf("gateway_memory_mb is %d, and a gateway needs at least %d", settings.MemoryMiB, minMemoryMiB)
	}
	s := &Supervisor{life: ctx, dir: gatewaysDir(dataDir), settings: settings, log: log, tenants: map[string]*tenant{}}
	if s.node, err = egress.NewNode(settings.Node); err == nil && settings.Vault != nil {
		s.vault, err = vault.NewNode(*settings.Vault)
	}
	if err == nil {
		err = s.loadPeers()
	}
	return s, err
}

func gatewaysDir(dataDir string) string { return filepath.Join(dataDir, "gateways") }

// Transport makes the node's own requests, which belong to no sandbox.
func (s *Supervisor) Transport() http.RoundTripper { return s.node.Transport() }

// Recovered says that every sandbox from an earlier plugin has opened its Gateway.
// From then on, the processes and sandboxes that nobody has asked for are removed.
func (s *Supervisor) Recovered() error {
	dirs, err := processDirs(s.dir)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.recovered = true
	for _, dir := range dirs {
		s.tenantAt(dir)
	}
	return err
}

// join makes a sandbox one that its tenant's process is kept running for.
func (s *Supervisor) join(g *Gateway) *tenant {
	// The name is also the cgroup's, which must differ between two nodes on one machine.
	sum := sha256.Sum256([]byte(s.dir + "\x00" + g.sandbox.Tenant))
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.tenantAt(filepath.Join(s.dir, fmt.Sprintf("%s%x", namePrefix, sum[:16])))
	t.members[g.sandbox.VM] = g
	return t
}

// tenantAt needs mu.
func (s *Supervisor) tenantAt(dir string) *tenant {
	if s.tenants[dir] == nil {
		s.tenants[dir] = &tenant{supervisor: s, dir: dir, members: map[string]*Gateway{}}
		go s.tenants[dir].supervise()
	}
	return s.tenants[dir]
}

// RemoveAll ends and removes the gateway processes of a data directory whose plugin has stopped.
func RemoveAll(dataDir string) error {
	dirs, err := processDirs(gatewaysDir(dataDir))
	for _, dir := range dirs {
		err = errors.Join(err, remove(dir))
	}
	return err
}

func processDirs(parent string) (dirs []string, _ error) {
	entries, err := os.ReadDir(parent)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if entry.IsDir() && strings.HasPrefix(entry.Name(), namePrefix) {
			dirs = append(dirs, filepath.Join(parent, entry.Name()))
		}
	}
	return dirs, err
}

const peersVersion = 1

// storedPeers keeps the addresses closed after a restart, also while the API is down.
type storedPeers struct {
	Version int          `json:"version"`
	Addrs   []netip.Addr `json:"addresses"`
}

func (s *Supervisor) peersFile() string { return filepath.Join(filepath.Dir(s.dir), "peers.json") }

// SetPeers closes the addresses of the cluster's machines to guests. Each process hears of them in its next round.
func (s *Supervisor) SetPeers(addrs []netip.Addr) error {
	s.node.SetPeers(addrs)
	return atomicfile.WriteJSON(s.peersFile(), storedPeers{peersVersion, s.node.Peers()}, 0o600)
}

func (s *Supervisor) loadPeers() error {
	text, err := os.ReadFile(s.peersFile())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	var stored storedPeers
	if err == nil && (json.Unmarshal(text, &stored) != nil || stored.Version != peersVersion) {
		err = errors.New("it is damaged, or a newer yurt wrote it")
	}
	if err != nil {
		return fmt.Errorf("read the cluster's addresses from %s: %w; remove the file, and the API sends them again", s.peersFile(), err)
	}
	s.node.SetPeers(stored.Addrs)
	return nil
}
