package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/guest/envd"
	"github.com/yurt-sandbox/yurt/internal/needs"
	"github.com/yurt-sandbox/yurt/internal/tapnet"
	"github.com/yurt-sandbox/yurt/internal/template"
	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/firecracker"
	"github.com/yurt-sandbox/yurt/internal/vmm/qemu"
)

const (
	nobody = 65534
	// patience is generous, since emulated guests on a busy machine are slow.
	patience = 4 * time.Minute
)

// smallest is the least that a sandbox can have, where the agent is hardest to protect.
var smallest = template.Shape{VCPUs: 1, MemoryMiB: 128, DiskMiB: 64}

var (
	hypervisor = chooseVMM()
	workDir    string
)

func chooseVMM() vmm.VMM {
	if os.Getenv("YURT_TEST_VMM") == firecracker.Name {
		return firecracker.New(firecracker.Config{})
	}
	return qemu.New(qemu.Config{})
}

func TestMain(m *testing.M) {
	var err error
	if workDir, err = os.MkdirTemp("", "yurt-guest-test-"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(workDir)
	m.Run()
}

var buildAgent = sync.OnceValues(func() (string, error) {
	if dir := os.Getenv("YURT_TEST_BIN"); dir != "" {
		return filepath.Join(dir, "yurt-guest"), nil
	}
	path := filepath.Join(workDir, "yurt-guest")
	build := exec.Command("go", "build", "-buildvcs=false", "-o", path, ".")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("go build: %w: %s", err, output)
	}
	return path, nil
})

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// within bounds the test's calls.
func within(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting until %s", what)
		}
	}
}

// newStore shares the host's images, and keeps snapshots for this run.
func newStore(t testing.TB) *template.Store {
	t.Helper()
	needs.Root(t, "to run a guest")
	if _, err := hypervisor.Probe(t.Context()); errors.Is(err, vmm.ErrAbsent) {
		t.Skip(err)
	}
	return template.NewStore(template.Config{
		SnapshotDir: filepath.Join(workDir, "snapshots"), Agent: must(buildAgent())(t), VMM: hypervisor, UID: nobody,
	})
}

// vm is a running guest, with the host's two clients of it.
type vm struct {
	*guest.Client
	envd      *envd.Client
	machine   vmm.Machine
	namespace *tapnet.Namespace
	remove    func()
}

func launch(t testing.TB, shape template.Shape, baseDisk string, start func(vmm.Spec) (vmm.Machine, error)) *vm {
	t.Helper()
	dir := t.TempDir()
	spec := vmm.Spec{
		ID: "test-" + rand.Text(), Dir: dir, Netns: filepath.Join(dir, "netns"), BaseDisk: baseDisk, UID: nobody,
		VCPUs: shape.VCPUs, MemoryMiB: shape.MemoryMiB, DiskMiB: shape.DiskMiB,
	}
	v := &vm{namespace: must(tapnet.Create(spec.Netns, nobody))(t)}
	transport := &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return v.namespace.DialGuest(ctx, guest.EnvdPort)
	}}
	v.Client = guest.NewClient(v.namespace.DialGuest)
	v.envd = envd.NewClient(&http.Client{Transport: transport}, "http://guest")
	v.remove = sync.OnceFunc(func() {
		if t.Failed() && v.machine != nil {
			t.Log("console:", v.machine.Console())
		}
		v.Close()
		transport.CloseIdleConnections()
		check(t, errors.Join(hypervisor.Cleanup(spec), v.namespace.Close(), tapnet.Remove(spec.Netns)))
	})
	t.Cleanup(v.remove)
	v.machine = must(start(spec))(t)
	return v
}

// restore starts a clone that has not been prepared.
func restore(t testing.TB, name string, shape template.Shape) *vm {
	t.Helper()
	snapshot := must(newStore(t).Snapshot(t.Context(), name, shape, template.Room{}, func(step string) { t.Log(step) }))(t)
	return launch(t, shape, snapshot.BaseDisk, func(spec vmm.Spec) (vmm.Machine, error) {
		return hypervisor.Restore(within(t), spec, snapshot.Dir)
	})
}

func identity(hostname string) guest.Identity {
	id := guest.Identity{Hostname: hostname, Entropy: make([]byte, guest.MinEntropy)}
	_, _ = rand.Read(id.Entropy)
	return id
}

// prepared starts a guest of the smallest size that is ready for commands.
func prepared(t testing.TB) *vm {
	t.Helper()
	v := restore(t, "slim", smallest)
	check(t, v.Prepare(within(t), identity("sandbox"), nil))
	return v
}

func (v *vm) start(t testing.TB, script string) *envd.Process {
	t.Helper()
	process := must(v.envd.Start(within(t), envd.Command{Program: "/bin/bash", Args: []string{"-c", script}}))(t)
	t.Cleanup(process.Close)
	return process
}

// try runs a script as the default user, and returns both of its streams as one.
func (v *vm) try(t testing.TB, script string) (string, envd.Exit) {
	t.Helper()
	var output strings.Builder
	exit := must(v.start(t, script).Wait(&output, &output))(t)
	return strings.TrimSpace(output.String()), exit
}

func (v *vm) sh(t testing.TB, script string) string {
	t.Helper()
	output, exit := v.try(t, script)
	if exit.Code != 0 {
		t.Fatalf("%s: %+v: %s", script, exit, output)
	}
	return output
}

func (v *vm) expect(t testing.TB, script, want string) {
	t.Helper()
	if got := v.sh(t, script); got != want {
		t.Errorf("%s\n got %q\nwant %q", script, got, want)
	}
}
