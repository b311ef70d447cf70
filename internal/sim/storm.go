package sim

import (
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	nomad "github.com/hashicorp/nomad/api"
)

const (
	// stormFor is how long things go wrong.
	stormFor = 20 * time.Second
	// maxOutage outlasts a lease, a leader's lock and a replica's claim to a start.
	maxOutage = 30 * time.Second
)

// disasters are what goes wrong beside single calls. Each lasts until mend returns.
var disasters = []struct {
	name   string
	strike func(w *world, which int, mend func())
}{
	{"replica crashes", func(w *world, which int, mend func()) {
		w.replicas[which].crash()
		mend()
		w.replicas[which].start()
	}},
	{"plugin crashes", func(w *world, which int, mend func()) {
		w.change(w.machines[which].crashPlugin)
		mend()
		w.machines[which].startPlugin()
	}},
	{"VMs crash", func(w *world, which int, _ func()) { w.machines[which].eachVM((*vm).die) }},
	{"node is cut off", func(w *world, which int, mend func()) {
		w.machines[which].cutOff(mend, toNomad, toStore, toVault, w.machines[which].name)
	}},
	{"node is cut off but for the store", func(w *world, which int, mend func()) {
		w.machines[which].cutOff(mend, toNomad, w.machines[which].name)
	}},
	{"node is cut off from Nomad", func(w *world, which int, mend func()) { w.machines[which].cutOff(mend, toNomad) }},
	{"node loses power", func(w *world, which int, mend func()) { w.machines[which].restart(mend, false) }},
	{"node loses power and its disk", func(w *world, which int, mend func()) { w.machines[which].restart(mend, true) }},
	{"node is drained", func(w *world, which int, mend func()) {
		m, n := w.machines[which], w.nomad
		w.change(func() { m.stub.Drain = true; n.touch("nodes") })
		mend()
		w.change(func() { // the drain's deadline
			n.stopAllocs(nomad.AllocDesiredStatusStop, func(a *alloc) bool { return a.NodeID == m.name })
			m.stub.Drain = false
			n.touch("nodes")
			n.schedule()
		})
	}},
	{"tasks are preempted", func(w *world, which int, _ func()) {
		w.change(func() {
			w.nomad.stopAllocs(nomad.AllocDesiredStatusEvict, func(a *alloc) bool { return a.NodeID == w.machines[which].name })
		})
	}},
	{"Nomad is away", func(w *world, _ int, mend func()) { w.takeDown(toNomad, mend) }},
	{"store is away", func(w *world, _ int, mend func()) { w.takeDown(toStore, mend) }},
	{"Vault is away", func(w *world, _ int, mend func()) { w.takeDown(toVault, mend) }},
}

func (w *world) takeDown(service string, mend func()) {
	w.change(func() { w.down[service] = true })
	mend()
	w.change(func() { delete(w.down, service) })
}

func (m *machine) eachVM(change func(*vm)) {
	defer m.w.lock()()
	for _, v := range m.vms {
		change(v)
	}
}

func (m *machine) restart(mend func(), wipe bool) {
	m.w.change(func() {
		m.crashPlugin()
		m.offs++
		for _, v := range m.vms {
			v.die()
			v.expose()
			v.listed = false
		}
		if wipe {
			clear(m.vms)
			_ = os.RemoveAll(filepath.Join(m.dir, "data", "sandboxes")) // a failure would only spare the sandboxes
		}
	})
	m.cutOff(mend, toNomad)
	m.w.change(func() { m.offs-- })
	m.startPlugin()
}

// cutOff takes the machine's own name for the way from the replicas to it.
func (m *machine) cutOff(mend func(), from ...string) {
	w := m.w
	set := func(cut bool) {
		for _, service := range from {
			if m.cutFrom[service] = cut; service == m.name {
				w.down[service] = cut
			}
		}
	}
	w.change(func() { set(true) })
	m.eachVM((*vm).expose)
	silence := time.AfterFunc(heartbeatTTL, func() { w.change(func() { w.nomad.setNodeUp(m, !m.cutFrom[toNomad]) }) })
	mend()
	silence.Stop()
	w.change(func() { set(false); w.nomad.setNodeUp(m, true) })
}

// storm has users work while things go wrong, mends it all, and returns once the users have finished.
func (w *world) storm() []*user {
	dice := w.dice("storm")
	time.Sleep(upTo(dice, maxLatency)) // so that nothing here falls on a tick of the nodes' chores
	w.change(func() { w.faultRate = []float64{0, 0.01, 0.03, 0.1}[dice.IntN(4)] })
	calm := make(chan struct{})
	var disastersOver, usersDone sync.WaitGroup
	for range dice.IntN(5) {
		d, which := disasters[dice.IntN(len(disasters))], dice.IntN(2)
		after, lasts := time.Duration(dice.Int64N(int64(stormFor))), time.Duration(dice.Int64N(int64(maxOutage)))
		if dice.IntN(2) == 0 {
			lasts = upTo(dice, lasts)
		}
		// Most of the time nothing is under way, so half of the disasters wait for a user's next request.
		aimed, into := dice.IntN(2) == 0, upTo(dice, 100*time.Millisecond)
		disastersOver.Go(func() {
			time.Sleep(after)
			if aimed {
				select {
				case <-w.requested.Next():
				case <-time.After(stormFor - after):
				}
				time.Sleep(into)
			}
			w.tell(d.name, strconv.Itoa(which), lasts.String())
			d.strike(w, which, func() { time.Sleep(lasts) })
			w.tell("mended", d.name, strconv.Itoa(which))
		})
	}
	crew := &crew{w: w, calm: calm, done: &usersDone}
	crew.hire("user", (*user).create)
	time.Sleep(stormFor)
	disastersOver.Wait()
	w.change(func() { w.faultRate = 0 })
	close(calm)
	usersDone.Wait()
	return crew.users
}
