package snapshot

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/needs"
)

// model is what the store should hold, as whole copies in memory.
type model struct {
	*rig
	choose    *rand.Rand
	node, api *process
	clock     time.Time

	listed  []Info // oldest first
	content map[string]state
	names   map[string]string
	running map[int]*vm
	paused  map[int]string
	born    int
}

func TestStoreAgreesWithAModel(t *testing.T) {
	needs.Long(t, "plays twelve long random histories")
	t.Parallel()
	for seed := range uint64(12) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			r := newRig(t)
			m := &model{
				rig: r, choose: rand.New(rand.NewPCG(seed, 0)), node: r.process(), api: r.process(), clock: time.Now(),
				content: map[string]state{}, names: map[string]string{}, running: map[int]*vm{}, paused: map[int]string{},
			}
			steps := []func(){
				m.create, m.save, m.save, m.save, m.save, m.fork, m.pause, m.resume, m.kill,
				m.delete, m.name, m.collect, m.collect, m.restartNode, func() { m.node.wipeCache(t) },
			}
			for range 150 {
				m.clock = m.clock.Add(time.Second)
				steps[m.choose.IntN(len(steps))]()
				m.compareListing()
			}
			m.collect()
			m.wantNoGarbage()
		})
	}
}

func anyOf[V any](m *model, among map[int]V) (n int, value V, found bool) {
	if len(among) > 0 {
		n = slices.Sorted(maps.Keys(among))[m.choose.IntN(len(among))]
	}
	value, found = among[n]
	return n, value, found
}

func (m *model) anySnapshot() (Info, bool) {
	if len(m.listed) == 0 {
		return Info{}, false
	}
	return m.listed[m.choose.IntN(len(m.listed))], true
}

func (m *model) create() {
	m.born++
	m.running[m.born] = m.node.boot(m.born).scribble(20)
}

func (m *model) record(v *vm, id string) {
	m.listed, m.content[id] = append(m.listed, v.Head().Info), v.state.clone()
}

func (m *model) save() {
	if _, v, found := anyOf(m, m.running); found {
		v.scribble(m.choose.IntN(12))
		m.record(v, must(v.save(m.Context(), Info{Kind: Rolling, Time: m.clock, Kept: m.choose.IntN(4) == 0}))(m.T))
	}
}

func (m *model) start(n int, id string) {
	m.running[n] = must(m.node.start(m.Context(), n, id))(m.T)
	if !m.running[n].state.equal(m.content[id]) {
		m.Fatalf("a VM that started from %s has other content", id)
	}
}

func (m *model) fork() {
	if info, found := m.anySnapshot(); found {
		m.born++
		m.start(m.born, info.ID)
	}
}

func (m *model) pause() {
	if n, v, found := anyOf(m, m.running); found {
		m.paused[n] = must(v.scribble(3).pause(m.Context(), m.clock))(m.T)
		m.record(v, m.paused[n])
		delete(m.running, n)
	}
}

// resume must work even if the pause's snapshot was deleted.
func (m *model) resume() {
	if n, id, found := anyOf(m, m.paused); found {
		m.start(n, id)
		delete(m.paused, n)
	}
}

func (m *model) kill() {
	if n, _, found := anyOf(m, m.paused); found && m.choose.IntN(3) == 0 {
		delete(m.paused, n)
	} else if n, v, found := anyOf(m, m.running); found {
		ok(m.T, v.Close(m.Context()))
		delete(m.running, n)
	}
}

// restartNode has each VM find its head again, deleted or not, as a new plugin does.
func (m *model) restartNode() {
	m.node = m.process()
	for n, v := range m.running {
		old := v.Lineage
		v.Lineage = m.node.boot(n).Lineage
		if v.hold = old.hold; old.Head() != nil {
			must(v.Load(m.Context(), old.Head().ID))(m.T)
		}
	}
}

func (m *model) delete() {
	if info, found := m.anySnapshot(); found {
		ok(m.T, m.api.Delete(m.Context(), info.ID))
		m.listed = slices.DeleteFunc(m.listed, func(other Info) bool { return other.ID == info.ID })
	}
}

func (m *model) name() {
	if info, found := m.anySnapshot(); found && info.Kept {
		name := []string{"a", "a/b", "a:1", "a.b"}[m.choose.IntN(4)]
		ok(m.T, m.api.SetName(m.Context(), name, info.ID))
		m.names[name] = info.ID
	}
}

func (m *model) collect() {
	alive, inUse := map[string]bool{}, map[string]bool{}
	for n, v := range m.running {
		if alive[sandboxID(n)] = true; v.Head() != nil {
			inUse[v.Head().ID], inUse[v.Head().Parent] = true, true
		}
	}
	for n := range m.paused {
		alive[sandboxID(n)] = true
	}
	m.endAllBut(func(sandbox string) bool { return alive[sandbox] })
	must(m.api.Collect(m.Context(), m.clock, func(sandbox string) bool { return alive[sandbox] }))(m.T)
	// A snapshot of the dead that a fork is using may stay or go.
	left := ids(must(m.api.List(m.Context(), ""))(m.T))
	m.listed = slices.DeleteFunc(m.listed, func(info Info) bool {
		return !info.Kept && !alive[info.Sandbox] && (!inUse[info.ID] || !slices.Contains(left, info.ID))
	})
	want := map[string]state{}
	for _, id := range slices.Concat(ids(m.listed), slices.Collect(maps.Values(m.paused))) {
		want[id] = m.content[id]
	}
	m.wantRestores(want)
}

func (m *model) compareListing() {
	if got := must(m.api.List(m.Context(), ""))(m.T); !slices.Equal(got, m.listed) {
		m.Fatalf("the store lists\n%v, and the model\n%v", ids(got), ids(m.listed))
	}
	for name, id := range m.names {
		info, err := m.api.byName(m.Context(), name)
		if exists := slices.Contains(ids(m.listed), id); exists && info.ID != id || !exists && fault.CodeOf(err) != fault.SnapshotNotFound {
			m.Fatalf("the name %s leads to %q (%v), and was given to %s", name, info.ID, err, id)
		}
	}
}
