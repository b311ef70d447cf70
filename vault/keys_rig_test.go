package vault_test

import (
	"bytes"
	"crypto/rand"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/vault"
	"github.com/yurt-sandbox/yurt/vault/vaulttest"
)

// keyHolder is a new tenant with one snapshot, and a node on which it has a sandbox.
type keyHolder struct {
	*testing.T
	server          *vaulttest.Server
	tenant, jwtFile string
	store, id       string
	content         []byte

	keys *vault.Keys
	ring *snapshot.Keyring
}

const keyHolderSandbox = "i00000000000000000001"

func newKeyHolder(t *testing.T, s *vaulttest.Server, tenant string) *keyHolder {
	h := &keyHolder{T: t, server: s, tenant: tenant, jwtFile: filepath.Join(t.TempDir(), "jwt"), store: t.TempDir(), content: []byte(rand.Text())}
	ok(t, vaulttest.Apply(s.Admin.PlanTenant(t.Context(), tenant)))
	h.setJWT(s.JWT(t, tenant, vault.KeysIdentityName, vault.KeysIdentityAudience))
	h.keys, h.ring = h.newNode()
	lineage := h.ring.Lineage(h.keys, snapshot.OpenCache(t.TempDir(), 1<<20), keyHolderSandbox, "vm")
	h.id = must(lineage.Save(t.Context(), snapshot.Info{Kind: snapshot.Manual}, nil, snapshot.Change{
		Layer: snapshot.Memory, Size: int64(len(h.content)), Whole: true,
		Runs: func(write func(int64, []byte) error) error { return write(0, h.content) },
	}))(t).ID
	return h
}

func (h *keyHolder) setJWT(jwt string) { ok(h.T, os.WriteFile(h.jwtFile, []byte(jwt+"\n"), 0o600)) }

func (h *keyHolder) newNode() (*vault.Keys, *snapshot.Keyring) {
	return h.server.Node(h.T).Keys(h.tenant, h.jwtFile), must(snapshot.Open(h.Context(), h.store))(h.T).Repository(h.tenant).NewKeyring()
}

// want checks the canary on the tenant's node, and reads the snapshot on a new one. With no code, both must work.
func (h *keyHolder) want(code fault.Code, text string) {
	h.Helper()
	checked := h.ring.Check(h.Context(), h.keys)
	keys, ring := h.newNode()
	lineage := ring.Lineage(keys, snapshot.OpenCache(h.TempDir(), 1<<20), keyHolderSandbox, "vm")
	_, loaded := lineage.Load(h.Context(), h.id)
	if code != "" {
		wantFault(h.T, checked, code, text)
		wantFault(h.T, loaded, code, text)
		return
	}
	ok(h.T, checked)
	ok(h.T, loaded)
	reader, got := must(lineage.Open(h.Context(), snapshot.Memory))(h.T), make([]byte, len(h.content))
	defer reader.Close()
	if _, err := reader.ReadAt(got, 0); !bytes.Equal(got, h.content) {
		h.Errorf("the snapshot holds %q, %v", got, err)
	}
}

func (h *keyHolder) wantWorking() { h.Helper(); h.want("", "") }
func (h *keyHolder) wantRevoked() { h.Helper(); h.want(fault.KeyRevoked, "is revoked") }

// rewrap does so on another node, and makes sure that no data was rewritten.
func (h *keyHolder) rewrap() {
	h.Helper()
	data := func() map[string]string {
		files, tree := map[string]string{}, os.DirFS(filepath.Join(h.store, h.tenant))
		for _, name := range append(must(fs.Glob(tree, "packs/*"))(h.T), "snapshots/"+h.id) {
			files[name] = string(must(fs.ReadFile(tree, name))(h.T))
		}
		return files
	}
	before := data()
	keys, ring := h.newNode()
	if count, err := ring.Rewrap(h.Context(), keys); count != 1 || err != nil || !maps.Equal(before, data()) {
		h.Fatalf("rewrapped %d keys, %v; want 1, and the data as it was", count, err)
	}
}

// locate does what `vault kv put` does to a setting of the tenant.
func (h *keyHolder) locate(setting string, fields object) {
	h.server.Write(h.T, "secret/data/yurt-keys/"+h.tenant+"/"+setting, object{"data": fields})
}

// deleteKey returns what undoes it.
func deleteKey(t *testing.T, s *vaulttest.Server, mount, key string) (restore func()) {
	s.Write(t, mount+"/keys/"+key+"/config", object{"deletion_allowed": true, "exportable": true, "allow_plaintext_backup": true})
	backup := must(s.Root.Logical().Read(mount + "/backup/" + key))(t).Data["backup"]
	must(s.Root.Logical().Delete(mount + "/keys/" + key))(t)
	return func() { s.Write(t, mount+"/restore/"+key, object{"backup": backup}) }
}

// deletePolicy returns what undoes it.
func deletePolicy(t *testing.T, s *vaulttest.Server, name string) (restore func()) {
	rules := must(s.Root.Sys().GetPolicy(name))(t)
	ok(t, s.Root.Sys().DeletePolicy(name))
	return func() { ok(t, s.Root.Sys().PutPolicy(name, rules)) }
}
