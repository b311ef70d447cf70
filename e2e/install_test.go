package e2e

import (
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/e2e/stack"
)

func TestInstallFromTheArchive(t *testing.T) {
	t.Parallel()
	c := newCompany(t)
	c.sh(fmt.Sprintf("VERSION=v0.0.1 BIN=$(dirname %q) DIST=$PWD %q", stack.Binary("yurt"), stack.RepoPath("scripts", "release")))
	c.follow("From the archive")
	c.sh("dpkg-deb --extract yurt_*.deb deb; diff -r deb/usr/bin prefix/bin; diff -r deb/usr/share/yurt prefix/share/yurt")
	c.installAndRun()
}

func TestSlowInstallFromGit(t *testing.T) {
	stack.Slow(t)
	c := newCompany(t)
	c.Vars["YURT_REPO"] = "file://" + stack.RepoPath()
	c.Vars["GIT_CONFIG_GLOBAL"] = c.dir + "/gitconfig"
	c.sh("git config --global safe.directory '*'") // the checkout need not be root's
	c.follow("From git")
	c.installAndRun()
}

// commands returns the first block of commands below a heading of docs/operating/production.md.
func (c *company) commands(heading string) string {
	manual, err := os.ReadFile(stack.RepoPath("docs", "operating", "production.md"))
	c.check(err)
	match := regexp.MustCompile(`(?s)# ` + regexp.QuoteMeta(heading) + "\n[^#]*?```sh\n(.*?)```").FindSubmatch(manual)
	if match == nil {
		c.Fatalf("docs/operating/production.md has no commands under %q", heading)
	}
	return string(match[1])
}

func (c *company) follow(heading string) string {
	c.Helper()
	c.Vars["PREFIX"] = c.dir + "/prefix"
	return c.sh(c.commands(heading))
}

func (c *company) installAndRun() {
	const billing = `nomad job allocs -t '{{range .}}{{.ID}} {{.ClientStatus}} {{(index .TaskStates "billing").Restarts}}{{end}}' billing
		vault read -format=json -field=data auth/jwt-nomad/config; vault read -format=json -field=data auth/jwt-nomad/role/workloads`
	const everything = "vault secrets list; vault auth list; vault policy list; nomad namespace list; nomad acl policy list; nomad job status -namespace='*'"
	theirs, before := c.sh(billing), c.sh(everything)
	c.Vars["NOMAD_CONFIG_DIR"], c.Vars["NOMAD_PLUGIN_DIR"] = c.dir+"/first/config", c.dir+"/first/data/plugins"
	c.Vars["STORE"], c.Vars["STORE_KEY_ID"], c.Vars["STORE_SECRET"] = stack.NewStore(c).URL+"&credentials=vault", "test", "test"

	plan := c.sh(`yurt install --plan --store "$STORE"`)
	for _, want := range []string{`plugin "nomad-driver-yurt"`, "4650", `job "yurt-api"`, `keep +Vault auth method jwt-nomad/`, `keep +Vault kv engine secret/`} {
		if !regexp.MustCompile(want).MatchString(plan) {
			c.Errorf("the plan lacks %s:\n%s", want, plan)
		}
	}
	if after := c.sh(everything); after != before {
		c.Errorf("planning changed\n%s\nto\n%s", before, after)
	}
	// Certificates this short must be renewed several times before the test is over.
	c.sh(strings.ReplaceAll(c.commands("2. Set up Nomad and Vault"), "yurt install ", "yurt install --link-ttl 20s --node-port "+nodePort+" "))
	c.sh("systemctl() { :; }\n" + c.commands("3. Load the driver"))
	c.restartNode()
	c.Vars["YURT_TOKEN"] = lastLine(c.sh(c.commands("4. Make a tenant") + "printenv YURT_TOKEN"))
	c.await("two replicas and the node", `[[ $(nomad job status -namespace yurt-system yurt-api) == *"completed successfully"* && $(yurt node list) == *ready* ]]`)
	const restarts = `nomad job allocs -namespace yurt-system -t '{{range .}}{{(index .TaskStates "api").Restarts}} {{end}}' yurt-api`
	restarted := c.sh(restarts) // they wait for the store's keys
	first := c.nodeCertificateEnds()
	output := c.sh(c.commands("5. Run a sandbox") + "printenv YURT_ADDR")
	if c.Vars["YURT_ADDR"] = lastLine(output); !strings.HasPrefix(output, "it works\n") {
		c.Errorf("the last step printed:\n%s", output)
	}

	c.Log("Both can be run again, and neither overwrites a change unasked.")
	if again := c.sh("yurt install; yurt tenant create acme"); strings.Count(again, "Everything is in place") != 2 {
		c.Errorf("a second run printed:\n%s", again)
	}
	c.sh(`vault policy read yurt-operator | sed '1i # ours' | vault policy write yurt-operator -`)
	if refused := c.Run(c, "yurt", "install"); refused.Code == 0 || !strings.Contains(refused.Stderr, "--update") {
		c.Errorf("with a changed policy: %s", refused)
	}
	c.sh("vault policy read yurt-operator | grep '# ours'; yurt install --update")
	if now := c.sh(billing); now != theirs {
		c.Errorf("the company's own job and settings were\n%s\nand are\n%s", theirs, now)
	}

	c.sh("yurt store reconcile; yurt store orphans") // they find the store, and its credentials in Vault

	c.Log("With the root token revoked, and after their first certificates have expired, both replicas reach the node anew.")
	c.sh("vault token revoke -self")
	time.Sleep(time.Until(first))
	c.stopNode()
	c.stopNode = c.agent("first")
	for _, addr := range []string{nodeAddr, "10.99.0.2"} {
		c.await("a pause and a resume through "+addr, "export YURT_ADDR=http://"+addr+`:4640
			id=$(yurt create); trap 'yurt kill $id' EXIT; yurt pause $id; yurt resume $id; yurt exec $id -- true`)
	}
	if now := c.sh(restarts); now != restarted {
		c.Errorf("the replicas had restarted %q times, and have now %q times", restarted, now)
	}
}

func lastLine(text string) string { return text[strings.LastIndexByte(text, '\n')+1:] }

func (c *company) await(what, script string) {
	c.Helper()
	stack.Eventually(c, what, func() error {
		if result := c.Run(c, "bash", "-ec", script); result.Code != 0 {
			return errors.New(result.String())
		}
		return nil
	})
}

// nodeCertificateEnds waits for the node to renew its certificate while it runs, and returns when the one before expires.
func (c *company) nodeCertificateEnds() (first time.Time) {
	stack.Eventually(c, "the node to renew its certificate", func() error {
		var ends time.Time
		conn, err := tls.Dial("tcp", nodeAddr+":"+nodePort, &tls.Config{InsecureSkipVerify: true}) //nolint:gosec // It is only looked at.
		if err == nil {
			ends = conn.ConnectionState().PeerCertificates[0].NotAfter
			_ = conn.Close()
		}
		if first.IsZero() {
			first = ends
		}
		if !ends.After(first) {
			return errors.Join(fmt.Errorf("it expires at %s", ends), err)
		}
		return nil
	})
	return first
}
