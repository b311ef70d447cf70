package e2e

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/yurt-sandbox/yurt/e2e/stack"
)

// postgreSQL is a server in the Internet that takes only passwords.
type postgreSQL struct {
	addr     netip.Addr
	psql     string
	password string // of the user admin
}

func startPostgreSQL(t *testing.T) *postgreSQL {
	initdb, server := needProgram(t, "initdb"), needProgram(t, "postgres")
	db := &postgreSQL{psql: needProgram(t, "psql"), password: rand.Text(), addr: stack.Net(t).Host(t, "postgres.credential.test")}

	// PostgreSQL refuses to run as root, and its programs may be where only the checkout's owner
	// can reach. So it runs as that owner, who may be root, under another id in a user namespace.
	var owner syscall.Stat_t
	dir, err := os.MkdirTemp("", "postgres-")
	if err == nil {
		t.Cleanup(func() { _ = os.RemoveAll(dir) })
		err = syscall.Stat(stack.RepoPath(), &owner)
	}
	if err == nil {
		err = os.Chown(dir, int(owner.Uid), int(owner.Gid))
	}
	if err == nil {
		err = os.WriteFile(filepath.Join(dir, "password"), []byte(db.password), 0o644)
	}
	if err != nil {
		t.Fatal(err)
	}
	const nobody = 65534
	command := func(name string, args ...string) *exec.Cmd {
		cmd := exec.Command(name, append(args, "-D", "data")...)
		cmd.Dir, cmd.Env = dir, []string{"LC_ALL=C"}
		cmd.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags:  syscall.CLONE_NEWUSER,
			UidMappings: []syscall.SysProcIDMap{{ContainerID: nobody, HostID: int(owner.Uid), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{ContainerID: nobody, HostID: int(owner.Gid), Size: 1}},
			Credential:  &syscall.Credential{Uid: nobody, Gid: nobody, NoSetGroups: true},
		}
		return cmd
	}
	if result := stack.Capture(t, command(initdb, "--no-sync", "--username=admin", "--pwfile=password", "--auth=scram-sha-256")); result.Code != 0 {
		t.Fatal(result)
	}
	if err := os.WriteFile(filepath.Join(dir, "data", "pg_hba.conf"), []byte("host all all all scram-sha-256\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	stack.Net(t).Start(t, command(server, "-F", "-h", db.addr.String(), "-k", ""))
	stack.Eventually(t, "PostgreSQL answers", func() error {
		_, err := db.query("admin", db.password, "select 1")
		return err
	})
	return db
}

func (db *postgreSQL) query(user, password, sql string) (string, error) {
	cmd := exec.Command(db.psql, "-XAtw", "-h", db.addr.String(), "-U", user, "-d", "postgres", "-c", sql)
	cmd.Env = append(os.Environ(), "PGPASSWORD="+password)
	out, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%w: %s", err, out)
	}
	return strings.TrimSpace(string(out)), nil
}

// awaitRoles waits until the roles that Vault has made are just these.
func (db *postgreSQL) awaitRoles(t *testing.T, want string) {
	t.Helper()
	stack.Eventually(t, "PostgreSQL's roles are "+want, func() error {
		got, err := db.query("admin", db.password, "select rolname from pg_roles where rolname like 'v-%'")
		if err == nil && got != want {
			err = fmt.Errorf("they are %q", got)
		}
		return err
	})
}

// It is not parallel, since it kills the plugin.
func TestDynamicCredentialEndsWithItsSandbox(t *testing.T) {
	db, s := startPostgreSQL(t), stack.Shared(t)
	s.Must(t, "vault", "secrets", "enable", "database")
	t.Cleanup(func() { s.Run(t, "vault", "secrets", "disable", "database") })
	s.Must(t, "vault", "write", "database/config/app", "plugin_name=postgresql-database-plugin", "allowed_roles=reader", "username=admin", "password="+db.password,
		"connection_url=postgresql://{{username}}:{{password}}@"+db.addr.String()+"/postgres?sslmode=disable")
	s.Must(t, "vault", "write", "database/roles/reader", "db_name=app", "default_ttl=1h",
		`creation_statements=create role "{{name}}" login password '{{password}}' valid until '{{expiration}}'`)

	// The offer, as docs/using/credentials.md has it.
	s.RunInput(t, strings.NewReader(`path "database/creds/reader" { capabilities = ["read"] }`), "vault", "policy", "write", "yurt-offers-default", "-")
	s.Must(t, "vault", "kv", "put", "secret/yurt/default/secrets/sql", "source=database/creds/reader", "hosts=sql.credential.test", "scheme=basic")

	// An SQL-over-HTTP service, which logs in to the database as its caller.
	stack.Net(t).Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		user, password, _ := r.BasicAuth()
		name, err := db.query(user, password, "select current_user")
		if err != nil {
			http.Error(w, err.Error(), http.StatusUnauthorized)
			return
		}
		fmt.Fprint(w, name)
	}), "sql.credential.test")

	box := s.Sandbox(t, "--credential", "sql.credential.test=sql")
	db.awaitRoles(t, "")
	const whoami = "curl --fail-with-body -sS https://sql.credential.test/"
	first := box.Sh(t, whoami)
	if again := box.Sh(t, whoami); again != first {
		t.Errorf("a second request ran as %s, and the first as %s", again, first)
	}
	db.awaitRoles(t, first)

	s.Kill(t, stack.Plugin)
	var second stack.Result
	stack.Eventually(t, "the new plugin serves the sandbox", func() error {
		if second = box.Exec(t, "sh", "-c", whoami); second.Code != 0 {
			return fmt.Errorf("%s", second)
		}
		return nil
	})
	db.awaitRoles(t, second.Stdout)

	// A fork takes a lease of its own, and a pause gives one back.
	fork := s.Must(t, "yurt", "fork", box.ID)
	forks := s.Must(t, "yurt", "exec", fork, "--", "sh", "-c", whoami)
	if forks == second.Stdout {
		t.Errorf("the fork ran as %s, like its parent", forks)
	}
	s.Must(t, "yurt", "pause", box.ID)
	db.awaitRoles(t, forks)
	s.Must(t, "yurt", "kill", fork)
	s.Must(t, "yurt", "resume", box.ID)
	db.awaitRoles(t, box.Sh(t, whoami))

	s.Must(t, "yurt", "kill", box.ID)
	db.awaitRoles(t, "")
	stack.Eventually(t, "Vault has no lease", func() error {
		leases, err := s.Vault.Logical().List("sys/leases/lookup/database/creds/reader")
		if leases != nil {
			return fmt.Errorf("it has %v", leases.Data["keys"])
		}
		return err
	})
}

// startSeaweedFS serves S3 over HTTPS at s3.credential.test, to one pair of keys.
func startSeaweedFS(t *testing.T, weed, keyID, key string) {
	internet, dir := stack.Net(t), t.TempDir()
	addr := internet.Host(t, "s3.credential.test")
	certFile, keyFile := internet.CA.IssueFiles(t, "s3.credential.test")
	identities := fmt.Sprintf(`{"identities": [{"name": "test", "actions": ["Admin"], "credentials": [{"accessKey": %q, "secretKey": %q}]}]}`, keyID, key)
	if err := os.WriteFile(filepath.Join(dir, "s3.json"), []byte(identities), 0o600); err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command(weed, "-logtostderr", "server", "-dir=.", "-ip="+addr.String(),
		"-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=64", "-volume.max=16", "-volume.minFreeSpace=0", "-filer.localSocket=filer.sock",
		"-s3", "-s3.config=s3.json", "-s3.port.https=443", "-s3.port.iceberg=0", "-s3.localSocket=s3.sock", "-s3.cert.file="+certFile, "-s3.key.file="+keyFile)
	cmd.Dir, cmd.Env = dir, []string{"HOME=" + dir}
	internet.Start(t, cmd)
	stack.WaitForPort(t, addr, 443)
}

func TestSigV4IsAcceptedByS3(t *testing.T) {
	t.Parallel()
	weed, s := needProgram(t, "weed"), stack.Shared(t)
	binding := []string{"--host", "s3.credential.test", "--scheme", "sigv4", "--username", "AKIDYURT", "--region", "us-east-1", "--service", "s3"}
	startSeaweedFS(t, weed, "AKIDYURT", storeSecret(t, s, "s3", binding...))
	box := s.Sandbox(t, "--credential", "s3.credential.test=s3")

	const prelude = `set -eo pipefail; s3() { curl --fail-with-body -sS "$@"; }; bucket=https://s3.credential.test/bucket; `
	box.Sh(t, prelude+`s3 --retry 30 --retry-delay 1 -X PUT $bucket`)
	for name, script := range map[string]string{
		"a body too large to hold, and a range of it": `head -c 17M /dev/zero | cat - /usr/bin/curl > big
			s3 --retry 30 --retry-delay 1 -T big $bucket/big
			s3 -r $((17 * 1048576 + 5000))- $bucket/big | cmp - <(tail -c +5001 /usr/bin/curl)`,
		"a name that needs escaping, in a path and a query": `s3 --retry 30 --retry-delay 1 -T /etc/passwd "$bucket/a%20b/c:d=%C3%A9"
			s3 "$bucket/a%20b/c:d=%C3%A9" | cmp - /etc/passwd
			s3 "$bucket?prefix=a%20b/&list-type=2" | grep -c '<Key>a b/c:d='`,
		"a tool that signs with stand-in keys": `s3 --retry 30 --retry-delay 1 --aws-sigv4 aws:amz:us-east-1:s3 -u any:thing -X PUT --data-binary @/etc/group -H 'Content-Type: text/plain' $bucket/signed
			s3 $bucket/signed | cmp - /etc/group`,
	} {
		t.Run(name, func(t *testing.T) { box.Sh(t, prelude+script) })
	}

	// The control: the server does check signatures.
	storeSecret(t, s, "s3", binding...)
	if reply := box.Sh(t, "curl -sS https://s3.credential.test/bucket/signed"); !strings.Contains(reply, "SignatureDoesNotMatch") {
		t.Errorf("with a wrong key, the server said %q", reply)
	}
}
