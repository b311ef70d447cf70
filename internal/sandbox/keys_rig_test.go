package sandbox

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/snapshot/bucket"
	"github.com/yurt-sandbox/yurt/internal/template"
	"github.com/yurt-sandbox/yurt/internal/vmm"
)

// revocableKey hides nothing, and can be revoked.
type revocableKey struct{ revoked atomic.Bool }

func (k *revocableKey) refusal() error {
	if k.revoked.Load() {
		return fault.New(fault.KeyRevoked, "revoked")
	}
	return nil
}

func (k *revocableKey) Wrap(_ context.Context, key []byte) (string, error) {
	return hex.EncodeToString(key), k.refusal()
}

func (k *revocableKey) Unwrap(_ context.Context, wrapped, _ string) ([]byte, string, error) {
	key, _ := hex.DecodeString(wrapped)
	return key, "", k.refusal()
}

func (k *revocableKey) Close(context.Context) error { return nil }

// shakyBucket can be taken down.
type shakyBucket struct {
	bucket.Bucket
	down atomic.Bool
}

func (b *shakyBucket) Put(ctx context.Context, key string, data []byte) error {
	if b.down.Load() {
		return errors.New("down")
	}
	return b.Bucket.Put(ctx, key, data)
}

func (b *shakyBucket) Get(ctx context.Context, key string) (io.ReadCloser, error) {
	if b.down.Load() {
		return nil, errors.New("down")
	}
	return b.Bucket.Get(ctx, key)
}

// stillVM is a VM whose memory never changes, so only a whole capture has any of it.
type stillVM struct {
	freezable
	memory   []byte
	baseline string
}

func (m *stillVM) Capture(_ context.Context, since string) (vmm.Capture, error) {
	return stillCapture{m, since == "" || since != m.baseline}, nil
}

type stillCapture struct {
	vm    *stillVM
	whole bool
}

func (c stillCapture) Devices() []byte                     { return []byte("devices") }
func (c stillCapture) Whole() bool                         { return c.whole }
func (c stillCapture) Disk(context.Context, writeAt) error { return nil }
func (c stillCapture) Commit(name string) error            { c.vm.baseline = name; return nil }
func (c stillCapture) Close() error                        { return nil }

func (c stillCapture) Memory(_ context.Context, write writeAt) error {
	if !c.whole {
		return nil
	}
	return write(0, c.vm.memory)
}

// keyRig is a node with one running sandbox, and a real store.
type keyRig struct {
	*testing.T
	*Sandbox
	dataDir, storeDir string
	bucket            *shakyBucket
	key               *revocableKey
	vm                *stillVM
}

var rigRoot = bytes.Repeat([]byte("root"), 2048)

// newKeyRig makes a job's own sandbox if pool is empty. The node has not checked the key yet.
func newKeyRig(t *testing.T, pool string) *keyRig {
	r := &keyRig{T: t, dataDir: t.TempDir(), storeDir: t.TempDir(), key: &revocableKey{}, vm: &stillVM{memory: make([]byte, 1<<20)}}
	_, _ = rand.Read(r.vm.memory)
	directory, err := bucket.Open(t.Context(), r.storeDir)
	check(t, err)
	r.bucket = &shakyBucket{Bucket: directory}
	id, disks := newID(), disks{dir: filepath.Join(r.dataDir, "disks")}
	root := disks.path("acme", "image")
	check(t, errors.Join(os.Mkdir(sandboxesDir(r.dataDir), 0o700), os.Mkdir(disks.dir, 0o700), os.WriteFile(root, rigRoot, 0o600)))
	r.serve(record{
		Version: recordVersion, ID: id, VM: id, State: nodeapi.Running,
		Spec:     Spec{Tenant: "acme", Pool: pool, KeyIdentityFile: "jwt", MemoryMB: OverheadMB + 1, DiskMB: 1},
		Template: template.Snapshot{Dir: filepath.Join(r.dataDir, "pruned"), BaseDisk: root, ImageID: "image", VMM: vmm.Info{Name: "still"}},
	})
	check(t, r.makeDir())
	return r
}

func (r *keyRig) serve(stored record) {
	h := &Host{
		dataDir: r.dataDir, vmm: noVMM{}, store: snapshot.New(r.bucket), log: slog.New(slog.DiscardHandler),
		cache: snapshot.OpenCache(filepath.Join(r.dataDir, "cache"), 1<<30), disks: &disks{dir: filepath.Join(r.dataDir, "disks")},
		templates: template.NewStore(template.Config{ImageDir: filepath.Join(r.dataDir, "images"), SnapshotDir: filepath.Join(r.dataDir, "templates")}),
		key:       func(string, string) TenantKey { return r.key }, sandboxes: map[string]*Sandbox{}, latest: map[string]*Sandbox{},
		slotsChanged: make(chan struct{}),
	}
	s := h.newSandbox(stored)
	s.machine = r.vm
	s.guest = guest.NewClient(func(context.Context, int) (net.Conn, error) { return nil, errors.New("refused") })
	h.add(s)
	check(r.T, s.goOn(r.Context()))
	close(s.ready)
	r.Cleanup(s.endLife)
	r.Sandbox = s
}

// restart leaves the node only what is on its disk.
func (r *keyRig) restart() {
	pass(0)
	r.host.disks = &disks{dir: r.TempDir()} // a process that dies cleans nothing up
	r.endLife()
	pass(0)
	stored, err := loadRecord(r.dir)
	check(r.T, err)
	r.serve(stored)
	r.host.finishEvictions()
}

func (r *keyRig) checkKey() {
	r.host.watchKey(r.Context(), "acme")
	pass(0)
}

func (r *keyRig) shelf() *snapshot.Repository { return snapshot.New(r.bucket).Repository("acme") }

// restore reads a snapshot on another node, from the store alone.
func (r *keyRig) restore(id string) error {
	lineage := r.shelf().NewKeyring().Lineage(r.key, snapshot.OpenCache(r.TempDir(), 1<<30), r.id, "another")
	if _, err := lineage.Load(r.Context(), id); err != nil {
		return err
	}
	for name, want := range map[string][]byte{snapshot.Memory: r.vm.memory, snapshot.Root: rigRoot} {
		reader, err := lineage.Open(r.Context(), name)
		if err != nil {
			return err
		}
		got := make([]byte, reader.Size())
		_, err = reader.ReadAt(got, 0)
		if _ = reader.Close(); !bytes.Equal(got, want) {
			return errors.Join(errors.New("it has another "+name), err)
		}
	}
	return nil
}

// pausedAt returns the snapshot at which the store says that the sandbox is paused.
func (r *keyRig) pausedAt() string {
	r.Helper()
	mark, found, err := r.shelf().Markers.Paused(r.Context(), r.id)
	if !found {
		r.Fatalf("the sandbox is not paused (%v): it is %s, %+v, after %+v", err, r.current().State, r.current().Outcome, r.current().Events)
	}
	return mark.Snapshot
}

func (r *keyRig) stored(pattern string) []string {
	names, err := filepath.Glob(filepath.Join(r.storeDir, "acme", pattern))
	check(r.T, err)
	return names
}

// inBubble runs a test by synctest's clock. The compressors make channels at their first use, and one made in a bubble works in no other.
func inBubble(t *testing.T, test func(*testing.T)) {
	_, err := newKeyRig(t, "pool").snapshot(t.Context(), snapshot.Info{Kind: snapshot.Rolling})
	check(t, err)
	synctest.Test(t, test)
}
