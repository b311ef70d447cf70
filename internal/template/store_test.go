package template

import (
	"bytes"
	"context"
	"debug/elf"
	"encoding/binary"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/vmm"
)

var shape = Shape{VCPUs: 1, MemoryMiB: 128, DiskMiB: 64}

// writeProgram writes an ELF file of one segment.
func writeProgram(t *testing.T, path string, segment elf.ProgType, code string) {
	const headers = 64 + 56
	header := elf.Header64{
		Ident: [16]byte{0x7f, 'E', 'L', 'F', 2, 1, 1}, Version: 1, Phoff: 64, Phentsize: 56, Phnum: 1,
		Machine: uint16(machines[runtime.GOARCH]),
	}
	var file bytes.Buffer
	check(t, binary.Write(&file, binary.LittleEndian, header))
	check(t, binary.Write(&file, binary.LittleEndian, elf.Prog64{Type: uint32(segment), Off: headers, Filesz: uint64(len(code))}))
	file.WriteString(code + "debugging data")
	check(t, os.WriteFile(path, file.Bytes(), 0o755))
}

// storeWithImage returns a store whose slim image is there, and empty.
func storeWithImage(t *testing.T) *Store {
	s := NewStore(Config{ImageDir: t.TempDir(), SnapshotDir: t.TempDir(), Agent: filepath.Join(t.TempDir(), "yurt-guest")})
	writeProgram(t, s.agent.path, elf.PT_LOAD, "first agent")
	image, err := s.images.ensure(t.Context(), imageEntry("slim"), func() {}, func(out, _ string) error {
		return os.Mkdir(filepath.Join(out, modulesDir), 0o755)
	})
	check(t, err)
	_, err = s.images.ensure(t.Context(), modulesEntry(image), func() {}, nothing)
	check(t, err)
	return s
}

func TestBadRequestsFailBeforeAnyBuild(t *testing.T) {
	s := NewStore(Config{ImageDir: t.TempDir(), SnapshotDir: t.TempDir(), Agent: filepath.Join(t.TempDir(), "yurt-guest")})
	try := func(name string, shape Shape) error {
		_, err := s.Snapshot(t.Context(), name, shape, Room{}, func(step string) { t.Fatalf("began: %s", step) })
		return err
	}
	unknown := try("../etc", shape)
	wantError(t, unknown, `unknown template "../etc"; the templates are base, code-interpreter-v1, docker, slim`)
	if code := fault.CodeOf(unknown); code != fault.TemplateNotFound {
		t.Errorf("code %s", code)
	}
	wantError(t, try("slim", Shape{0, 128, 64}), "1 to 32 vCPUs")
	wantError(t, try("slim", Shape{1, 127, 64}), "at least 128 MiB of memory")
	wantError(t, try("slim", Shape{1, 128, 1}), "at least 16 MiB of disk")
	wantError(t, try("slim", shape), "the guest agent is missing")
	writeProgram(t, s.agent.path, elf.PT_INTERP, "/lib/ld.so")
	wantError(t, try("slim", shape), "CGO_ENABLED=0")
}

func TestANewAgentGetsANewInitramfsOnTheSameDisk(t *testing.T) {
	s := storeWithImage(t)
	first, err := s.Image(t.Context(), "slim", nil)
	check(t, err)
	writeProgram(t, s.agent.path, elf.PT_LOAD, "the second agent")
	second, err := s.Image(t.Context(), "slim", nil)
	check(t, err)
	if first.BaseDisk != second.BaseDisk {
		t.Errorf("the disk changed from %s to %s", first.BaseDisk, second.BaseDisk)
	}
	for path, code := range map[string]string{first.Initrd: "first agent", second.Initrd: "second agent"} {
		data, err := os.ReadFile(path)
		if err != nil || !bytes.Contains(data, []byte(code)) || bytes.Contains(data, []byte("debugging data")) {
			t.Errorf("%s should hold just the code of the %s: %v", path, code, err)
		}
	}
}

// probed is a VMM that can only be probed.
type probed struct {
	vmm.VMM
	info vmm.Info
}

func (p probed) Probe(context.Context) (vmm.Info, error) { return p.info, nil }

func TestASnapshotServesOnlyWhatItWasMadeFor(t *testing.T) {
	s := storeWithImage(t)
	info := vmm.Info{Name: "firecracker", Version: "1.16.1", CPU: "one"}
	seen := map[string]string{}
	name := func(change string, info vmm.Info, shape Shape) {
		t.Helper()
		agentSum, err := s.agent.sum()
		check(t, err)
		image, err := s.images.use(imageEntry("slim"))
		check(t, err)
		key := snapshotEntry("slim", image, Modules{}, Build{RootID: image.BuildID}, agentSum, info, shape)
		if other, ok := seen[key]; ok {
			t.Errorf("%s and %s share a snapshot", change, other)
		}
		seen[key] = change

		made, err := s.snapshots.ensure(t.Context(), key, func() {}, nothing)
		check(t, err)
		store := NewStore(Config{ImageDir: s.images.dir, SnapshotDir: s.snapshots.dir, Agent: s.agent.path, VMM: probed{info: info}})
		if found, err := store.Snapshot(t.Context(), "slim", shape, Room{}, nil); err != nil || found.Dir != made.dir {
			t.Errorf("%s: got %+v, %v", change, found, err)
		}
	}
	s.snapshots.release = nil
	name("the first", info, shape)
	name("another VMM", vmm.Info{Name: "qemu", Version: info.Version, CPU: info.CPU}, shape)
	name("another version", vmm.Info{Name: info.Name, Version: "1.17.0", CPU: info.CPU}, shape)
	name("another CPU", vmm.Info{Name: info.Name, Version: info.Version, CPU: "two"}, shape)
	name("more vCPUs", info, Shape{2, 128, 64})
	name("more memory", info, Shape{1, 256, 64})
	name("more disk", info, Shape{1, 128, 128})
	running := hostKernel
	if hostKernel = "another"; len(running) == 0 {
		t.Error("the host's kernel is not known")
	}
	name("another kernel on the host", info, shape)
	hostKernel = running
	writeProgram(t, s.agent.path, elf.PT_LOAD, "the second agent")
	name("another agent", info, shape)
	check(t, os.RemoveAll(filepath.Join(s.images.dir, imageEntry("slim"))))
	_, err := s.images.ensure(t.Context(), imageEntry("slim"), func() {}, nothing)
	check(t, err)
	name("a rebuilt image", info, shape)
}
