package control

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/auth"
	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/tracker"
	"github.com/yurt-sandbox/yurt/internal/hexid"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/tagindex"
	"github.com/yurt-sandbox/yurt/jobs"
)

const serverConfig = `
bind_addr            = "127.0.0.1"
disable_update_check = true
ports {
  http = %d
  rpc  = %d
  serf = %d
}
advertise {
  http = "127.0.0.1"
  rpc  = "127.0.0.1"
  serf = "127.0.0.1"
}
consul {
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}
limits {
  http_max_conns_per_client = 0 # the tests run many replicas at once
}
acl {
  enabled = true
}
server {
  enabled          = true
  bootstrap_expect = 1
}
`

// server is the one that this package's tests share.
var server nomadServer

// nomadServer is a real Nomad. It has no client, so nothing is placed.
type nomadServer struct {
	once    sync.Once
	dir     string
	cmd     *exec.Cmd
	address string
	token   string // of root
	root    *nomad.Client
	err     error
}

func TestMain(m *testing.M) {
	m.Run()
	server.stop()
}

func (server *nomadServer) stop() {
	if server.cmd != nil {
		_ = server.cmd.Process.Kill()
		_ = server.cmd.Wait()
	}
	_ = os.RemoveAll(server.dir)
}

func (server *nomadServer) start() (err error) {
	if server.dir, err = os.MkdirTemp("", "yurt-control"); err != nil {
		return err
	}
	var ports []any
	var listeners []net.Listener
	for range 3 {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		ports, listeners = append(ports, l.Addr().(*net.TCPAddr).Port), append(listeners, l)
	}
	for _, l := range listeners {
		_ = l.Close()
	}
	config := filepath.Join(server.dir, "agent.hcl")
	if err := os.WriteFile(config, fmt.Appendf(nil, serverConfig, ports...), 0o600); err != nil {
		return err
	}
	cmd := exec.Command("nomad", "agent", "-config", config, "-data-dir", filepath.Join(server.dir, "data"))
	if err := cmd.Start(); err != nil {
		return err
	}
	server.cmd, server.address = cmd, fmt.Sprintf("http://127.0.0.1:%d", ports[0])
	if server.root, err = nomad.NewClient(&nomad.Config{Address: server.address}); err != nil {
		return err
	}
	if err := poll(func() error {
		token, _, err := server.root.ACLTokens().Bootstrap(nil)
		if err == nil {
			server.token = token.SecretID
			server.root.SetSecretID(token.SecretID)
		}
		return err
	}); err != nil {
		return err
	}
	// Variables wait for the keyring.
	return poll(func() error {
		_, err := auth.CreateKey(context.Background(), server.root, "default", "first")
		return err
	})
}

// tenancy is a test's own namespace, with a token that has the API's policy there and nothing more.
type tenancy struct {
	*testing.T
	name  string
	token string
	node  fakeNode
}

func newTenancy(t *testing.T) *tenancy {
	t.Helper()
	if testing.Short() {
		t.Skip("this test starts a real Nomad, which -short leaves out")
	}
	if _, err := exec.LookPath("nomad"); err != nil {
		t.Skip("nomad is not on PATH; `make test` installs it")
	}
	t.Parallel()
	if server.once.Do(func() { server.err = server.start() }); server.err != nil {
		t.Fatalf("starting Nomad: %v", server.err)
	}
	n := &tenancy{T: t, name: "t" + hexid.Random(4)}
	must(server.root.Namespaces().Register(&nomad.Namespace{Name: n.name}, nil))(t)
	rules := strings.ReplaceAll(jobs.APIPolicy, `"default"`, `"`+n.name+`"`)
	must(server.root.ACLPolicies().Upsert(&nomad.ACLPolicy{Name: n.name, Rules: rules}, nil))(t)
	token, _, err := server.root.ACLTokens().Create(&nomad.ACLToken{Type: "client", Policies: []string{n.name}}, nil)
	check(t, err)
	n.token = token.SecretID
	return n
}

// replica returns a control plane that does not watch Nomad, so that its caches are as stale as can be.
// It believes in one node, "n1", which is the tenancy's fake.
func (n *tenancy) replica() *Plane {
	client := must(nomad.NewClient(&nomad.Config{Address: server.address, SecretID: n.token}))(n)
	c := New(Config{Nomad: client, Index: tagindex.New(client, n.name), Dial: func(string) nodeapi.Node { return &n.node }, Log: slog.New(slog.DiscardHandler)})
	fromNomad := c.Nodes.Hosts.Fetch
	c.Nodes.Hosts.Fetch = func(q *nomad.QueryOptions, previous map[string]cluster.Host) (map[string]cluster.Host, uint64, error) {
		_, index, err := fromNomad(q, previous)
		return map[string]cluster.Host{"n1": {Endpoint: "fake", Templates: []string{"base", "slim"}, Up: true}}, index, err
	}
	return c
}

// background runs f until the test ends or stop is called.
func (n *tenancy) background(f func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { f(ctx) })
	stop = func() { cancel(); running.Wait() }
	n.Cleanup(stop)
	return stop
}

// parsePool returns jobs/pool.nomad.hcl with some variables set.
func (n *tenancy) parsePool(variables ...string) *nomad.Job {
	n.Helper()
	job := must(server.root.Jobs().ParseHCLOpts(&nomad.JobsParseRequest{JobHCL: jobs.Pool, Variables: strings.Join(variables, "\n")}))(n)
	job.Namespace = &n.name
	return job
}

func (n *tenancy) register(job *nomad.Job) {
	n.Helper()
	_, _, err := server.root.Jobs().Register(job, &nomad.WriteOptions{Namespace: n.name})
	check(n, err)
}

// sandbox puts a running sandbox on the fake node, and returns a record that is not yet stored.
func (n *tenancy) sandbox() lifecycle.Record {
	s := nodeapi.Sandbox{ID: "i" + hexid.Random(10), Tenant: n.name, State: nodeapi.Running, Pool: "p", AllocID: hexid.Random(8)}
	n.node.sandboxes.Store(s.ID, s)
	return tracker.NewRecord(s, "n1")
}

// fakeNode runs no VM. Slots need a real node, and are tested in e2e.
type fakeNode struct {
	nodeapi.Node
	sandboxes sync.Map
	peers     atomic.Pointer[[]netip.Addr]
}

func (f *fakeNode) Get(_ context.Context, id string) (nodeapi.Sandbox, error) {
	if s, ok := f.sandboxes.Load(id); ok {
		return s.(nodeapi.Sandbox), nil
	}
	return nodeapi.Sandbox{}, lifecycle.NotFound(id)
}

func (f *fakeNode) List(context.Context) (all []nodeapi.Sandbox, _ error) {
	for _, s := range f.sandboxes.Range {
		all = append(all, s.(nodeapi.Sandbox))
	}
	return all, nil
}

func (f *fakeNode) Report(_ context.Context, query nodeapi.LogQuery) (snapshot.Report, error) {
	return snapshot.Report{}, lifecycle.NotFound(query.ID)
}

func (f *fakeNode) Destroy(_ context.Context, id string) error {
	f.sandboxes.Delete(id)
	return nil
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	check(t, poll(func() error {
		if !done() {
			return errors.New("still waiting for " + what)
		}
		return nil
	}))
}

func poll(try func() error) error {
	for deadline := time.Now().Add(2 * time.Minute); ; time.Sleep(50 * time.Millisecond) {
		if err := try(); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

func (f *fakeNode) SetPeers(_ context.Context, addrs []netip.Addr) error {
	f.peers.Store(&addrs)
	return nil
}
