package egress_test

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/egress"
	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/egress/gatewayd"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/vault"
	"github.com/yurt-sandbox/yurt/vault/vaulttest"
)

// olderVar makes the test binary a plugin that starts a gateway process and dies. Its value is an older.
const olderVar = "YURT_TEST_EGRESS_OLDER"

type older struct {
	DataDir, Dir string
	Settings     gatewayd.Settings
}

func init() {
	if o := (older{}); json.Unmarshal([]byte(os.Getenv(olderVar)), &o) == nil {
		n := &node{}
		n.supervisor, _ = gatewayd.New(context.Background(), o.DataDir, o.Settings, slog.Default())
		_, _ = n.gateway("vm", o.Dir).Explain(context.Background(), "", "a.test")
		os.Exit(0)
	}
	egress.Isolate = func(t testing.TB, site egress.Site, p policy.Policy, config *vault.Config, jwtFile string) {
		n := newNode(t, site)
		n.settings.Vault, n.jwtFile = config, jwtFile
		n.open(p)
	}
}

var onlyA, onlyB = policy.Policy{Allow: []string{"a.test"}}, policy.Policy{Allow: []string{"b.test"}}

// node plays the plugin, for one sandbox.
type node struct {
	testing.TB
	egress.Site
	*gatewayd.Gateway
	dataDir, jwtFile string
	settings         gatewayd.Settings
	lease            atomic.Pointer[time.Time]
	supervisor       *gatewayd.Supervisor
	die              context.CancelFunc
}

func newNode(t testing.TB, site egress.Site) *node {
	n := &node{TB: t, Site: site, dataDir: t.TempDir(), settings: gatewayd.Settings{Node: site.Settings}, die: func() {}}
	t.Cleanup(func() { n.check(gatewayd.RemoveAll(n.dataDir)) })
	return n
}

func (n *node) check(err error) {
	n.Helper()
	if err != nil {
		n.Fatal(err)
	}
}

// restart ends the plugin, if one runs, and starts the next.
func (n *node) restart() {
	n.die()
	ctx, die := context.WithCancel(n.Context())
	supervisor, err := gatewayd.New(ctx, n.dataDir, n.settings, slog.New(slog.NewTextHandler(os.Stderr, nil)))
	n.check(err)
	n.supervisor, n.die = supervisor, die
}

func (n *node) gateway(vm, dir string) *gatewayd.Gateway {
	return n.supervisor.Gateway(gatewayd.Sandbox{
		ID: "box", VM: vm, Tenant: vaulttest.Tenant, Dir: dir, AuditPath: n.AuditPath, IdentityFile: n.jwtFile,
		Lease: func() (time.Time, bool) {
			if end := n.lease.Load(); end != nil {
				return *end, true
			}
			return time.Time{}, false
		},
	})
}

// open is a new plugin that serves the sandbox.
func (n *node) open(p policy.Policy) {
	n.restart()
	n.Gateway = n.gateway("vm", n.Dir)
	n.check(n.Open(n.Namespace, policy.Policy{Allow: []string{"*"}}, p, audit.Start{}))
	n.check(n.supervisor.Recovered())
}

func (n *node) records() []string {
	paths, _ := filepath.Glob(filepath.Join(n.dataDir, "gateways", "*", "process.json"))
	return paths
}

func (n *node) pid() int {
	var record struct{ PID int }
	for _, path := range n.records() {
		text, _ := os.ReadFile(path)
		_ = json.Unmarshal(text, &record)
	}
	return record.PID
}

func (n *node) kill() {
	pid := n.pid()
	if pid == 0 {
		n.Fatal("there is no gateway process")
	}
	n.check(syscall.Kill(pid, syscall.SIGKILL))
	n.await("the process to end", func() bool { return syscall.Kill(pid, 0) != nil })
}

func (n *node) await(what string, done func() bool) {
	n.Helper()
	for began := time.Now(); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Since(began) > time.Minute {
			n.Fatal("gave up waiting for", what)
		}
	}
}

func echoes(conn net.Conn) bool { return egress.RoundTrip(conn, "hello\n") == "hello\n" }

// reaches needs an address if it is called in a loop: the rig does not repeat a DNS query that was lost.
func (n *node) reaches(address string) bool {
	conn, err := n.Dial(address)
	if err != nil {
		return false
	}
	defer conn.Close()
	return echoes(conn)
}

func (n *node) connect() net.Conn {
	n.Helper()
	conn, err := n.Dial("a.test:7")
	if n.check(err); !echoes(conn) {
		n.Fatal("a new connection carries nothing")
	}
	return conn
}

func TestTheNextPluginAdoptsTheProcess(t *testing.T) {
	n := newNode(t, egress.NewSite(t))
	n.open(onlyA)
	conn := n.connect()
	n.open(onlyA)
	if sent := n.Sent(audit.Start{}); !echoes(conn) || sent.Count != 1 || len(sent.Latest) != 1 || len(sent.Open) != 1 || sent.Incomplete() {
		t.Errorf("the connection broke, or is not counted once in %+v", sent)
	}
	n.await("the traffic to show", n.Busy)

	n.open(onlyB) // stored by a plugin that died before it applied it
	if echoes(conn) || n.reaches("a.test:7") || !n.reaches("b.test:7") {
		t.Error("the stored policy is not in force")
	}
	if d, err := n.Explain(t.Context(), "", "tcp://a.test:7"); err != nil || d.Verdict != audit.Deny || d.Rule != policy.RuleDefault {
		t.Errorf("explain gave %+v, %v", d, err)
	}
	if _, err := n.Explain(t.Context(), "", "tcp://a.test"); fault.CodeOf(err) != fault.Invalid {
		t.Errorf("explain of a bad URL gave %v", err)
	}
}

func TestAProcessOfAnotherVersionOrWithOtherSettingsIsReplaced(t *testing.T) {
	n := newNode(t, egress.NewSite(t))
	n.open(onlyA)
	for what, change := range map[string]func(){
		"settings": func() { n.settings.Node.Limits.Connections = 7 },
		"version": func() {
			text, err := os.ReadFile(n.records()[0])
			n.check(err)
			n.check(os.WriteFile(n.records()[0], []byte(strings.Replace(string(text), `"version":`, `"version":9`, 1)), 0o600))
		},
	} {
		old := n.pid()
		change()
		if n.open(onlyA); n.pid() == old || !n.reaches("a.test:7") {
			t.Errorf("with other %s, the process stayed or the network is down", what)
		}
	}
}

func TestAnOlderProgramIsReplacedOnceItIsIdle(t *testing.T) {
	n := newNode(t, egress.NewSite(t))
	program, err := os.ReadFile("/proc/self/exe")
	n.check(err)
	plugin := exec.Command(filepath.Join(t.TempDir(), "older"))
	order, err := json.Marshal(older{n.dataDir, n.Dir, n.settings})
	plugin.Env = []string{olderVar + "=" + string(order)}
	n.check(errors.Join(err, os.WriteFile(plugin.Path, program, 0o700), plugin.Run()))
	old := n.pid()

	n.restart()
	n.Gateway = n.gateway("vm", n.Dir)
	n.check(n.Open(n.Namespace, onlyA, onlyA, audit.Start{}))
	conn := n.connect()
	n.await("the traffic to show", n.Busy)
	n.check(n.supervisor.Recovered())
	for range 2 { // whole rounds of the supervisor, each of which marks the sandbox as busy
		n.Gateway = n.gateway("vm", n.Dir)
		n.check(n.Open(n.Namespace, onlyA, onlyA, audit.Start{}))
		n.await("the traffic to show", n.Busy)
	}
	if !echoes(conn) || n.pid() != old {
		t.Fatal("the upgrade cut a connection")
	}
	n.check(conn.Close())
	n.await("a new process", func() bool { return n.pid() != old && n.reaches(conn.RemoteAddr().String()) })
}

func TestADeadProcessFailsClosedAndComesBack(t *testing.T) {
	n := newNode(t, egress.NewSite(t))
	n.open(onlyA)
	conn := n.connect()
	standIn := conn.RemoteAddr().String()
	n.die()
	n.kill()
	if _, err := n.Dial(standIn); !errors.Is(err, syscall.ECONNREFUSED) || echoes(conn) {
		t.Errorf("with no process, a connection lives or a new one gives %v", err)
	}

	n.open(onlyA)
	n.kill()
	n.await("the stand-in address to work again", func() bool { return n.reaches(standIn) })
	if sent := n.Sent(audit.Start{}); sent.Hosts["a.test:7"] != 2 {
		t.Errorf("it has sent %+v", sent)
	}
	n.kill()
	if n.check(n.SetPolicy(onlyB)); n.reaches(standIn) || !n.reaches("b.test:7") {
		t.Error("a policy that was set while the process was dead is not in force")
	}
}

func TestALeaseLapsesWithNoPlugin(t *testing.T) {
	n := newNode(t, egress.NewSite(t))
	n.lease.Store(new(time.Now().Add(time.Hour)))
	n.open(onlyA)
	conn := n.connect()
	n.lease.Store(&time.Time{}) // as a plugin that has not read the record yet
	if n.open(onlyA); !echoes(conn) {
		t.Fatal("a restart ended a lease that was still good")
	}
	if n.Cut(); echoes(conn) || n.reaches("a.test:7") {
		t.Fatal("traffic passes after a fence")
	}

	for length := time.Second; ; length *= 2 { // until one is long enough for this machine
		n.lease.Store(new(time.Now().Add(length)))
		n.ShareLease()
		var err error
		if conn, err = n.Dial("a.test:7"); err == nil && echoes(conn) {
			break
		} else if length > time.Minute {
			t.Fatal("a renewed lease lets nothing pass")
		}
	}
	n.die()
	if _, err := io.ReadAll(conn); !errors.Is(err, syscall.ECONNRESET) || time.Now().Before(*n.lease.Load()) || n.reaches("a.test:7") {
		t.Errorf("an idle connection ended too soon or with %v, or a new one passes", err)
	}
}

func TestWhatNoSandboxNeedsIsRemoved(t *testing.T) {
	n := newNode(t, egress.NewSite(t))
	gone := func() bool {
		left, _ := filepath.Glob(filepath.Join(n.dataDir, "gateways", "*"))
		return len(left) == 0
	}
	n.open(onlyA)
	pid, standIn := n.pid(), n.connect().RemoteAddr().String()

	n.restart() // it has another sandbox of the tenant, and not this one
	other := n.gateway("other", t.TempDir())
	if _, err := other.Explain(t.Context(), "", "a.test"); fault.CodeOf(err) != fault.Unavailable || !n.reaches("a.test:7") {
		t.Fatalf("a gateway that is not open gave %v, or the first was closed before the recovery's end", err)
	}
	n.check(n.supervisor.Recovered())
	n.await("the stray sandbox to lose its network", func() bool { return !n.reaches(standIn) })
	if n.pid() != pid {
		t.Error("the process did not stay for the other sandbox")
	}
	n.check(other.Release(t.Context()))
	n.await("the process to go with its last sandbox", func() bool { return gone() && syscall.Kill(pid, 0) != nil })

	n.open(onlyA)
	n.restart()
	n.check(n.supervisor.Recovered())
	n.await("a process that nobody asks for to go", gone)

	n.open(onlyA)
	n.die()
	pid, dir := n.pid(), filepath.Dir(n.records()[0])
	n.check(os.RemoveAll(filepath.Join(dir, "root")))
	n.await("a process that has lost its directory to end", func() bool { return syscall.Kill(pid, 0) != nil })
}

func TestThePluginsRequestsPassThroughTheProcess(t *testing.T) {
	n := newNode(t, egress.NewSite(t))
	n.open(onlyA)
	client := &http.Client{Transport: n.Transport()}
	response, err := client.Get("https://a.test/")
	n.check(err)
	if body, err := io.ReadAll(response.Body); errors.Join(err, response.Body.Close()) != nil || string(body) != "from a.test" {
		t.Errorf("got %q, %v", body, err)
	}
	if response, err = client.Get("https://a.test/?to=https://b.test/"); fault.CodeOf(err) != fault.Forbidden {
		t.Errorf("a redirect to a forbidden host gave %v, %v", response, err)
	}
	response, err = client.Get("https://a.test/slow")
	n.check(err)
	defer response.Body.Close()
	n.check(n.SetPolicy(onlyB))
	if _, err := io.ReadAll(response.Body); err == nil {
		t.Error("a download that was cut passes for a whole one")
	}
}

func TestVaultTokensEndWithTheSandbox(t *testing.T) {
	site, server := egress.NewSite(t), vaulttest.Start(t)
	n := newNode(t, site)
	tokens := func() int {
		list, err := server.Root.Logical().List("auth/token/accessors")
		n.check(err)
		return len(list.Data["keys"].([]any))
	}
	server.Put(t, "key", "a-value", vault.Binding{Hosts: []string{"a.test"}})
	n.settings.Vault, n.jwtFile = &server.Config, server.Sandbox(t, vaulttest.Tenant).JWTFile
	before := tokens()
	for _, dies := range []bool{false, true} {
		n.open(onlyA)
		n.check(n.Check(t.Context(), policy.Policy{Credentials: []policy.Credential{{Host: "a.test", Secret: "key"}}}))
		if tokens() != before+1 {
			t.Fatalf("Vault has %d tokens, and had %d", tokens(), before)
		}
		if n.die(); dies {
			n.kill()
		}
		n.Close()
		n.check(n.Release(t.Context()))
		n.await("the token to be revoked", func() bool { return tokens() == before })
	}
}
