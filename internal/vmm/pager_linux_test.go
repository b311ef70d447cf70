package vmm_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/snapshot/layer"
	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/firecracker"
	"github.com/yurt-sandbox/yurt/internal/wait"
)

func (s *suite) testPager(t *testing.T, st *store, id string) {
	if s.name != firecracker.Name {
		t.Skipf("%s decrypts first, and has no pager", s.name)
	}
	t.Run("the VM ends with it", func(t *testing.T) {
		v := s.resume(t, st, id)
		pager := findPager(t, v.vm)
		testPagerConfinement(t, v.vm, fmt.Sprintf("/proc/%d/", pager))
		v.Detach()
		var err error
		v.Machine, err = s.Reattach(patient(t), v.spec)
		check(t, err)
		check(t, syscall.Kill(pager, syscall.SIGKILL))
		v.awaitEnd(t)
	})

	t.Run("it ends with the VM", func(t *testing.T) {
		v := s.resume(t, st, id)
		pager := findPager(t, v.vm)
		check(t, v.Kill(patient(t)))
		for ctx := patient(t); syscall.Kill(pager, 0) == nil; time.Sleep(10 * time.Millisecond) {
			check(t, ctx.Err())
		}
	})

	t.Run("missing packs", func(t *testing.T) {
		v := st.load(t, s.newVM(t), id)
		source := v.source(t)
		withheld := withheldPacks{files: map[string]string{}, released: make(chan struct{})}
		for name, pack := range source.Memory.Packs {
			withheld.files[name], source.Memory.Packs[name] = fmt.Sprintf("/proc/self/fd/%d", pack.File.Fd()), layer.Pack{Key: pack.Key}
			defer pack.File.Close()
		}
		source.Missing = withheld
		check(t, s.tryResume(t, v, source))
		supplied := make(chan error, 1)
		go func() { supplied <- s.VMM.(vmm.OnDemand).Supply(t.Context(), v.spec, withheld) }()
		v.expect(t, count, "3")
		close(withheld.released)
		check(t, <-supplied)
		v.expect(t, checkNoise, fmt.Sprint(noiseSize))
	})

	t.Run("late damage", func(t *testing.T) {
		v := st.load(t, s.newVM(t), id)
		source := v.source(t)
		// The pager gets copies, which can be spoiled once it runs.
		var copies []string
		for name, pack := range source.Memory.Packs {
			copied, err := os.Create(filepath.Join(t.TempDir(), name))
			check(t, err)
			_, err = copied.ReadFrom(pack.File)
			check(t, errors.Join(err, pack.File.Close()))
			source.Memory.Packs[name], copies = layer.Pack{File: copied, Key: pack.Key}, append(copies, copied.Name())
		}
		check(t, s.tryResume(t, v, source))
		check(t, v.Freeze(patient(t)))
		for _, path := range copies {
			check(t, os.Truncate(path, 0))
		}
		// A whole capture touches every page.
		_, _ = v.Capture(patient(t), "another")
		v.awaitEnd(t)
		err := v.Thaw(patient(t))
		if _, damaged := errors.AsType[*layer.DamageError](err); !damaged || !errors.Is(err, vmm.ErrGone) {
			t.Errorf("Thaw gave %v", err)
		}
	})
}

// withheldPacks gives ranges at once, and whole packs once they are released.
type withheldPacks struct {
	files    map[string]string
	released chan struct{}
}

func (w withheldPacks) Packs() []string { return slices.Collect(maps.Keys(w.files)) }

func (w withheldPacks) Open(ctx context.Context, pack string) (*os.File, error) {
	if err := wait.Until(ctx, w.released); err != nil {
		return nil, err
	}
	return os.Open(w.files[pack])
}

func (w withheldPacks) Range(_ context.Context, pack string, offset, length int64) ([]byte, error) {
	file, err := os.Open(w.files[pack])
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.NewSectionReader(file, offset, length))
}

func findPager(t *testing.T, v *vm) int {
	for _, pattern := range []string{"/sys/fs/cgroup/yurt/%s/cgroup.procs", "/sys/fs/cgroup/memory/yurt/%s/cgroup.procs"} {
		members, _ := os.ReadFile(fmt.Sprintf(pattern, v.spec.ID))
		for member := range strings.FieldsSeq(string(members)) {
			if pid, _ := strconv.Atoi(member); pid != v.PID() {
				return pid
			}
		}
	}
	t.Fatal("the VM's cgroup has no pager")
	return 0
}

func testPagerConfinement(t *testing.T, v *vm, proc string) {
	status, err := os.ReadFile(proc + "status")
	check(t, err)
	ids := fmt.Sprintf("%[1]d %[1]d %[1]d %[1]d", testUID)
	for name, want := range map[string]string{"Uid": ids, "Gid": ids, "Groups": "", "CapPrm": "0000000000000000"} {
		if got := field(string(status), name); got != want {
			t.Errorf("the pager's %s is %q, want %q", name, got, want)
		}
	}
	if entries, err := os.ReadDir(proc + "root"); err != nil || len(entries) > 0 {
		t.Errorf("the pager's root holds %v (error %v)", entries, err)
	}
	if sameFile(t, proc+"ns/net", "/proc/self/ns/net") || sameFile(t, proc+"ns/net", v.spec.Netns) {
		t.Error("the pager has a network")
	}
	t.Logf("the pager has %s of private memory", field(string(status), "RssAnon"))
}
