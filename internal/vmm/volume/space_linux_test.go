package volume_test

import (
	"bytes"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/yurt-sandbox/yurt/internal/vmm/looptest"
	"github.com/yurt-sandbox/yurt/internal/vmm/volume"
)

const mib = 1 << 20

// smallVolume is an image without a balloon, as the first release made them, on a file system of 1 GiB.
func smallVolume(t *testing.T) (outside, dir string, v *volume.Volume) {
	outside = looptest.New(t, "ext4", 1<<30)
	dir = filepath.Join(outside, "sandboxes")
	check(t, volume.Ensure(dir))
	t.Cleanup(func() { check(t, volume.Release(dir)) })
	return outside, dir, volume.Open(dir, 64*mib)
}

func TestNoAcceptedWriteIsLostWhenOthersFillTheDisk(t *testing.T) {
	outside, dir, v := smallVolume(t)
	block := make([]byte, mib)
	_, _ = rand.Read(block)
	check(t, os.WriteFile(filepath.Join(dir, "older"), block, 0o600))
	// The image grows, loses blocks by a discard, and shrinks.
	check(t, v.Provide(16*mib))
	check(t, v.Provide(200*mib))
	check(t, os.WriteFile(filepath.Join(dir, "gone"), bytes.Repeat(block, 8), 0o600))
	check(t, errors.Join(os.Truncate(filepath.Join(dir, "gone"), 0), os.Remove(filepath.Join(dir, "gone")), volume.Discard(dir)))
	check(t, v.Provide(32*mib))
	check(t, volume.Discard(dir))
	check(t, v.Provide(32*mib))

	free, err := looptest.Fill(outside)
	check(t, err)
	defer func() { check(t, free()) }()
	space, err := v.Space()
	if check(t, err); space.Ready < 32*mib || space.Ready > 64*mib || space.Free != space.Ready {
		t.Errorf("with 32 MiB provided and no more to be had, the space is %+v", space)
	}

	disk, err := os.Create(filepath.Join(dir, "disk"))
	check(t, err)
	defer disk.Close()
	check(t, disk.Truncate(1<<30))
	accepted := 0
	for ; accepted < 100; accepted++ {
		if _, err := disk.Write(block); err != nil {
			break
		}
	}
	if accepted < 30 || accepted == 100 {
		t.Errorf("it accepted %d MiB", accepted)
	}
	check(t, disk.Sync())
	check(t, unix.Fadvise(int(disk.Fd()), 0, 0, unix.FADV_DONTNEED))
	read := make([]byte, mib)
	for i := range accepted {
		if _, err := disk.ReadAt(read, int64(i)*mib); err != nil || !bytes.Equal(read, block) {
			t.Fatalf("MiB %d was lost (error %v)", i, err)
		}
	}
	if older, err := os.ReadFile(filepath.Join(dir, "older")); err != nil || !bytes.Equal(older, block) {
		t.Errorf("a file from before the balloon was lost (error %v)", err)
	}
}

func TestAnImageLeavesRoomBesideItAndGivesSpaceBack(t *testing.T) {
	outside, _, v := smallVolume(t)
	beside := func() int64 {
		free, _, err := volume.Usage(outside)
		check(t, err)
		return free / mib
	}
	check(t, v.Provide(1<<40))
	if left := beside(); left < 60 || left > 70 {
		t.Errorf("asked for everything, it left %d MiB and not 64", left)
	}
	check(t, v.Provide(32*mib))
	if left := beside(); left < 700 {
		t.Errorf("asked for little, it left %d MiB", left)
	}
	if space, err := v.Space(); err != nil || space.Free < 650*mib {
		t.Errorf("the space is %+v (error %v)", space, err)
	}
}

func TestAnImageOnAFullDiskHasNoSpace(t *testing.T) {
	outside, _, v := smallVolume(t)
	free, err := looptest.Fill(outside)
	check(t, err)
	_ = v.Provide(32 * mib)
	if space, err := v.Space(); err != nil || space.Free != 0 {
		t.Errorf("the space is %+v (error %v)", space, err)
	}
	check(t, free())
	check(t, v.Provide(32*mib))
	if space, err := v.Space(); err != nil || space.Ready < 32*mib {
		t.Errorf("with room again, the space is %+v (error %v)", space, err)
	}
}
