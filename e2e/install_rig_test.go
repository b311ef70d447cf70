package e2e

import (
	"context"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/yurt-sandbox/yurt/e2e/stack"
	"github.com/yurt-sandbox/yurt/internal/dev"
)

// company is a Nomad and a Vault with ACLs and TLS that know nothing of yurt, and run a job of their own.
// Its first client is to run sandboxes. The second is there for the API's other replica.
type company struct {
	testing.TB
	*stack.Stack // only for its way of running programs
	dir          string
	stopNode     func()
}

// The other stacks have the usual ports on 127.0.0.1.
const serverAddr, nodeAddr, nodePort = "127.0.99.1", "10.99.0.1", "14650"

func newCompany(t *testing.T) *company {
	dir := stack.NewDataDir(t, "")
	c := &company{TB: t, dir: dir, Stack: &stack.Stack{Vars: map[string]string{
		"NOMAD_ADDR": "https://" + serverAddr + ":4646", "NOMAD_CACERT": dir + "/nomad-agent-ca.pem",
		"VAULT_ADDR": "https://" + serverAddr + ":8200", "VAULT_CACERT": dir + "/vault-ca.pem", "VAULT_TOKEN": "root", "HOME": os.Getenv("HOME"),
		"PATH": dir + "/prefix/bin:" + strings.ReplaceAll(os.Getenv("PATH"), filepath.Dir(stack.Binary("yurt"))+":", ""),
	}}}
	c.sh("touch yurt-dev.lock") // so that it is swept as a stack of `yurt dev` is
	t.Cleanup(func() { c.check(dev.Sweep(context.Background(), dir)) })
	c.sh("mkdir -p prefix/bin; nomad tls ca create; nomad tls cert create -client; nomad tls cert create -server -additional-ipaddress " + serverAddr)
	c.daemon("vault", "vault", "server", "-dev-tls", "-dev-tls-cert-dir="+dir, "-dev-root-token-id=root", "-dev-no-store-token",
		"-dev-listen-address="+serverAddr+":8200", "-dev-tls-san="+serverAddr)
	c.configure("server", "server", serverAddr)
	c.agent("server")
	stack.Eventually(t, "Nomad and Vault to serve", func() error {
		result := c.Run(t, "bash", "-ec", "vault kv list -mount=secret / 2>&1 | grep -q 'No value'; nomad acl bootstrap -t '{{.SecretID}}'")
		if c.Vars["NOMAD_TOKEN"] = strings.TrimSpace(result.Stdout); result.Code != 0 {
			return errors.New(result.String())
		}
		return nil
	})
	for name, addr := range map[string]string{"first": nodeAddr, "second": "10.99.0.2"} {
		link := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: name}}
		c.check(errors.Join(netlink.LinkAdd(link), netlink.LinkSetUp(link),
			netlink.AddrAdd(link, &netlink.Addr{IPNet: &net.IPNet{IP: net.ParseIP(addr), Mask: net.CIDRMask(32, 32)}})))
		t.Cleanup(func() { c.check(netlink.LinkDel(link)) })
		c.configure(name, "client", addr)
	}
	c.stopNode = c.agent("first")
	c.agent("second")
	c.Must(t, stack.RepoPath("e2e", "testdata", "company", "setup"))
	return c
}

func (c *company) check(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

// sh runs a script in the company's directory, which is outside the checkout.
func (c *company) sh(script string) string {
	c.Helper()
	return c.Must(c, "bash", "-euo", "pipefail", "-c", "cd \"$0\"\n"+script, c.dir)
}

func (c *company) configure(name, role, addr string) {
	values := map[string]string{"DIR": c.dir, "NAME": name, "ROLE": role, "ADDR": addr, "SERVER": serverAddr, "NUMBER": addr[len(addr)-1:]}
	c.check(errors.Join(os.MkdirAll(filepath.Join(c.dir, name, "config"), 0o755), os.MkdirAll(filepath.Join(c.dir, name, "data", "plugins"), 0o755)))
	for _, file := range []string{"agent.hcl", role + ".hcl"} {
		text, err := os.ReadFile(stack.RepoPath("e2e", "testdata", "company", file))
		c.check(err)
		c.check(os.WriteFile(filepath.Join(c.dir, name, "config", file), []byte(os.Expand(string(text), func(key string) string { return values[key] })), 0o644))
	}
}

func (c *company) agent(name string) (stop func()) {
	return c.daemon(name, "nomad", "agent", "-config", filepath.Join(c.dir, name, "config"))
}

// daemon runs a program with none of the operator's tokens, until stop is called or the test ends.
func (c *company) daemon(name string, argv ...string) (stop func()) {
	log, err := os.OpenFile(filepath.Join(c.dir, name+".log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	c.check(err)
	defer log.Close()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = []string{"PATH=" + c.Vars["PATH"], "HOME=" + c.dir, "YURT_DEV_STACK=" + c.dir}, log, log
	c.check(cmd.Start())
	stop = func() {
		if cmd.Process.Signal(syscall.SIGINT) == nil {
			_ = cmd.Wait()
		}
	}
	c.Cleanup(func() {
		if stop(); c.Failed() {
			c.Logf("%s.log ends with:\n%s", name, c.Run(c, "tail", "-n", "25", log.Name()).Stdout)
		}
	})
	return stop
}

// restartNode stands for systemd. It adds the settings that a machine without KVM, and a test, need.
func (c *company) restartNode() {
	path := filepath.Join(c.dir, "first", "config", "yurt.hcl")
	text, err := os.ReadFile(path)
	c.check(err)
	settings := "config {\nvmm = \"" + stack.VMM() + "\"\ndata_dir = \"" + c.dir + "/node\""
	c.check(os.WriteFile(path, []byte(strings.Replace(string(text), "config {", settings, 1)), 0o644))
	c.stopNode()
	c.stopNode = c.agent("first")
}
