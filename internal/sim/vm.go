package sim

import (
	"cmp"
	"context"
	"encoding/binary"
	"time"

	"github.com/yurt-sandbox/yurt/internal/snapshot/layer"
	"github.com/yurt-sandbox/yurt/internal/vmm"
)

// pages is a guest's memory or disk, as one number in each page. A user's write changes only one page,
// so a snapshot that is laid over the wrong one gives a guest whose pages add up to another value.
type pages [2]uint64

func (p pages) sum() uint64 { return p[0] + p[1] }

type content struct{ memory, disk pages }

// vm is a VM as its machine has it. It is there from the opening of its gateway until Cleanup. world.mu guards it.
type vm struct {
	w       *world
	machine *machine
	id      string
	// listed is set from its start until the machine restarts, and alive until it dies.
	listed, alive bool
	done          chan struct{}
	// frozen is the VMM's doing, and quiesced the agent's.
	frozen, quiesced bool
	// hostname is the id of its sandbox, once it has been told.
	hostname   string
	needsLease bool
	leaseEnd   time.Time
	// exposed is set if its machine was cut off or lost power, so that what it had not saved may be lost.
	exposed bool

	now, baseline content
	baselineName  string
}

func (v *vm) die() {
	if v.alive {
		v.alive = false
		close(v.done)
	}
}

func (v *vm) runs() bool { return v.alive && !v.frozen && !v.quiesced }

// acts reports whether the guest's processes run, and can reach the world.
func (v *vm) acts() bool { return v.runs() && (!v.needsLease || time.Now().Before(v.leaseEnd)) }

// checkAlone is the first invariant. It follows every change to a VM.
func (v *vm) checkAlone() {
	if v.hostname == "" || !v.acts() {
		return
	}
	for _, m := range v.w.machines {
		for _, other := range m.vms {
			if other != v && other.hostname == v.hostname && other.acts() {
				v.w.broken("sandbox %s has two live copies: %s on %s, and %s on %s", v.hostname, other.id, m.name, v.id, v.machine.name)
			}
		}
	}
}

func (v *vm) setHostname(name string) {
	v.hostname, v.quiesced, v.w.latest[name] = name, false, v
	if v.machine.cutFrom[toNomad] {
		v.expose()
	}
}

func (v *vm) expose() { v.exposed, v.w.exposed[v.hostname] = true, true }

// handle is one plugin's way to one VM.
type handle struct {
	*process
	id string
}

// atOnce is for a call that cannot fail or wait.
func (h handle) atOnce(change func(*vm)) {
	defer h.w.lock()()
	if v := h.machine.vms[h.id]; v != nil && h.life.Err() == nil {
		change(v)
		v.checkAlone()
	}
}

// alter is for a call to a VM that is alive.
func (h handle) alter(ctx context.Context, what string, change func(*vm) error) error {
	return h.do(ctx, toVM, what+" "+h.id, func() error {
		v := h.machine.vms[h.id]
		if v == nil || !v.alive {
			return vmm.ErrGone
		}
		defer v.checkAlone()
		return change(v)
	})
}

type fakeVMM struct{ *process }

func (fakeVMM) Probe(context.Context) (vmm.Info, error) { return vmmInfo, nil }

func (f fakeVMM) Restore(ctx context.Context, spec vmm.Spec, _ string) (vmm.Machine, error) {
	return f.start(ctx, "restore", spec, content{})
}

func (f fakeVMM) Resume(ctx context.Context, spec vmm.Spec, from vmm.Source) (vmm.Machine, error) {
	memory, memoryErr := readPages(from.Memory)
	disk, diskErr := readPages(from.Disk)
	if err := cmp.Or(memoryErr, diskErr); err != nil {
		return nil, err
	}
	return f.start(ctx, "resume", spec, content{memory, disk})
}

// Boot gives a guest that has read its disk into its memory.
func (f fakeVMM) Boot(ctx context.Context, spec vmm.Spec, image vmm.Image) (vmm.Machine, error) {
	disk, err := readPages(image.Disk)
	if err != nil {
		return nil, err
	}
	return f.start(ctx, "boot", spec, content{disk, disk})
}

func (f fakeVMM) start(ctx context.Context, how string, spec vmm.Spec, from content) (vmm.Machine, error) {
	return get(ctx, f.process, toVM, how+" "+spec.ID, func() (vmm.Machine, error) {
		v := f.machine.vms[spec.ID]
		if v == nil { // its first VM was cleaned up
			return nil, vmm.ErrGone
		}
		v.listed, v.alive, v.done, v.now, v.baseline = true, true, make(chan struct{}), from, from
		if f.w.note("VM "+how, spec.ID); how == "boot" {
			v.baselineName = "booted" // no snapshot has its memory
		}
		return fakeMachine{handle: handle{f.process, spec.ID}, done: v.done}, nil
	})
}

func (f fakeVMM) Reattach(ctx context.Context, spec vmm.Spec) (vmm.Machine, error) {
	found := fakeMachine{handle: handle{f.process, spec.ID}}
	err := found.alter(ctx, "reattach", func(v *vm) error { found.done = v.done; return nil })
	return found, err
}

func (f fakeVMM) Cleanup(spec vmm.Spec) error {
	handle{f.process, spec.ID}.atOnce(func(v *vm) {
		v.die()
		delete(f.machine.vms, spec.ID)
	})
	return nil
}

type fakeMachine struct {
	vmm.Machine
	handle
	done chan struct{}
}

func (m fakeMachine) Done() <-chan struct{}      { return m.done }
func (fakeMachine) Console() string              { return "" }
func (fakeMachine) OOMKilled() bool              { return false }
func (fakeMachine) Usage() (vmm.Usage, error)    { return vmm.Usage{CPU: 1}, nil }
func (m fakeMachine) Kill(context.Context) error { m.atOnce((*vm).die); return nil }

func (m fakeMachine) Freeze(ctx context.Context) error {
	return m.alter(ctx, "freeze", func(v *vm) error { v.frozen = true; return nil })
}

func (m fakeMachine) Thaw(ctx context.Context) error {
	return m.alter(ctx, "thaw", func(v *vm) error { v.frozen = false; return nil })
}

func (m fakeMachine) PrepareCapture(ctx context.Context) error {
	return m.alter(ctx, "flush", func(*vm) error { return nil })
}

func (m fakeMachine) Capture(ctx context.Context, since string) (capture vmm.Capture, err error) {
	err = m.alter(ctx, "capture", func(v *vm) error {
		if !v.frozen {
			return vmm.ErrNotFrozen
		}
		capture = v.capture(m.handle, since)
		return nil
	})
	return capture, err
}

type fakeCapture struct {
	handle
	whole     bool
	now, base content
}

func (v *vm) capture(h handle, since string) fakeCapture {
	if since != v.baselineName {
		return fakeCapture{handle: h, whole: true, now: v.now}
	}
	return fakeCapture{handle: h, now: v.now, base: v.baseline}
}

func (fakeCapture) Devices() []byte       { return []byte("devices") }
func (c fakeCapture) Whole() bool         { return c.whole }
func (fakeCapture) Freed() []layer.Extent { return nil }
func (fakeCapture) Close() error          { return nil }

func (c fakeCapture) Memory(_ context.Context, write func(int64, []byte) error) error {
	return writeChanged(c.now.memory, c.base.memory, write)
}

func (c fakeCapture) Disk(_ context.Context, write func(int64, []byte) error) error {
	return writeChanged(c.now.disk, c.base.disk, write)
}

func (c fakeCapture) Commit(name string) error {
	c.atOnce(func(v *vm) { v.baseline, v.baselineName = c.now, name })
	return nil
}

const pageSize = 4096

func writeChanged(now, base pages, write func(int64, []byte) error) (err error) {
	for i := range now {
		if now[i] != base[i] {
			err = cmp.Or(err, write(int64(i)*pageSize, binary.BigEndian.AppendUint64(nil, now[i])))
		}
	}
	return err
}

func readPages(from *layer.Reader) (read pages, _ error) {
	for i := range read {
		var number [8]byte
		if _, err := from.ReadAt(number[:], int64(i)*pageSize); err != nil {
			return read, err
		}
		read[i] = binary.BigEndian.Uint64(number[:])
	}
	return read, nil
}
