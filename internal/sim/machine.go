package sim

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/yurt-sandbox/yurt/internal/control/cluster"
	"github.com/yurt-sandbox/yurt/internal/control/pool"
	"github.com/yurt-sandbox/yurt/internal/node"
	"github.com/yurt-sandbox/yurt/internal/node/keys"
	"github.com/yurt-sandbox/yurt/internal/node/lease"
	"github.com/yurt-sandbox/yurt/internal/node/sandbox"
	"github.com/yurt-sandbox/yurt/internal/snapshot"
	"github.com/yurt-sandbox/yurt/internal/template"
	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

const (
	// memoryMB leaves a guest 1 MiB.
	memoryMB = sandbox.OverheadMB + 1
	taskName = "vm"
	// allocsKept is how long the Nomad client keeps the directory of an allocation that is over.
	allocsKept = 2 * time.Second
)

var vmmInfo = vmm.Info{Name: "fake", Version: "1.0.0", CPU: "fake"}

// machine is one Nomad client, with its plugin and VMs. world.mu guards it.
type machine struct {
	w         *world
	name, dir string
	life      context.Context
	end       context.CancelFunc

	stub nodeStub
	// cutFrom has the services that it cannot reach.
	cutFrom map[string]bool
	// plugin is nil while there is none. starts counts them.
	plugin *plugin
	starts int
	// offs counts the power cuts that are under way.
	offs int
	vms  map[string]*vm
	// booting and booted are the shapes of the template that it is booting, and has a snapshot of.
	booting, booted map[template.Shape]bool
}

// plugin is one process of the node code.
type plugin struct {
	*process
	// dataDir is this process's own link to the node's data directory. It is removed when
	// the process dies, so that what is left of its goroutines can change no file.
	dataDir string
	// node is nil until it is open.
	node *node.Node
}

func newMachine(w *world, number int) *machine {
	m := &machine{w: w, name: fmt.Sprint("node", number), cutFrom: map[string]bool{}, vms: map[string]*vm{}}
	m.booting, m.booted = map[template.Shape]bool{}, map[template.Shape]bool{}
	m.life, m.end = context.WithCancel(context.Background())
	m.dir = filepath.Join(w.dir, m.name)
	driver, err := json.Marshal(fields{cluster.DriverName: fields{"Healthy": true, "Attributes": fields{
		"driver.yurt.endpoint": m.name, "driver.yurt.templates": "base", "driver.yurt.cpu": vmmInfo.CPU,
		"driver.yurt.vmm": vmmInfo.Name, "driver.yurt.vmm_version": vmmInfo.Version, "driver.yurt.vmm_versions": vmmInfo.Version,
	}}})
	m.stub = nodeStub{ID: m.name, Status: nomad.NodeStatusReady, Drivers: driver}
	w.must(errors.Join(err, os.MkdirAll(filepath.Join(m.dir, "data"), 0o700)))
	return m
}

// startPlugin does nothing if there is one, or the machine is off.
func (m *machine) startPlugin() {
	w := m.w
	defer w.lock()()
	if m.plugin != nil || m.offs > 0 {
		return
	}
	m.starts++
	p := &plugin{process: w.newProcess(m.name, m), dataDir: filepath.Join(m.dir, fmt.Sprint("process", m.starts))}
	m.plugin = p
	linked := os.Symlink("data", p.dataDir)
	go func() {
		opened, err := node.Open(p.life, sandbox.Config{
			DataDir: p.dataDir, Host: fakeHost{process: p.process}, VMMName: vmmInfo.Name, Templates: fakeTemplates{process: p.process},
			VMM:   vmm.NewReleases(vmm.Kind{Open: func(string) vmm.VMM { return fakeVMM{p.process} }}, "", ""),
			Store: snapshot.New(fakeBucket{p.process}), CacheBytes: 1 << 30, TenantQuota: 1 << 30, Log: w.logger(m.name),
			Key:   func(_, alloc string) keys.Key { return fakeKey{fakeVault{from: p.process}, alloc} },
			Nomad: func(sandbox.Spec) lease.Reader { return taskLine{p.process} },
		})
		if p.life.Err() == nil {
			w.must(errors.Join(linked, err))
		}
		w.change(func() { p.node = opened })
		<-p.life.Done()
		if opened != nil { // let its goroutines end
			running, _ := opened.List(p.life)
			for _, s := range running {
				opened.Find(s.AllocID, s.Task).End(sandbox.Outcome{})
			}
		}
	}()
}

// crashPlugin leaves the VMs running. The caller holds mu.
func (m *machine) crashPlugin() {
	if p := m.plugin; p != nil {
		_ = os.Remove(p.dataDir) // startPlugin made it
		p.end()
		m.plugin = nil
	}
}

func (m *machine) shutDown() {
	m.end()
	m.w.change(m.crashPlugin)
}

// runTask is the Nomad client's part in one allocation, and the driver's.
func (m *machine) runTask(a *alloc) {
	w, dir := m.w, filepath.Join(m.dir, a.ID)
	w.must(os.Mkdir(dir, 0o700))
	spec := sandbox.Spec{
		Tenant: tenant, JobID: a.JobID, AllocID: a.ID, Task: taskName, OwnerDir: dir, Template: "base",
		Pool: a.meta[pool.PoolMeta], Revision: a.meta[pool.RevisionMeta], VCPUs: 1, MemoryMB: memoryMB, DiskMB: a.diskMB,
		KeyIdentityFile: a.ID, RecoverAfter: recoverAfter, NodeID: m.name,
	}
	if m.awaitNomad(m.life, a.ID+" placed", func() bool { return true }) != nil {
		return
	}
	status, started := "", false
	for status == "" {
		var p *plugin
		if w.await(m.life, func() bool { p = m.plugin; return p != nil && p.node != nil }) != nil {
			return
		}
		if wait.For(p.life, upTo(w.dice(a.ID), maxLatency)) == nil {
			status = m.attend(p, a, spec, &started)
		}
	}
	m.report(a, status)
	if wait.For(m.life, allocsKept) == nil {
		w.must(os.Remove(dir))
	}
}

// attend starts or recovers a task, and returns its last status, or "" if the plugin dies first.
func (m *machine) attend(p *plugin, a *alloc, spec sandbox.Spec, started *bool) (status string) {
	s := p.node.Find(a.ID, taskName)
	if !*started {
		s, _ = p.node.Start(spec, sandbox.Workload{}, nil)
	}
	if s == nil {
		return nomad.AllocClientStatusFailed
	}
	if s.Ready(p.life) == nil && !*started && p.life.Err() == nil {
		*started = true
		go m.report(a, nomad.AllocClientStatusRunning)
	}
	ctx, cancel := context.WithCancel(p.life)
	defer cancel()
	go func() {
		if m.awaitNomad(ctx, a.ID+" stopped", func() bool { return a.DesiredStatus != nomad.AllocDesiredStatusRun }) == nil {
			s.Stop(syscall.SIGINT, 0)
		}
	}()
	outcome, err := s.Wait(p.life)
	switch {
	case err != nil || p.life.Err() != nil:
		return ""
	case s.Collect() != nil || outcome.Failed:
		return nomad.AllocClientStatusFailed
	}
	return nomad.AllocClientStatusComplete
}

// awaitNomad returns a little after the client can hear that condition holds.
func (m *machine) awaitNomad(ctx context.Context, what string, condition func() bool) error {
	err := m.w.await(ctx, func() bool { return condition() && !m.cutFrom[toNomad] && !m.w.down[toNomad] })
	return cmp.Or(err, wait.For(ctx, upTo(m.w.dice(what), 300*time.Millisecond)))
}

func (m *machine) report(a *alloc, status string) {
	if m.awaitNomad(m.life, a.ID+status, func() bool { return true }) == nil {
		defer m.w.lock()()
		if !a.over() {
			m.w.note("allocation "+status, a.ID, a.JobID, m.name)
			m.w.nomad.setClientStatus(a, status)
		}
	}
}
