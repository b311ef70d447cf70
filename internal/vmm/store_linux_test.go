package vmm_test

import (
	"context"
	"encoding/hex"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/files"
)

// store is the real snapshot store, in a directory, with a template's snapshot for its base.
type store struct {
	keys     *snapshot.Keyring
	cache    *snapshot.Cache
	template string
	base     string
}

// hexWrapper stands where Vault would.
type hexWrapper struct{}

func (hexWrapper) Wrap(_ context.Context, key []byte) (string, error) {
	return hex.EncodeToString(key), nil
}

func (hexWrapper) Unwrap(_ context.Context, wrapped, _ string) ([]byte, string, error) {
	key, err := hex.DecodeString(wrapped)
	return key, "", err
}

func newStore(t testing.TB, template string) *store {
	dir := t.TempDir()
	all, err := snapshot.Open(t.Context(), filepath.Join(dir, "store"))
	check(t, err)
	st := &store{keys: all.Repository("tenant").NewKeyring(), cache: snapshot.OpenCache(t.TempDir(), 4<<30), template: template, base: snapshot.BaseID("00000000")}
	check(t, st.keys.Check(t.Context(), hexWrapper{}))

	memory, disk, err := files.OpenSnapshot(template)
	check(t, err)
	defer memory.Close()
	defer disk.Close()
	var changes []snapshot.Change
	for name, file := range map[string]*os.File{snapshot.Memory: memory, snapshot.Disk: disk} {
		info, err := file.Stat()
		check(t, err)
		changes = append(changes, snapshot.Change{Layer: name, Size: info.Size(), Runs: func(write files.Writer) error {
			return files.Runs(t.Context(), file, write)
		}})
	}
	_, err = st.lineage("base").Save(t.Context(), snapshot.Info{ID: st.base, Kind: snapshot.Base, Time: time.Now()}, nil, changes...)
	check(t, err)
	return st
}

func (st *store) lineage(vm string) *snapshot.Lineage {
	return st.keys.Lineage(hexWrapper{}, st.cache, "i00000000000000000000", vm)
}

// storedVM is a VM whose captures go to the store.
type storedVM struct {
	*vm
	lineage  *snapshot.Lineage
	baseline string
}

func (st *store) load(t testing.TB, v *vm, id string) *storedVM {
	t.Helper()
	stored := &storedVM{vm: v, lineage: st.lineage(v.spec.ID)}
	_, err := stored.lineage.Load(patient(t), id)
	check(t, err)
	return stored
}

func (s *suite) restoreStored(t testing.TB, st *store) *storedVM {
	t.Helper()
	return st.load(t, s.restore(t, st.template), st.base)
}

// source opens the head. The caller closes its readers.
func (v *storedVM) source(t testing.TB) (source vmm.Source) {
	t.Helper()
	devices, err := v.lineage.Open(patient(t), snapshot.Devices)
	check(t, err)
	defer devices.Close()
	source.Devices = make([]byte, devices.Size())
	_, err = devices.ReadAt(source.Devices, 0)
	check(t, err)
	source.Memory, err = v.lineage.Open(patient(t), snapshot.Memory)
	check(t, err)
	source.Disk, err = v.lineage.Open(patient(t), snapshot.Disk)
	check(t, err)
	return source
}

func (s *suite) tryResume(t testing.TB, v *storedVM, source vmm.Source) (err error) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	v.Machine, err = s.Resume(ctx, v.spec, source)
	return errors.Join(err, source.Memory.Close(), source.Disk.Close())
}

func (s *suite) resume(t testing.TB, st *store, id string) *storedVM {
	t.Helper()
	return s.resumeIn(t, s.newVM(t), st, id)
}

func (s *suite) resumeIn(t testing.TB, place *vm, st *store, id string) *storedVM {
	t.Helper()
	v := st.load(t, place, id)
	check(t, s.tryResume(t, v, v.source(t)))
	check(t, v.agent.Ping(patient(t)))
	return v
}

// fork is resume for a VM that shares its memory.
func (s *suite) fork(t testing.TB, st *store, id string) *storedVM {
	t.Helper()
	v := st.load(t, s.newVM(t), id)
	source := v.source(t)
	source.Share = id
	check(t, s.tryResume(t, v, source))
	check(t, v.agent.Ping(patient(t)))
	return v
}

// capture leaves the VM running.
func (v *vm) capture(t testing.TB, since string) vmm.Capture {
	t.Helper()
	check(t, v.PrepareCapture(patient(t)))
	check(t, v.Freeze(patient(t)))
	c, err := v.Capture(patient(t), since)
	check(t, err)
	check(t, v.Thaw(patient(t)))
	return c
}

// saved describes a capture that is in the store.
type saved struct {
	snapshot.Info
	whole        bool
	memory, disk int // bytes that the capture gave
}

func (v *storedVM) save(t testing.TB) saved {
	t.Helper()
	return v.commit(t, v.capture(t, v.baseline))
}

// commit stores a capture, makes it the baseline, and closes it.
func (v *storedVM) commit(t testing.TB, c vmm.Capture) saved {
	t.Helper()
	ctx, result := patient(t), saved{whole: c.Whole()}
	change := func(name string, size int64, read func(context.Context, files.Writer) error, total *int) snapshot.Change {
		return snapshot.Change{Layer: name, Size: size, Whole: c.Whole(), Runs: func(write files.Writer) error {
			return read(ctx, func(offset int64, data []byte) error {
				*total += len(data)
				return write(offset, data)
			})
		}}
	}
	memory := change(snapshot.Memory, v.spec.MemoryBytes(), c.Memory, &result.memory)
	memory.Zeroed = c.Freed()
	manifest, err := v.lineage.Save(ctx, snapshot.Info{Kind: snapshot.Manual, Time: time.Now()}, nil,
		snapshot.Change{Layer: snapshot.Devices, Size: int64(len(c.Devices())), Whole: true, Runs: func(write files.Writer) error {
			return write(0, c.Devices())
		}},
		memory,
		change(snapshot.Disk, v.spec.DiskBytes(), c.Disk, &result.disk),
	)
	check(t, err)
	check(t, errors.Join(c.Commit(manifest.ID), c.Close()))
	v.baseline, result.Info = manifest.ID, manifest.Info
	return result
}
