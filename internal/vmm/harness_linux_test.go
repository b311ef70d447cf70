package vmm_test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/cgroup"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/guest/envd"
	"github.com/yurt-sandbox/yurt/internal/needs"
	"github.com/yurt-sandbox/yurt/internal/tapnet"
	"github.com/yurt-sandbox/yurt/internal/template"
	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/firecracker"
	"github.com/yurt-sandbox/yurt/internal/vmm/qemu"
	"github.com/yurt-sandbox/yurt/internal/vmm/volume"
)

const (
	testUID = 1_899_999_999
	// patience allows for a guest inside an emulated host, on a busy machine.
	patience = 5 * time.Minute

	orphanVariable = "YURT_TEST_ORPHAN"
)

var implementations = map[string]vmm.VMM{
	firecracker.Name: firecracker.New(firecracker.Config{}),
	qemu.Name:        qemu.New(qemu.Config{}),
}

func TestMain(m *testing.M) {
	if order := os.Getenv(orphanVariable); order != "" {
		fmt.Fprintln(os.Stderr, restoreAndDie(order))
		os.Exit(1)
	}
	m.Run()
}

// orphanOrder asks a child of the test to restore a VM, and then to be killed.
type orphanOrder struct {
	VMM, Snapshot string
	Spec          vmm.Spec
}

func restoreAndDie(encoded string) error {
	var order orphanOrder
	if err := json.Unmarshal([]byte(encoded), &order); err != nil {
		return err
	}
	if _, err := implementations[order.VMM].Restore(context.Background(), order.Spec, order.Snapshot); err != nil {
		return err
	}
	return syscall.Kill(-os.Getpid(), syscall.SIGKILL) // its whole process group, which it leads
}

// suite is one VMM, and the image that it is judged with.
type suite struct {
	vmm.VMM
	name  string
	image template.Image
	// volume has the VMs' directories, and can reflink.
	volume    string
	memoryMiB int
}

// newSuite skips a VMM that the host lacks, unless YURT_TEST_VMM demands it.
func newSuite(t testing.TB, name string) *suite {
	needs.Long(t, "boots VMs")
	skip := t.Skipf
	if os.Getenv("YURT_TEST_VMM") == name {
		skip = t.Fatalf
	}
	if os.Geteuid() != 0 {
		skip("VMs need root; `make test` uses sudo")
	}
	s := &suite{VMM: implementations[name], name: name, memoryMiB: 192}
	info, err := s.Probe(t.Context())
	if errors.Is(err, vmm.ErrAbsent) {
		skip("%v", err)
	}
	check(t, err)
	if info.Name != name || info.Version == "" || info.CPU == "" {
		t.Fatalf("Probe gave %+v", info)
	}
	t.Logf("%s %s on %s", info.Name, info.Version, info.CPU)

	store := template.NewStore(template.Config{Agent: findAgent(t)})
	s.image, err = store.Image(t.Context(), "slim", func(step string) { t.Log(step) })
	check(t, err)

	s.volume = filepath.Join(awkwardDir(t), "vms")
	check(t, volume.Ensure(s.volume))
	t.Cleanup(func() { check(t, volume.Release(s.volume)) })
	return s
}

func findAgent(t testing.TB) string {
	if dir := os.Getenv("YURT_TEST_BIN"); dir != "" {
		return filepath.Join(dir, "yurt-guest")
	}
	path := filepath.Join(t.TempDir(), "yurt-guest")
	build := exec.Command("go", "build", "-buildvcs=false", "-o", path, "github.com/yurt-sandbox/yurt/cmd/yurt-guest")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("build the agent: %v: %s", err, output)
	}
	return path
}

// awkwardDir is too long for a socket's address, and has the characters that
// would split an argument or one of QEMU's options.
func awkwardDir(t testing.TB) string {
	dir := filepath.Join(t.TempDir(), "a b,c="+strings.Repeat("d", 110))
	check(t, os.Mkdir(dir, 0o700))
	return dir
}

// vm is a place for a VM, and once it runs, the machine and its guest's agent.
type vm struct {
	vmm.Machine
	spec  vmm.Spec
	agent *guest.Client
	envd  *envd.Client
}

func (s *suite) newVM(t testing.TB) *vm {
	dir, err := os.MkdirTemp(s.volume, "")
	check(t, err)
	v := &vm{spec: vmm.Spec{
		ID: "test-" + rand.Text(), Dir: dir, Netns: filepath.Join(dir, "netns"), BaseDisk: s.image.BaseDisk, UID: testUID,
		VCPUs: 1, MemoryMiB: s.memoryMiB, DiskMiB: 2048,
		Limits: cgroup.Limits{CPUShares: 1000, CPUs: 2, MemoryMiB: s.memoryMiB + 64},
	}}
	network, err := tapnet.Create(v.spec.Netns, testUID)
	check(t, err)
	transport := &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return network.DialGuest(ctx, guest.EnvdPort)
	}}
	v.agent, v.envd = guest.NewClient(network.DialGuest), envd.NewClient(&http.Client{Transport: transport}, "http://guest")
	t.Cleanup(func() {
		if t.Failed() && v.Machine != nil {
			t.Logf("the console ends with:\n%s", v.Console())
		}
		v.agent.Close()
		transport.CloseIdleConnections()
		check(t, errors.Join(s.Cleanup(v.spec), network.Close(), tapnet.Remove(v.spec.Netns)))
	})
	return v
}

func (s *suite) boot(t testing.TB, v *vm) *vm {
	t.Helper()
	// The context ends with this function, and the VM must not.
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	var err error
	v.Machine, err = s.Boot(ctx, v.spec, s.image.Image)
	check(t, err)
	check(t, v.agent.WaitReady(ctx, v.Done()))
	return v
}

func (s *suite) restore(t testing.TB, snapshot string) *vm {
	t.Helper()
	return s.restoreIn(t, s.newVM(t), snapshot)
}

// restoreIn pings only once: a restored guest must answer the first call.
func (s *suite) restoreIn(t testing.TB, v *vm, snapshot string) *vm {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	var err error
	v.Machine, err = s.Restore(ctx, v.spec, snapshot)
	check(t, err)
	check(t, v.agent.Ping(ctx))
	return v
}

// snapshot saves the VM to dir, by way of another name, and leaves it frozen.
func (v *vm) snapshot(t testing.TB, dir string) string {
	t.Helper()
	check(t, v.Freeze(patient(t)))
	check(t, v.Snapshot(patient(t), dir+".new"))
	check(t, os.Rename(dir+".new", dir))
	return dir
}

func (v *vm) start(t testing.TB, script string) *envd.Process {
	t.Helper()
	process, err := v.envd.Start(patient(t), envd.Command{Program: "/bin/sh", Args: []string{"-ec", script}, User: "root"})
	check(t, err)
	return process
}

// sh returns the trimmed output of a script that must succeed.
func (v *vm) sh(t testing.TB, script string) string {
	t.Helper()
	process := v.start(t, script)
	defer process.Close()
	var output strings.Builder
	exit, err := process.Wait(&output, &output)
	if err != nil || exit.Code != 0 {
		t.Fatalf("%s: exit %+v, error %v, output %q", script, exit, err, output.String())
	}
	return strings.TrimSpace(output.String())
}

func (v *vm) expect(t testing.TB, script, want string) {
	t.Helper()
	if got := v.sh(t, script); got != want {
		t.Errorf("%s printed %q, want %q", script, got, want)
	}
}

func (v *vm) usage(t testing.TB) vmm.Usage {
	t.Helper()
	usage, err := v.Usage()
	check(t, err)
	return usage
}

func (v *vm) awaitEnd(t testing.TB) {
	t.Helper()
	select {
	case <-v.Done():
	case <-patient(t).Done():
		t.Fatal("the VM did not end")
	}
}

// proc reads one of the VMM's files in /proc.
func (v *vm) proc(t testing.TB, name string) string {
	t.Helper()
	text, err := os.ReadFile(v.procPath(name))
	check(t, err)
	return string(text)
}

func (v *vm) procPath(name string) string { return fmt.Sprintf("/proc/%d/%s", v.PID(), name) }

// field is the value of a "Name: value" line, with single spaces.
func field(text, name string) string {
	for line := range strings.Lines(text) {
		if value, ok := strings.CutPrefix(line, name+":"); ok {
			return strings.Join(strings.Fields(value), " ")
		}
	}
	return ""
}

func patient(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want one with %q", err, text)
	}
}
