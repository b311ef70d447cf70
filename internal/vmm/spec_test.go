package vmm_test

import (
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/vmm"
)

func TestValidateNamesTheBadField(t *testing.T) {
	dir := t.TempDir()
	good := vmm.Spec{ID: "i-1", Dir: dir, Netns: dir, BaseDisk: dir, UID: 1, VCPUs: 1, MemoryMiB: 128, DiskMiB: 64}
	if err := good.Validate(); err != nil {
		t.Fatal(err)
	}
	for want, spoil := range map[string]func(*vmm.Spec){
		`VM id ""`:              func(s *vmm.Spec) { s.ID = "" },
		`VM id "../x"`:          func(s *vmm.Spec) { s.ID = "../x" },
		`VM id "--uid"`:         func(s *vmm.Spec) { s.ID = "--uid" },
		"VM directory":          func(s *vmm.Spec) { s.Dir = "" },
		"network namespace":     func(s *vmm.Spec) { s.Netns = "" },
		"top disk":              func(s *vmm.Spec) { s.TopDisk = "nbd:host" },
		"base disk":             func(s *vmm.Spec) { s.BaseDisk = "nbd:host" },
		"user id":               func(s *vmm.Spec) { s.UID = -1 },
		"vCPUs, not 33":         func(s *vmm.Spec) { s.VCPUs = 33 },
		"needs memory":          func(s *vmm.Spec) { s.MemoryMiB = 0 },
		"writable disk":         func(s *vmm.Spec) { s.DiskMiB = 0 },
		"below the guest's 128": func(s *vmm.Spec) { s.Limits.MemoryMiB = 100 },
	} {
		spec := good
		spoil(&spec)
		if err := spec.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
