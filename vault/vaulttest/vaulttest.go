// Package vaulttest runs a real Vault for tests, set up as yurt sets it up. In Nomad's place it
// serves a key set on loopback, and signs workload identities with it.
package vaulttest

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"encoding/json"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/hashicorp/vault/api"

	"github.com/yurt-sandbox/yurt/internal/needs"
	"github.com/yurt-sandbox/yurt/internal/plan"
	"github.com/yurt-sandbox/yurt/internal/wait"
	"github.com/yurt-sandbox/yurt/vault"
)

// Tenant is the tenant that Start sets up.
const Tenant = "default"

// Server is a Vault that keeps its data in memory and ends with the test.
type Server struct {
	Config vault.Config
	Root   *api.Client // has the root token
	Admin  *vault.Admin
	API    *vault.API // has a token with the API's policy alone

	unsealKey string
	signer    jose.Signer
}

// Start skips the test under -short, or if vault is not on PATH.
func Start(t testing.TB) *Server {
	t.Helper()
	s := &Server{Config: vault.Config{Address: launch(t)}}
	var err error
	s.Root, err = api.NewClient(&api.Config{Address: s.Config.Address})
	must(t, err)
	s.Root.ClearNamespace()
	Eventually(t, "Vault listens", func() bool {
		_, err := s.Root.Sys().InitStatus()
		return err == nil
	})
	keys, err := s.Root.Sys().Init(&api.InitRequest{SecretShares: 1, SecretThreshold: 1})
	must(t, err)
	s.unsealKey = keys.Keys[0]
	s.Root.SetToken(keys.RootToken)
	s.Unseal(t)

	s.Admin, err = vault.NewAdmin(s.Config, keys.RootToken)
	must(t, err)
	must(t, Apply(s.Admin.PlanSetup(t.Context(), vault.SetupOptions{JWKSURL: s.serveKeys(t)})))
	must(t, Apply(s.Admin.PlanTenant(t.Context(), Tenant)))
	token, err := s.Admin.APIToken(t.Context())
	must(t, err)
	s.API, err = vault.NewAPI(s.Config, token)
	must(t, err)
	return s
}

// Apply carries out what Admin.PlanSetup or Admin.PlanTenant returned.
func Apply(steps plan.Plan, err error) error {
	if err != nil {
		return err
	}
	return steps.Apply(context.Background(), nil)
}

// launch starts the server and returns its address.
func launch(t testing.TB) string {
	t.Helper()
	binary := needs.Server(t, "vault")
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	address := listener.Addr().String()
	must(t, listener.Close())

	config, err := json.Marshal(map[string]any{
		"storage":            map[string]any{"inmem": struct{}{}},
		"listener":           map[string]any{"tcp": map[string]any{"address": address, "tls_disable": true}},
		"disable_mlock":      true,
		"disable_clustering": true,
		"log_level":          "error",
	})
	must(t, err)
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "vault.json"), config, 0o600))

	cmd := exec.Command(binary, "server", "-config", "vault.json")
	cmd.Dir, cmd.Env, cmd.Stderr = dir, []string{"HOME=" + dir}, t.Output()
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	must(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	return "http://" + address
}

func (s *Server) serveKeys(t testing.TB) string {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	s.signer, err = jose.NewSigner(jose.SigningKey{Algorithm: jose.EdDSA, Key: jose.JSONWebKey{Key: private, KeyID: "test"}}, nil)
	must(t, err)
	nomad := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: public, KeyID: "test", Algorithm: "EdDSA"}}})
	}))
	t.Cleanup(nomad.Close)
	return nomad.URL
}

// JWT returns the token that Nomad would give a task's identity of that name and audience.
func (s *Server) JWT(t testing.TB, namespace, name, audience string) string {
	t.Helper()
	return s.JobsJWT(t, namespace, "job", name, audience)
}

// JobsJWT is JWT for a new allocation of a job with that id.
func (s *Server) JobsJWT(t testing.TB, namespace, job, name, audience string) string {
	t.Helper()
	token, err := jwt.Signed(s.signer).Claims(map[string]any{
		"aud":                 audience,
		"sub":                 "global:" + namespace + ":" + job + ":group:task:" + name,
		"exp":                 time.Now().Add(time.Hour).Unix(),
		"nbf":                 time.Now().Unix(),
		"nomad_namespace":     namespace,
		"nomad_job_id":        job,
		"nomad_allocation_id": rand.Text(),
	}).Serialize()
	must(t, err)
	return token
}

// Sandbox returns what a new sandbox of the tenant has: an identity in a file, and a directory.
func (s *Server) Sandbox(t testing.TB, tenant string) vault.SessionConfig {
	t.Helper()
	file := filepath.Join(t.TempDir(), "nomad_"+vault.IdentityName+".jwt")
	must(t, os.WriteFile(file, []byte(s.JWT(t, tenant, vault.IdentityName, vault.IdentityAudience)), 0o600))
	return vault.SessionConfig{Tenant: tenant, JWTFile: file, StateDir: t.TempDir()}
}

// Node returns a node that has cached nothing.
func (s *Server) Node(t testing.TB) *vault.Node {
	t.Helper()
	node, err := vault.NewNode(s.Config)
	must(t, err)
	return node
}

// Put stores a secret of Tenant, as `yurt secret put` does.
func (s *Server) Put(t testing.TB, name, value string, binding vault.Binding) {
	t.Helper()
	_, err := s.API.PutSecret(t.Context(), Tenant, name, vault.Value(value), binding)
	must(t, err)
}

// Write writes to a path with the root token.
func (s *Server) Write(t testing.TB, path string, data map[string]any) *api.Secret {
	t.Helper()
	reply, err := s.Root.Logical().Write(path, data)
	must(t, err)
	return reply
}

func (s *Server) Seal(t testing.TB) {
	t.Helper()
	must(t, s.Root.Sys().Seal())
}

func (s *Server) Unseal(t testing.TB) {
	t.Helper()
	_, err := s.Root.Sys().Unseal(s.unsealKey)
	must(t, err)
}

// Eventually waits until done reports true, and fails the test if that takes too long.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	for !done() {
		if wait.For(ctx, 50*time.Millisecond) != nil {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Census is how much a Vault keeps of what logins leave.
type Census struct{ Entities, Tokens, Leases int }

// Count takes a client with an administrator's token.
func Count(t testing.TB, admin *api.Client) Census {
	t.Helper()
	var count func(path string) int
	count = func(path string) (n int) {
		reply, err := admin.Logical().List(path)
		if must(t, err); reply == nil {
			return 0
		}
		keys, _ := reply.Data["keys"].([]any)
		for _, key := range keys {
			if name, _ := key.(string); strings.HasSuffix(name, "/") {
				n += count(path + name)
			} else {
				n++
			}
		}
		return n
	}
	// The leases are listed by mount, since the default policy's rule for the top of that tree hides it from all but root.
	const leases = "sys/leases/lookup/"
	census := Census{count("identity/entity/id/"), count("auth/token/accessors/"), count(leases + "auth/")}
	mounts, err := admin.Sys().ListMounts()
	must(t, err)
	for mount := range mounts {
		census.Leases += count(leases + mount)
	}
	return census
}
