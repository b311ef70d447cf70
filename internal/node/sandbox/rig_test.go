package sandbox

import (
	"bytes"
	"crypto/rand"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/node/disks"
	"github.com/yurt-sandbox/yurt/internal/node/holds"
	"github.com/yurt-sandbox/yurt/internal/node/keys"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/snapshot/bucket"
	"github.com/yurt-sandbox/yurt/internal/template"
	"github.com/yurt-sandbox/yurt/internal/vmm"
)

// These tests are for the races that no real guest can be made to lose on cue. Their times are by the clock of a synctest bubble.

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// Rig is a node's directory with the record of one sandbox, and a real store.
type Rig struct {
	*testing.T
	*Sandbox
	Config Config

	storeDir string
	bucket   *shakyBucket
	key      *revocableKey
	machine  *stillVM
	stored   Record
}

var rigRoot = bytes.Repeat([]byte("root"), 2048)

func statusOf(state lifecycle.VMState) (status lifecycle.VMStatus) {
	_ = status.UnmarshalText([]byte(state))
	return status
}

// NewRig makes a plain job's sandbox if pool is empty. Nothing serves it yet.
func NewRig(t *testing.T, pool string) *Rig {
	r := &Rig{T: t, storeDir: t.TempDir(), key: &revocableKey{}, machine: &stillVM{memory: make([]byte, 1<<20)}}
	_, _ = rand.Read(r.machine.memory)
	directory, err := bucket.Open(t.Context(), r.storeDir)
	check(t, err)
	r.bucket = &shakyBucket{Bucket: directory}
	id, dir := newID(), t.TempDir()
	r.Config = Config{
		DataDir: dir, Host: stubHost{}, Store: snapshot.New(r.bucket), CacheBytes: 1 << 30, Log: slog.New(slog.DiscardHandler),
		VMM:       vmm.NewReleases(vmm.Kind{Open: func(string) vmm.VMM { return stubVMM{vm: r.machine} }}, "", ""),
		Templates: template.NewStore(template.Config{ImageDir: filepath.Join(dir, "images"), SnapshotDir: filepath.Join(dir, "templates")}),
		Key:       func(string, string) keys.Key { return r.key },
	}
	root, home := filepath.Join(dir, "disks", "acme@image"), filepath.Join(Root(dir), id)
	r.stored = Record{
		Version: recordVersion, ID: id, VM: id, Status: statusOf(lifecycle.VMRunning),
		Spec:     Spec{Tenant: "acme", AllocID: "alloc", OwnerDir: dir, Pool: pool, KeyIdentityFile: "jwt", MemoryMB: OverheadMB + 1, DiskMB: 1},
		Template: template.Snapshot{Dir: filepath.Join(dir, "pruned"), BaseDisk: root, ImageID: "image", VMM: vmm.Info{Name: "still"}},
	}
	check(t, errors.Join(os.MkdirAll(home, 0o700), os.Mkdir(filepath.Dir(root), 0o700), os.WriteFile(root, rigRoot, 0o600), r.stored.save(home)))
	return r
}

// running returns a sandbox whose chores do not run, so that a test can take their steps itself. change may alter its record.
func running(t *testing.T, change ...func(*Rig)) *Rig {
	r := NewRig(t, "pool")
	for _, change := range change {
		change(r)
	}
	node := &Shared{
		Config: r.Config, Holds: &holds.Releaser{Log: r.Config.Log},
		Tenants: &keys.Tenants{Store: r.Config.Store, Dir: t.TempDir(), Log: r.Config.Log},
	}
	r.Sandbox = assemble(node, r.stored)
	r.openCaches(r.Config.DataDir)
	check(t, errors.Join(r.reattach(t.Context()), r.st.identity.Check(t.Context())))
	close(r.st.ready)
	t.Cleanup(r.st.endLife)
	return r
}

func in(state lifecycle.VMState) func(*Rig) {
	return func(r *Rig) { r.stored.Status = statusOf(state) }
}

func (r *Rig) openCaches(dir string) {
	var err error
	r.node.Cache = snapshot.OpenCache(filepath.Join(dir, "cache"), 1<<30)
	r.node.Disks, err = disks.Open(filepath.Join(dir, "disks"), r.Config.Templates, 0, func(string) []string { return nil })
	check(r.T, err)
}

func (r *Rig) repo() *snapshot.Repository { return snapshot.New(r.bucket).Repository("acme") }

// Restore reads a snapshot on another node, from the store alone.
func (r *Rig) Restore(id string) error {
	lineage := r.repo().NewKeyring().Lineage(r.key, snapshot.OpenCache(r.TempDir(), 1<<30), r.ID(), "another")
	if _, err := lineage.Load(r.Context(), id); err != nil {
		return err
	}
	for name, want := range map[string][]byte{snapshot.Memory: r.machine.memory, snapshot.Root: rigRoot} {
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

// PausedAt returns the snapshot at which the store says that the sandbox is paused.
func (r *Rig) PausedAt() string {
	r.Helper()
	mark, found, err := r.repo().Markers.Paused(r.Context(), r.ID())
	if !found {
		r.Fatalf("the sandbox is not paused (%v): it is %s, %+v, after %+v", err, r.Record().Status, r.Record().Outcome, r.Record().Events)
	}
	return mark.Snapshot
}

func (r *Rig) objects(pattern string) []string {
	names, err := filepath.Glob(filepath.Join(r.storeDir, "acme", pattern))
	check(r.T, err)
	return names
}

// What follows is for the tests that need a whole node, and so cannot be in this package.

func (r *Rig) SetRevoked(revoked bool) { r.key.revoked.Store(revoked) }
func (r *Rig) SetStoreDown(down bool)  { r.bucket.down.Store(down) }
func (r *Rig) Frozen() bool            { return r.machine.frozen.Load() }
func (r *Rig) Tenant() *keys.Tenant    { return r.st.identity.Tenant }

// Scribble changes the VM's memory, and loses its baseline.
func (r *Rig) Scribble() { r.machine.memory[0]++; r.machine.baseline = "" }

// BootForEver takes effect when a node is next opened.
func (r *Rig) BootForEver() { r.Config.Templates = &slowTemplates{Templates: r.Config.Templates} }

// StoreBuild returns the id of a new build of the tenant's.
func (r *Rig) StoreBuild() string {
	id, root := snapshot.NewBuildID(), filepath.Join(r.TempDir(), "root")
	check(r.T, os.WriteFile(root, rigRoot, 0o600))
	lineage, _, err := r.Builder.openBuilds(r.Context(), false)
	check(r.T, err)
	defer r.node.Holds.Release(r.Context(), lineage)
	_, err = r.Builder.put(r.Context(), lineage, id, template.Build{RootID: "own", Root: root})
	check(r.T, err)
	return id
}
