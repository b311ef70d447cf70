package e2e

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/driver"
	"github.com/yurt-sandbox/yurt/e2e/stack"
	"github.com/yurt-sandbox/yurt/internal/bench"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/guest/envd"
	"github.com/yurt-sandbox/yurt/internal/node/sandbox"
	"github.com/yurt-sandbox/yurt/internal/tapnet"
	"github.com/yurt-sandbox/yurt/internal/template"
	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/firecracker"
	"github.com/yurt-sandbox/yurt/internal/vmm/qemu"
	"github.com/yurt-sandbox/yurt/internal/vmm/volume"
)

const bareUID = 65534

// bareVMM runs a sandbox's guest with no Nomad, API, driver or gateway, on the same kind of file system.
type bareVMM struct {
	speedRig
	vmm      vmm.VMM
	dir      string
	shape    template.Shape
	image    template.Image
	snapshot template.Snapshot
}

func (r speedRig) bareLike(s model.Sandbox) *bareVMM {
	b := &bareVMM{
		speedRig: r, vmm: qemu.New(qemu.Config{}), dir: filepath.Join(r.TempDir(), "vms"),
		shape: template.Shape{VCPUs: s.VCPUs, MemoryMiB: sandbox.GuestMiB(s.MemoryMB), DiskMiB: s.DiskMB},
	}
	if s.VMM == firecracker.Name {
		b.vmm = firecracker.New(firecracker.Config{})
	}
	r.check(volume.Ensure(b.dir))
	r.Cleanup(func() { r.check(volume.Release(b.dir)) })
	templates := template.NewStore(template.Config{SnapshotDir: driver.SnapshotDir(r.stack.Nodes[0].Dir), Agent: stack.Binary("yurt-guest"), VMM: b.vmm, UID: bareUID})
	var err error
	b.image, err = templates.Image(r.ctx(), s.Template, func(string) {})
	r.check(err)
	b.snapshot, err = templates.Snapshot(r.ctx(), s.Template, b.shape, template.Room{}, func(string) {})
	r.check(err)
	return b
}

// directGuest reaches a guest over its tap.
type directGuest struct {
	speedRig
	control *guest.Client
	envd    *envd.Client
	close   func()
}

func (r speedRig) direct(namespace *tapnet.Namespace) directGuest {
	transport := &http.Transport{DisableCompression: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return namespace.DialGuest(ctx, guest.EnvdPort)
	}}
	control := guest.NewClient(namespace.DialGuest)
	return directGuest{r, control, envd.NewClient(&http.Client{Transport: transport}, "http://guest"), func() {
		control.Close()
		transport.CloseIdleConnections()
		r.check(namespace.Close())
	}}
}

// echo returns when the first output came.
func (g directGuest) echo() time.Time {
	process, err := g.envd.Start(g.Context(), envd.Command{Program: echo[0], Args: echo[1:]})
	g.check(err)
	defer process.Close()
	var output bench.FirstWrite
	_, err = process.Wait(&output, io.Discard)
	return g.printed(output, err)
}

// sh runs a script that has to succeed, and returns its output.
func (g directGuest) sh(script string) string {
	process, err := g.envd.Start(g.Context(), envd.Command{Program: "/bin/bash", Args: []string{"-ec", script}})
	g.check(err)
	defer process.Close()
	var output strings.Builder
	exit, err := process.Wait(&output, &output)
	if g.check(err); exit.Code != 0 {
		g.Fatalf("%s ended with %+v: %s", script, exit, &output)
	}
	return output.String()
}

// bareVM is the place for one VM. Its namespace is made beforehand, and is in no figure.
type bareVM struct {
	directGuest
	of      *bareVMM
	spec    vmm.Spec
	machine vmm.Machine
}

func (b *bareVMM) place() *bareVM {
	id := "bench-" + rand.Text()
	spec := vmm.Spec{
		ID: id, Dir: filepath.Join(b.dir, id), Netns: filepath.Join(b.dir, id+".netns"), BaseDisk: b.image.BaseDisk, UID: bareUID,
		VCPUs: b.shape.VCPUs, MemoryMiB: b.shape.MemoryMiB, DiskMiB: b.shape.DiskMiB,
	}
	namespace, err := tapnet.Create(spec.Netns, bareUID)
	b.check(err)
	vm := &bareVM{directGuest: b.direct(namespace), of: b, spec: spec}
	b.Cleanup(vm.end)
	return vm
}

// restore returns once the agent has answered.
func (vm *bareVM) restore() {
	var err error
	vm.machine, err = vm.of.vmm.Restore(vm.Context(), vm.spec, vm.of.snapshot.Dir)
	vm.check(err)
	vm.check(vm.control.Ping(vm.ctx()))
}

func (vm *bareVM) boot() {
	var err error
	vm.machine, err = vm.of.vmm.Boot(vm.Context(), vm.spec, vm.of.image.Image)
	vm.check(err)
	vm.check(vm.control.WaitReady(vm.ctx(), vm.machine.Done()))
}

// end may be called again.
func (vm *bareVM) end() {
	if vm.close != nil {
		vm.close()
		vm.close = nil
		vm.check(errors.Join(vm.of.vmm.Cleanup(vm.spec), tapnet.Remove(vm.spec.Netns)))
	}
}

// after returns a VMM that restores the guest as a script has left it.
func (b *bareVMM) after(script string) *bareVMM {
	vm := b.place()
	defer vm.end()
	vm.restore()
	vm.sh(script)
	later := *b
	later.snapshot.Dir = filepath.Join(b.TempDir(), "snapshot")
	b.check(vm.machine.Freeze(b.ctx()))
	b.check(vm.machine.Snapshot(b.ctx(), later.snapshot.Dir))
	return &later
}

// timeRestore adds one restore to a series.
func (b *bareVMM) timeRestore(series *bench.Series) {
	vm := b.place()
	defer vm.end()
	b.rest()
	b.time(series, func(context.Context) error { vm.restore(); return nil })
}
