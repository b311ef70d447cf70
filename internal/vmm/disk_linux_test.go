package vmm_test

import (
	"errors"
	"fmt"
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

// testDiskRate sets a limit that the snapshot's VM did not have. A slow host can only make it pass.
func (s *suite) testDiskRate(t *testing.T, snapshot string) {
	for blocks, rate := range map[string]vmm.DiskRate{"bs=1M count=24": {BytesPerSecond: 4 << 20}, "bs=4k count=240": {OpsPerSecond: 40}} {
		v := s.newVM(t)
		v.spec.DiskRate = rate
		s.restoreIn(t, v, snapshot)
		var seconds float64
		_, err := fmt.Sscan(v.sh(t, "dd if=/dev/zero of=/root/more oflag=direct "+blocks+" 2>&1 | sed -n 's/.*copied, //p'"), &seconds)
		if check(t, err); seconds < 4 {
			t.Errorf("under %+v, six seconds' worth took %v", rate, seconds)
		}
	}
}
