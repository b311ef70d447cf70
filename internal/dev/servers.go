//go:build linux

package dev

import (
	"bytes"
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"text/template"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"

	"github.com/yurt-sandbox/yurt/driver"
	"github.com/yurt-sandbox/yurt/internal/atomicfile"
	"github.com/yurt-sandbox/yurt/internal/splice"
)

// haServers is the fewest that can lose one and still elect a leader.
const haServers = 3

// planServers refuses --ha on old data: Raft remembers its peers' ports, which a later run may not get again.
func (s *stack) planServers() error {
	switch {
	case len(s.state.Ports.Servers) > 0:
		return fmt.Errorf("%s was made by --ha, and serves one run; choose a new --data-dir", s.dir.real)
	case s.HA && s.state.NomadToken != "":
		return errors.New("--ha needs a new --data-dir")
	case s.HA:
		s.state.Ports.Servers = make([]ServerPorts, haServers)
	}
	return nil
}

// startServers starts Vault's and Nomad's servers side by side.
func (s *stack) startServers(ctx context.Context) error {
	s.say("starting Vault and Nomad, with data in %s", s.dir.real)
	if s.HA {
		if err := s.startBalancers(); err != nil {
			return err
		}
	}
	servers := s.state.Ports.servers()
	stops := make([]func(), 2*len(servers))
	group, starting := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		for index := 0; index < len(servers) && err == nil; index++ { // in turn, as the first makes the unseal key
			stops[index], err = s.vault.start(starting, index)
		}
		return err
	})
	for index := range servers {
		group.Go(func() (err error) { stops[len(servers)+index], err = s.startNomadServer(starting, index); return err })
	}
	err := group.Wait()
	for _, stop := range stops {
		s.finally(stop)
	}
	if err != nil {
		return err
	}
	if err := retry(ctx, readyTimeout, s.bootstrap); err != nil {
		return fmt.Errorf("making Nomad's management token: %w", err)
	}
	return nil
}

func (s *stack) startBalancers() error {
	vault, nomad := balancer{health: "/v1/sys/health?standbyok=true"}, balancer{health: "/v1/agent/health"}
	for _, server := range s.state.Ports.Servers {
		vault.backends = append(vault.backends, loopback(server.Vault))
		nomad.backends = append(nomad.backends, loopback(server.Nomad))
	}
	for port, b := range map[int]balancer{s.state.Ports.Vault: vault, s.state.Ports.Nomad: nomad} {
		listener, err := net.Listen("tcp", loopback(port))
		if err != nil {
			return err
		}
		s.finally(func() { _ = listener.Close() })
		go b.serve(listener)
	}
	return nil
}

const tenant = nomad.DefaultNamespace

func (s *stack) nomadAddr() string { return "http://" + loopback(s.state.Ports.Nomad) }

func query(ctx context.Context) *nomad.QueryOptions { return new(nomad.QueryOptions).WithContext(ctx) }
func write(ctx context.Context) *nomad.WriteOptions { return new(nomad.WriteOptions).WithContext(ctx) }

func nomadAgent(program string, dir *dataDir, name string, ready func(context.Context) error) part {
	return part{name: name, argv: []string{program, "agent", "-config", dir.configFile(name)}, ready: ready}
}

func nomadClient(addr, token string) (*nomad.Client, error) {
	return nomad.NewClient(&nomad.Config{Address: addr, SecretID: token})
}

func (s *stack) startNomadServer(ctx context.Context, index int) (stop func(), err error) {
	anyone, err := nomadClient("http://"+loopback(s.state.Ports.servers()[index].Nomad), "")
	if err != nil {
		return nil, err
	}
	ready := func(ctx context.Context) error { return serverReady(ctx, anyone) }
	return supervise(ctx, s.dir, nomadAgent(s.host.nomad, s.dir, partServer+Suffix(index), ready), s.say)
}

// bootstrap succeeds once the server knows the management token, which was chosen and saved beforehand so that no crash can lose it.
func (s *stack) bootstrap(ctx context.Context) error {
	manager, err := nomadClient(s.nomadAddr(), s.state.NomadToken)
	if err != nil {
		return permanentError{err}
	}
	if _, _, err = manager.ACLTokens().Self(query(ctx)); err != nil {
		_, _, err = manager.ACLTokens().BootstrapOpts(s.state.NomadToken, write(ctx))
	}
	return err
}

// serverReady succeeds once the server knows a leader, and can sign identities.
func serverReady(ctx context.Context, client *nomad.Client) error {
	var leader string
	if _, err := client.Raw().Query("/v1/status/leader", &leader, query(ctx)); err != nil || leader == "" {
		return errors.Join(errors.New("it has elected no leader"), err)
	}
	var published struct{ Keys []json.RawMessage }
	if _, err := client.Raw().Query("/.well-known/jwks.json", &published, query(ctx)); err != nil || len(published.Keys) == 0 {
		return errors.Join(errors.New("it has no signing key"), err)
	}
	return nil
}

// moveServer tells Raft the server's new address. Otherwise the server would look for itself at the old one.
func (d *dataDir) moveServer(rpcPort int) error {
	id, err := os.ReadFile(d.path(partServer, "server", "node-id"))
	if errors.Is(err, fs.ErrNotExist) || !exists(d.path(partServer, "server", "raft", "peers.info")) {
		return nil
	} else if err != nil {
		return err
	}
	peers, err := json.Marshal([]map[string]string{{"id": strings.TrimSpace(string(id)), "address": loopback(rpcPort)}})
	if err != nil {
		return err
	}
	return os.WriteFile(d.path(partServer, "server", "raft", "peers.json"), peers, 0o600)
}

const healthTimeout = 2 * time.Second

// balancer stands for a company's TCP load balancer. It gives each new connection to any healthy server, leader or not,
// and leaves an open one where it is, also when that server hangs.
type balancer struct {
	backends []string
	health   string // the path at which a healthy server answers 200
}

func (b balancer) serve(listener net.Listener) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer client.Close()
			if server := b.dial(); server != nil {
				splice.Join(client, server)
			}
		}()
	}
}

// dial returns nil if no server is healthy.
func (b balancer) dial() net.Conn {
	for _, i := range rand.Perm(len(b.backends)) {
		ctx, cancel := context.WithTimeout(context.Background(), healthTimeout)
		err := healthy(ctx, "http://"+b.backends[i]+b.health)
		cancel()
		if err != nil {
			continue
		}
		if server, err := net.Dial("tcp", b.backends[i]); err == nil {
			return server
		}
	}
	return nil
}

//go:embed config/*.hcl
var configFiles embed.FS

var configs = template.Must(template.New("").Funcs(template.FuncMap{"quote": strconv.Quote}).ParseFS(configFiles, "config/*.hcl"))

// configData is what the files in config/ are filled with. Root is a plainPath, and needs no quoting.
type configData struct {
	Options
	Part, Root string
	Addr       string // where the part listens
	Ports      ports  // the node's own, in a client's file
	Node       devNode
	Server     ServerPorts // the server's own, in a server's file
	Servers    []ServerPorts
}

// quotable tells whether Nomad will read quoted text as it was. It parses a plugin's block twice, with two versions of HCL.
func quotable(text string) bool { return !strings.ContainsAny(text, "{}") }

// writeConfigs makes all that the parts read at their start. It runs at every start, so edits to these files do not last.
func (s *stack) writeConfigs() error {
	data := configData{Options: s.Options, Root: s.dir.root, Addr: "127.0.0.1", Ports: s.state.Ports}
	data.VMM, data.Store = s.host.vmmInfo.Name, s.store()
	data.Servers = s.state.Ports.servers()
	err := link(s.host.agent, s.dir.path("bin", "yurt-guest"))
	for index, server := range data.Servers {
		data.Server = server
		err = errors.Join(err, s.dir.writeConfig(partVault, Suffix(index), data), s.dir.writeConfig(partServer, Suffix(index), data))
	}
	for _, data.Node = range s.nodes() {
		data.Addr, data.Ports.nodePorts = data.Node.Addr, data.Node.ports
		err = errors.Join(err, s.dir.writeConfig(partClient, data.Node.Suffix, data), s.dir.prepareNode(data.Node, s.host.plugin))
	}
	if s.UpstreamCA != "" {
		err = errors.Join(err, link(s.UpstreamCA, s.dir.path("tls", "upstream-ca.pem")))
	}
	return err
}

func (d *dataDir) writeConfig(kind, suffix string, data configData) error {
	data.Part = kind + suffix
	text := bytes.NewBufferString("# yurt dev writes this file at every start.\n\n")
	if err := configs.ExecuteTemplate(text, kind+".hcl", data); err != nil {
		return err
	}
	return atomicfile.WriteVolatile(d.configFile(data.Part), text.Bytes(), 0o600)
}

func link(target, path string) error {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.Symlink(canonical(target), path)
}

// prepareNode links the plugin, and the first node's booted templates: one machine need not boot each once for every node.
func (d *dataDir) prepareNode(n devNode, plugin string) error {
	plugins := d.path("plugins" + n.Suffix)
	if err := errors.Join(os.MkdirAll(plugins, 0o700), link(plugin, filepath.Join(plugins, "yurt"))); err != nil || n.Suffix == "" {
		return err
	}
	shared, own := driver.SnapshotDir(d.nodeDir()), driver.SnapshotDir(d.nodeDir()+n.Suffix)
	if err := errors.Join(os.MkdirAll(shared, 0o700), os.MkdirAll(filepath.Dir(own), 0o700)); err != nil {
		return err
	}
	if err := os.Symlink(shared, own); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}
