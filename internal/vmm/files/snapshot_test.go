//go:build linux

package files

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/vmm"
)

var smallSpec = vmm.Spec{VCPUs: 1, MemoryMiB: 1, DiskMiB: 2}

func smallState(t *testing.T) State {
	devices, disk := createFile(t, t.TempDir(), "devices"), createFile(t, t.TempDir(), "disk")
	t.Cleanup(func() { _, _ = devices.Close(), disk.Close() })
	check(t, devices.Truncate(100))
	check(t, disk.Truncate(3<<20)) // more than the spec allows, as a VMM gone bad might leave it
	return State{Memory: bytes.NewReader(make([]byte, 1<<20)), Devices: devices, Disk: disk.Name()}
}

func TestCheckSnapshot(t *testing.T) {
	for _, test := range []struct{ name, file, content, want string }{
		{"format 1", manifestFile, `{"version":1,"vmm":"qemu","vcpus":1,"memory_mib":1,"disk_mib":2}`, ""},
		{"later format", manifestFile, `{"version":2}`, "is of format 2"},
		{"other VMM", manifestFile, `{"version":1,"vmm":"firecracker","vcpus":1,"memory_mib":1,"disk_mib":2}`, "is of firecracker"},
		{"torn manifest", manifestFile, `{"vers`, "damaged manifest"},
		{"short memory", Memory, "x", "its memory has 1 bytes"},
	} {
		t.Run(test.name, func(t *testing.T) {
			dir := t.TempDir()
			check(t, WriteSnapshot(t.Context(), dir, "qemu", smallSpec, smallState(t)))
			check(t, CheckSnapshot(dir, "qemu", smallSpec))

			check(t, os.WriteFile(filepath.Join(dir, test.file), []byte(test.content), 0o644))
			err := CheckSnapshot(dir, "qemu", smallSpec)
			if (err == nil) != (test.want == "") || err != nil && !strings.Contains(err.Error(), test.want) {
				t.Errorf("got %v, want %q", err, test.want)
			}
		})
	}
}

func TestAFailedSnapshotLeavesNothing(t *testing.T) {
	for name, spoil := range map[string]func(*State){
		"short memory":    func(s *State) { s.Memory = strings.NewReader("x") },
		"no device state": func(s *State) { check(t, s.Devices.Truncate(0)) },
		"huge device state": func(s *State) {
			check(t, s.Devices.Truncate(maxDevicesSize+1))
		},
	} {
		dir, state := t.TempDir(), smallState(t)
		spoil(&state)
		if err := WriteSnapshot(t.Context(), dir, "qemu", smallSpec, state); err == nil {
			t.Errorf("%s: the snapshot succeeded", name)
		}
		if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
			t.Errorf("%s: %v is left (error %v)", name, left, err)
		}
	}
}
