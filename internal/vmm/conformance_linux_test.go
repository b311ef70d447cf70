package vmm_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/vmm"
)

// The counter is a process whose state is in memory alone: asked, it gives the next number.
const (
	startCounter = `mkfifo /run/ask /run/answer; n=0; echo ready; while read _ </run/ask; do n=$((n+1)); echo $n >/run/answer; done`
	count        = `echo >/run/ask; read n </run/answer; echo $n`

	// readNote goes past the guest's page cache, to the writable disk.
	readNote = `dd if=/root/note iflag=direct bs=4096 status=none`
)

func writeNote(text string) string { return "echo " + text + " >/root/note; sync" }

// TestConformance holds every VMM to the same behaviour, as the real guest agent sees it.
func TestConformance(t *testing.T) {
	for _, name := range slices.Sorted(maps.Keys(implementations)) {
		t.Run(name, func(t *testing.T) { newSuite(t, name).run(t) })
	}
}

func (s *suite) run(t *testing.T) {
	first := s.boot(t, s.newVM(t))
	counter := first.start(t, startCounter)
	_, err := counter.Next()
	check(t, err)
	counter.Close()
	first.expect(t, writeNote("original")+";"+count, "1")
	snapshot := first.snapshot(t, filepath.Join(awkwardDir(t), "snapshot"))
	sums := checksums(t, snapshot)
	check(t, first.Thaw(patient(t)))

	t.Run("boot", func(t *testing.T) { testHardware(t, first) })
	t.Run("confinement", func(t *testing.T) { testConfinement(t, first) })
	t.Run("freeze", func(t *testing.T) { testFreeze(t, first) })
	t.Run("snapshot", func(t *testing.T) { testSnapshot(t, first, snapshot) })
	t.Run("kill", func(t *testing.T) { s.testKill(t, first) })

	for _, test := range []struct {
		name string
		run  func(*testing.T, string)
	}{
		{"restore", s.testRestore},
		{"clone", s.testClone},
		{"reattach", s.testReattach},
		{"console", s.testConsole},
		{"failed start", s.testFailedStart},
		{"jail", s.testJail},
		{"disk rate", s.testDiskRate},
		{"refused write", s.testRefusedWrite},
		{"stored", s.runStored},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(t, snapshot) })
	}
	if now := checksums(t, snapshot); !maps.Equal(now, sums) {
		t.Errorf("clones changed their snapshot from %v to %v", sums, now)
	}
}

func testHardware(t *testing.T, v *vm) {
	v.expect(t, "cd /sys/block; cat vda/ro vdb/ro vdb/size; nproc", fmt.Sprintf("1\n0\n%d\n%d", v.spec.DiskMiB<<11, v.spec.VCPUs))
	v.expect(t, "grep -ow -e vmx -e svm -e fpu /proc/cpuinfo | sort -u", "fpu")
	// Without this an idle guest wakes 250 times a second.
	v.expect(t, "grep -m1 -o 'nohz *: .' /proc/timer_list | tr -d ' '", "nohz:1")
	// The kernel keeps some of the memory for its own image.
	var totalKiB int
	_, err := fmt.Sscan(field(v.sh(t, "cat /proc/meminfo"), "MemTotal"), &totalKiB)
	check(t, err)
	if total := totalKiB >> 10; total > v.spec.MemoryMiB || total < v.spec.MemoryMiB-80 {
		t.Errorf("the guest has %d MiB of its %d", total, v.spec.MemoryMiB)
	}
	if usage := v.usage(t); usage.CPU <= 0 || usage.RSS < 16<<20 {
		t.Errorf("a booted VM has used only %+v", usage)
	}
}

func testFreeze(t *testing.T, v *vm) {
	spinner := v.start(t, "while :; do :; done")
	defer spinner.Close()
	check(t, v.Freeze(patient(t)))
	check(t, v.Freeze(patient(t)))

	before := v.usage(t)
	expectFrozen(t, v)
	if used := v.usage(t).CPU - before.CPU; used > 100*time.Millisecond {
		t.Errorf("a busy guest used %v of CPU while frozen", used)
	}

	check(t, v.Thaw(patient(t)))
	check(t, v.Thaw(patient(t)))
	check(t, v.envd.Signal(patient(t), spinner.PID, int(syscall.SIGKILL)))
}

func expectFrozen(t *testing.T, v *vm) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	if err := v.agent.Ping(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a ping to a frozen guest gave %v, want no answer", err)
	}
}

func testSnapshot(t *testing.T, v *vm, snapshot string) {
	if err := v.Snapshot(patient(t), t.TempDir()); !errors.Is(err, vmm.ErrNotFrozen) {
		t.Errorf("a snapshot of a running VM gave %v", err)
	}
	check(t, v.Freeze(patient(t)))
	if err := v.Snapshot(patient(t), snapshot); !errors.Is(err, fs.ErrExist) {
		t.Errorf("a snapshot over another gave %v", err)
	}
	check(t, v.Thaw(patient(t)))
	// The original goes on, and the later tests show that the snapshot does not.
	v.expect(t, writeNote("later")+";"+readNote+";"+count, "later\n2")

	if size := diskUsage(t, snapshot); size > int64(v.spec.MemoryMiB)<<20 {
		t.Errorf("the snapshot takes %d MiB, so it is not sparse", size>>20)
	}
}

func (s *suite) testKill(t *testing.T, v *vm) {
	check(t, v.Freeze(patient(t)))
	check(t, v.Kill(patient(t)))
	check(t, v.Kill(patient(t)))
	v.awaitEnd(t)
	if _, err := os.Stat(v.procPath("")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the process is still there, perhaps as a zombie: %v", err)
	}
	if v.OOMKilled() {
		t.Error("a kill was taken for a lack of memory")
	}
	if err := v.Thaw(patient(t)); !errors.Is(err, vmm.ErrGone) {
		t.Errorf("Thaw gave %v", err)
	}
	s.expectGone(t, v)
	check(t, s.Cleanup(v.spec))
	check(t, s.Cleanup(v.spec))
	s.expectNothingLeft(t, v)
}

func (s *suite) testRestore(t *testing.T, snapshot string) {
	child := s.restore(t, snapshot)
	child.expect(t, readNote+";"+count+";"+writeNote("child"), "original\n2")
	second := child.snapshot(t, filepath.Join(t.TempDir(), "second"))
	check(t, s.Cleanup(child.spec))

	grandchild := s.restore(t, second)
	check(t, os.RemoveAll(second)) // a running VM does not need its snapshot to stay
	grandchild.expect(t, readNote+";"+count, "child\n3")

	// A guest that reboots would come back empty, so it ends instead.
	grandchild.start(t, "sleep 0.2; echo b >/proc/sysrq-trigger").Close()
	grandchild.awaitEnd(t)
}

func (s *suite) testClone(t *testing.T, snapshot string) {
	a, b := s.restore(t, snapshot), s.restore(t, snapshot)
	a.expect(t, count+";"+count+";"+writeNote("a"), "2\n3")
	b.expect(t, readNote+";"+count+";"+writeNote("b"), "original\n2")
	a.expect(t, readNote, "a")

	if sharedMemoryKiB(t, a) == 0 {
		t.Error("the clones share no memory")
	}
}

func (s *suite) testReattach(t *testing.T, snapshot string) {
	v := s.newVM(t)
	order, err := json.Marshal(orphanOrder{VMM: s.name, Snapshot: snapshot, Spec: v.spec})
	check(t, err)
	parent := exec.CommandContext(patient(t), "/proc/self/exe")
	parent.Env = append(os.Environ(), orphanVariable+"="+string(order))
	parent.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if output, err := parent.CombinedOutput(); err == nil || err.Error() != "signal: killed" {
		t.Fatalf("the VM's parent ended with %v: %s", err, output)
	}

	v.Machine, err = s.Reattach(patient(t), v.spec)
	check(t, err)
	v.expect(t, count, "2")
	check(t, v.Freeze(patient(t)))
	pid := v.PID()
	v.Detach()

	_, err = s.Restore(patient(t), v.spec, snapshot)
	wantError(t, err, "exists")

	v.Machine, err = s.Reattach(patient(t), v.spec)
	check(t, err)
	if v.PID() != pid {
		t.Errorf("reattached to process %d, want %d", v.PID(), pid)
	}
	expectFrozen(t, v)
	check(t, v.Thaw(patient(t)))
	v.expect(t, count, "3")

	check(t, s.Cleanup(vmm.Spec{ID: v.spec.ID, Dir: v.spec.Dir}))
	v.awaitEnd(t)
	s.expectNothingLeft(t, v)
}

func (s *suite) testConsole(t *testing.T, snapshot string) {
	v := s.restore(t, snapshot)
	v.sh(t, `{ head -c 12000 /dev/zero | tr '\0' x; printf '\033[2Jlast words\n'; } >/dev/ttyS0`)
	for ctx := patient(t); !strings.Contains(v.Console(), "x[2Jlast words"); time.Sleep(10 * time.Millisecond) {
		check(t, ctx.Err())
	}
	if size := len(v.Console()); size > 10000 {
		t.Errorf("the console keeps %d bytes", size)
	}

	// With no one to read it the console fills up, which must not hang the VM.
	v.Detach()
	fillConsolePipe(t, v)
	v.sh(t, "timeout 1 yes >/dev/ttyS0 2>&1 & sleep 1")
	v.expect(t, count, "2")
	var err error
	v.Machine, err = s.Reattach(patient(t), v.spec)
	check(t, err)
	check(t, v.Freeze(patient(t)))
}

// fillConsolePipe does what would take an emulated serial port minutes.
func fillConsolePipe(t *testing.T, v *vm) {
	pipe, err := syscall.Open(v.procPath("fd/1"), syscall.O_WRONLY|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	check(t, err)
	defer syscall.Close(pipe)
	for err == nil {
		_, err = syscall.Write(pipe, make([]byte, 512))
	}
	if !errors.Is(err, syscall.EAGAIN) {
		t.Fatal(err)
	}
}

func (s *suite) testFailedStart(t *testing.T, snapshot string) {
	v := s.newVM(t)
	notAKernel := s.image.Image
	notAKernel.Kernel = filepath.Join(t.TempDir(), "missing-kernel")
	_, err := s.Boot(patient(t), v.spec, notAKernel)
	wantError(t, err, "missing-kernel")
	s.expectNothingLeft(t, v)

	larger := v.spec
	larger.VCPUs++
	_, err = s.Restore(patient(t), larger, snapshot)
	wantError(t, err, "with 2 vCPUs")

	_, err = s.Restore(patient(t), v.spec, t.TempDir())
	wantError(t, err, "no complete snapshot")

	damaged := t.TempDir()
	for _, name := range []string{"manifest.json", "memory", "disk.ext4"} {
		check(t, os.Link(filepath.Join(snapshot, name), filepath.Join(damaged, name)))
	}
	check(t, os.WriteFile(filepath.Join(damaged, "devices"), []byte("not the state of any device"), 0o644))
	_, err = s.Restore(patient(t), v.spec, damaged)
	wantError(t, err, "start "+s.name)
	s.expectNothingLeft(t, v)

	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := s.Restore(cancelled, v.spec, snapshot); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled restore gave %v", err)
	}
	s.expectNothingLeft(t, v)
}

func (s *suite) expectGone(t *testing.T, v *vm) {
	t.Helper()
	if _, err := s.Reattach(patient(t), v.spec); !errors.Is(err, vmm.ErrGone) {
		t.Errorf("Reattach gave %v, want ErrGone", err)
	}
}

func (s *suite) expectNothingLeft(t *testing.T, v *vm) {
	t.Helper()
	s.expectGone(t, v)
	if entries, err := os.ReadDir(v.spec.Dir); err != nil || len(entries) != 1 {
		t.Errorf("the VM's directory holds %v, want only its namespace (error %v)", entries, err)
	}
	for _, pattern := range []string{"/sys/fs/cgroup/yurt/", "/sys/fs/cgroup/*/yurt/"} {
		if groups, _ := filepath.Glob(pattern + v.spec.ID); len(groups) > 0 {
			t.Errorf("cgroups are left: %v", groups)
		}
	}
}

// checksums covers the start of each file, which is all of the memory and the
// disk's superblock and tables.
func checksums(t *testing.T, dir string) map[string]uint32 {
	entries, err := os.ReadDir(dir)
	check(t, err)
	sums := map[string]uint32{}
	for _, entry := range entries {
		file, err := os.Open(filepath.Join(dir, entry.Name()))
		check(t, err)
		sum := crc32.NewIEEE()
		_, err = io.Copy(sum, io.LimitReader(file, 192<<20))
		check(t, errors.Join(err, file.Close()))
		sums[entry.Name()] = sum.Sum32()
	}
	return sums
}

func diskUsage(t *testing.T, dir string) (size int64) {
	check(t, filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil {
			size += info.Sys().(*syscall.Stat_t).Blocks * 512
		}
		return err
	}))
	return size
}
