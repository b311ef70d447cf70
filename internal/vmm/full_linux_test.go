package vmm_test

import (
	"errors"
	"path/filepath"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/firecracker"
	"github.com/yurt-sandbox/yurt/internal/vmm/looptest"
)

// testRefusedWrite fills the disk under a VM that nothing guards.
func (s *suite) testRefusedWrite(t *testing.T, snapshot string) {
	if s.name != firecracker.Name {
		t.Skipf("%s stops the VM until the write can be made", s.name)
	}
	root := looptest.New(t, "ext4", 256<<20)
	v := s.newVM(t)
	v.spec.Dir = filepath.Join(root, "sandbox")
	s.restoreIn(t, v, snapshot)
	capture := func() error {
		check(t, v.Freeze(patient(t)))
		defer func() { check(t, v.Thaw(patient(t))) }()
		taken, err := v.Capture(patient(t), "")
		if err == nil {
			check(t, taken.Close())
		}
		return err
	}
	v.sh(t, `echo 'Failed to execute Out virtio block request: Os { code: 28 }' >/dev/console`)
	check(t, capture())

	free, err := looptest.Fill(root)
	check(t, err)
	v.expect(t, "dd if=/dev/zero of=/root/more bs=1M count=4 oflag=direct 2>/dev/null || echo refused", "refused")
	check(t, free())
	if err := capture(); !errors.Is(err, vmm.ErrWriteFailed) {
		t.Errorf("a capture after a refused write gave %v", err)
	}
}
