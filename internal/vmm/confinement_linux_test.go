package vmm_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/vmm/firecracker"
	"github.com/yurt-sandbox/yurt/internal/vmm/seccomp"
)

func testConfinement(t *testing.T, v *vm) {
	status := v.proc(t, "status")
	ids := fmt.Sprintf("%[1]d %[1]d %[1]d %[1]d", testUID)
	for name, want := range map[string]string{"Uid": ids, "Gid": ids, "CapEff": "0000000000000000"} {
		if got := field(status, name); got != want {
			t.Errorf("the VMM's %s is %q, want %q", name, got, want)
		}
	}
	if groups := v.proc(t, "cgroup"); !strings.Contains(groups, ":/yurt/"+v.spec.ID+"\n") {
		t.Errorf("the VMM is in the cgroups\n%s", groups)
	}
	if !sameFile(t, v.procPath("ns/net"), v.spec.Netns) {
		t.Error("the VMM is outside its network namespace")
	}
	if strings.Contains(v.proc(t, "environ"), "PATH="+os.Getenv("PATH")) {
		t.Error("the VMM inherited its parent's environment")
	}
}

func (s *suite) testJail(t *testing.T, snapshot string) {
	if s.name != firecracker.Name {
		t.Skipf("%s is no security boundary, and has no jail", s.name)
	}
	v := s.restore(t, snapshot)
	status := v.proc(t, "status")
	if pids := field(status, "NSpid"); !strings.HasSuffix(pids, " 1") {
		t.Errorf("the VMM has the pids %s, so no namespace of its own", pids)
	}

	root := v.procPath("root")
	entries, err := os.ReadDir(root)
	check(t, err)
	allowed := []string{"api.sock", "base.img", "dev", "devices", "disk.img", "log.pipe", "memory", "run", "scratch"}
	for _, entry := range entries {
		if !slices.Contains(allowed, entry.Name()) && !strings.HasPrefix(entry.Name(), "firecracker") {
			t.Errorf("the jail holds %s", entry.Name())
		}
	}
	// The mounts refuse even root, whatever a file's mode.
	for _, name := range []string{"base.img", "memory", "devices"} {
		if err := syscall.Access(filepath.Join(root, name), 2); !errors.Is(err, syscall.EROFS) {
			t.Errorf("asking to write the shared %s gave %v", name, err)
		}
	}
	for _, dir := range []string{".", "dev", "dev/net", "run"} {
		var stat syscall.Stat_t
		check(t, syscall.Stat(root+"/"+dir, &stat))
		if stat.Uid != 0 || stat.Mode&0o022 != 0 {
			t.Errorf("the VMM may create files in %s: owner %d, mode %o", dir, stat.Uid, stat.Mode)
		}
	}
	if mounts, err := os.ReadFile("/proc/self/mountinfo"); err != nil || strings.Contains(string(mounts), v.spec.ID) {
		t.Errorf("the host sees the jail's mounts (error %v)", err)
	}

	v.sh(t, "dmesg | grep 'reseeded due to virtual machine fork'")

	asRoot := s.newVM(t).spec
	asRoot.UID = 0
	_, err = s.Restore(patient(t), asRoot, snapshot)
	wantError(t, err, "must not run as root")

	t.Run("seccomp", func(t *testing.T) {
		if args := v.proc(t, "cmdline"); strings.Contains(args, "seccomp") {
			t.Fatalf("the default filters are overridden: %q", args)
		}
		confined, filtered := map[string]bool{}, true
		for _, thread := range []string{"firecracker", "fc_api", "fc_vcpu"} {
			confined[thread], err = seccomp.Confined(v.PID(), thread)
			check(t, err)
			filtered = filtered && confined[thread]
		}
		// This is what `yurt doctor` goes by.
		if err := s.VMM.(*firecracker.VMM).CheckFilters(patient(t)); filtered && err != nil || !filtered && !errors.Is(err, firecracker.ErrUnfiltered) {
			t.Errorf("the confined threads are %v, and the node's own check gave %v", confined, err)
		}
		v.expect(t, "echo still here", "still here")
		if !filtered && os.Getenv("YURT_TEST_WAIVE") == "jail/seccomp" {
			t.Skip("waived: this build's filters allow everything")
		} else if !filtered {
			t.Errorf("the confined threads are %v: use an official release, or set YURT_TEST_WAIVE=jail/seccomp", confined)
		}
	})
}

func sameFile(t *testing.T, a, b string) bool {
	first, err := os.Stat(a)
	check(t, err)
	second, err := os.Stat(b)
	check(t, err)
	return os.SameFile(first, second)
}
