package snapshot

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
	"github.com/yurt-sandbox/yurt/internal/snapshot/layer"
)

const (
	tenant = "acme"
	page   = layer.PageSize
)

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		ok(t, err)
		return value
	}
}

func wantFault(t *testing.T, err error, code fault.Code, text string) {
	t.Helper()
	if fault.CodeOf(err) != code || !strings.Contains(fault.Public(err).Message, text) {
		t.Errorf("got %v, want %s with %q", err, code, text)
	}
}

func everybody(string) bool { return true }
func nobody(string) bool    { return false }

// rig is a store and a Vault, for any number of processes to share.
type rig struct {
	*testing.T
	*memory
	vault *transit
	dir   string
}

func newRig(t *testing.T) *rig {
	return &rig{T: t, memory: &memory{objects: map[string]object{}}, vault: new(transit), dir: t.TempDir()}
}

// process is a node or the API. It starts with nothing remembered or cached.
type process struct {
	*Repository
	*Snapshots
	*Markers
	link  *link
	vault *transit
	ring  *Keyring
	cache *Cache
}

func (r *rig) process() *process {
	way := &link{memory: r.memory}
	repo := New(way).Repository(tenant)
	return &process{repo, repo.Snapshots, repo.Markers, way, r.vault, repo.NewKeyring(), OpenCache(r.dir+"/"+random(8), 1<<30)}
}

// safeKeys answers as a node that has just started does.
func (r *rig) safeKeys(ctx context.Context, dataKey string) (SafeKey, error) {
	return r.process().ring.SafeKey(ctx, r.vault, dataKey)
}

func (r *rig) in(folder string) []string { return r.keys(tenant + "/" + folder) }

func (r *rig) collect(after time.Duration, alive func(string) bool) Collected {
	r.Helper()
	r.endAllBut(alive)
	return must(r.process().Collect(r.Context(), time.Now().Add(after), alive))(r.T)
}

// endAllBut does what the keeper does after a kill, for each sandbox in the store that is not alive.
func (r *rig) endAllBut(alive func(string) bool) {
	for _, key := range slices.Concat(r.in(manifestsFolder), r.in(pausedFolder)) {
		if id := SandboxOf(path.Base(key)); ValidSandbox(id) && !alive(id) {
			ok(r.T, r.process().MarkEnded(r.Context(), Ending{Sandbox: id, Code: lifecycle.Killed}))
		}
	}
}

// wantRestores loads snapshots on a new node, from the store alone.
func (r *rig) wantRestores(want map[string]state) {
	r.Helper()
	node := r.process()
	for id, content := range want {
		got, err := node.restore(r.Context(), id)
		if err != nil || !got.equal(content) {
			r.Fatalf("snapshot %s does not restore as it was saved: %v", id, err)
		}
	}
}

// wantNoGarbage ends every sandbox and deletes every snapshot, after which only keys may be left.
func (r *rig) wantNoGarbage() {
	r.Helper()
	api := r.process()
	for _, info := range must(api.List(r.Context(), ""))(r.T) {
		ok(r.T, api.Delete(r.Context(), info.ID))
	}
	// A base's packs go one collection after the base.
	r.collect(100*baseLifetime, nobody)
	r.collect(100*baseLifetime, nobody)
	if left := slices.DeleteFunc(r.in(""), func(key string) bool { return strings.HasPrefix(key, tenant+"/key") }); len(left) > 0 {
		r.Fatalf("the store still has %q", left)
	}
}

// state is the content of a VM, by layer.
type state map[string][]byte

func (s state) equal(other state) bool { return maps.EqualFunc(s, other, bytes.Equal) }

func (s state) clone() state {
	c := state{}
	for name, data := range s {
		c[name] = slices.Clone(data)
	}
	return c
}

// vm stands for a guest. It knows which of its pages differ from its lineage's head.
type vm struct {
	*Lineage
	state  state
	dirty  map[string]map[int]bool
	random *rand.ChaCha8
}

func sandboxID(n int) string { return fmt.Sprintf("i%020d", n) }

// boot returns a VM of zeros, whose content from there on depends on its number alone.
func (p *process) boot(n int) *vm {
	v := &vm{
		Lineage: p.ring.Lineage(p.vault, p.cache, sandboxID(n), random(4)),
		// No VM has a size that is not whole pages, but its devices' state has.
		state:  state{Memory: make([]byte, 64*page), Disk: make([]byte, 48*page), Devices: make([]byte, 5000)},
		dirty:  map[string]map[int]bool{Memory: {}, Disk: {}, Devices: {}},
		random: rand.NewChaCha8([32]byte{byte(n), byte(n >> 8)}),
	}
	v.packSize = (20 - n%2*12) * page // under and over the size at which a pack is always compacted
	return v
}

// start returns a VM that goes on from a snapshot.
func (p *process) start(ctx context.Context, n int, id string) (v *vm, err error) {
	v = p.boot(n)
	if _, err = v.Load(ctx, id); err == nil {
		err = v.fill(ctx)
	}
	if err != nil {
		_ = v.Close(ctx)
		return nil, err
	}
	return v, nil
}

func (p *process) restore(ctx context.Context, id string) (state, error) {
	v, err := p.start(ctx, 999, id)
	if err != nil {
		return nil, err
	}
	return v.state, v.Close(ctx)
}

type sliceWriter []byte

func (s sliceWriter) WriteAt(data []byte, offset int64) (int, error) {
	return copy(s[offset:], data), nil
}

// fill reads one layer as a page fault does, and the others as a restore does.
func (v *vm) fill(ctx context.Context) error {
	for _, name := range []string{Devices, Memory, Disk} {
		reader, err := v.Open(ctx, name)
		if err != nil {
			return err
		}
		v.state[name] = make([]byte, reader.Size())
		if name == Memory {
			_, err = reader.ReadAt(v.state[name], 0)
		} else {
			err = reader.CopyTo(ctx, sliceWriter(v.state[name]))
		}
		if _ = reader.Close(); err != nil {
			return v.Explain(err)
		}
	}
	return nil
}

func (v *vm) page(name string, n int) []byte {
	return v.state[name][n*page : min((n+1)*page, len(v.state[name]))]
}

// scribble changes up to that many pages of each layer: most to noise, some to zeros.
func (v *vm) scribble(pages int) *vm {
	choose := rand.New(v.random)
	for _, name := range []string{Devices, Memory, Disk} {
		for range pages {
			n := choose.IntN((len(v.state[name]) + page - 1) / page)
			v.dirty[name][n] = true
			if _, _ = v.random.Read(v.page(name, n)); choose.IntN(5) == 0 && name != Devices {
				clear(v.page(name, n))
			}
		}
	}
	return v
}

func (v *vm) save(ctx context.Context, info Info) (id string, err error) {
	var changes []Change
	for _, name := range []string{Devices, Memory, Disk} {
		change := Change{Layer: name, Size: int64(len(v.state[name])), Whole: v.Head() == nil || name == Devices}
		change.Runs = func(write func(int64, []byte) error) error {
			if change.Whole {
				return write(0, v.state[name])
			}
			for _, n := range slices.Sorted(maps.Keys(v.dirty[name])) {
				if err := write(int64(n*page), v.page(name, n)); err != nil {
					return err
				}
			}
			return nil
		}
		changes = append(changes, change)
	}
	if info.Time.IsZero() {
		info.Time = time.Now()
	}
	m, err := v.Save(ctx, info, json.RawMessage(`{"from":"the sandbox"}`), changes...)
	if err != nil {
		return "", err
	}
	for _, pages := range v.dirty {
		clear(pages)
	}
	return m.ID, nil
}

// keep takes a kept snapshot, and adds it to saved.
func (v *vm) keep(ctx context.Context, saved map[string]state) (string, error) {
	id, err := v.save(ctx, Info{Kind: Manual, Kept: true})
	if err == nil {
		saved[id] = v.state.clone()
	}
	return id, err
}

// pause does what a node does, in its order.
func (v *vm) pause(ctx context.Context, at time.Time) (string, error) {
	id, err := v.save(ctx, Info{Kind: Pause, Time: at})
	if err == nil {
		err = v.repo.Markers.MarkPaused(ctx, v.sandbox, lifecycle.Pause{Snapshot: id})
	}
	if err == nil {
		err = v.Close(ctx)
	}
	return id, err
}

func (p *process) wipeCache(t *testing.T) { ok(t, os.RemoveAll(p.cache.dir)) }

func ids(infos []Info) (ids []string) {
	for _, info := range infos {
		ids = append(ids, info.ID)
	}
	return ids
}

// byName describes the snapshot that the store's copy of a name leads to.
func (s *Snapshots) byName(ctx context.Context, name string) (Info, error) {
	named, err := s.lookUp(ctx, name)
	if err != nil {
		return Info{}, err
	}
	return s.Get(ctx, named.id)
}

// use moves a process to another repository.
func (p *process) use(repo *Repository) {
	p.Repository, p.Snapshots, p.Markers, p.ring = repo, repo.Snapshots, repo.Markers, repo.NewKeyring()
}
