package disks

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/image"
	"github.com/yurt-sandbox/yurt/internal/template"
	"github.com/yurt-sandbox/yurt/internal/vmm"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

var mebibyte = bytes.Repeat([]byte{1}, 1<<20)

// quotaRig is a cache whose sandboxes use the files in used. Each of its files has 1 MiB.
type quotaRig struct {
	*testing.T
	*Cache
	used      []string
	snapshots string
	clock     time.Time
}

func newQuotaRig(t *testing.T, mib int64) *quotaRig {
	r := &quotaRig{T: t, snapshots: t.TempDir(), clock: time.Now().Add(-time.Hour)}
	var err error
	r.Cache, err = Open(t.TempDir(), template.NewStore(template.Config{SnapshotDir: r.snapshots}), mib<<20, func(string) []string { return r.used })
	check(t, err)
	return r
}

// age makes path the last used so far.
func (r *quotaRig) age(path string) string {
	r.clock = r.clock.Add(time.Second)
	check(r.T, os.Chtimes(path, time.Time{}, r.clock))
	return path
}

func (r *quotaRig) disk(owner, id string) string {
	check(r.T, os.WriteFile(r.Path(owner, id), mebibyte, 0o600))
	return r.age(r.Path(owner, id))
}

// booted makes one of acme's snapshots, in the directory that form gives for its name.
func (r *quotaRig) booted(form string, n int) string {
	sum := sha256.Sum256([]byte("acme"))
	dir := filepath.Join(r.snapshots, fmt.Sprintf(form, fmt.Sprintf("build%x-%016x", sum[:16], n)))
	check(r.T, errors.Join(os.MkdirAll(dir, 0o700), os.WriteFile(filepath.Join(dir, "memory"), mebibyte, 0o600)))
	return r.age(dir)
}

func (r *quotaRig) create(ctx context.Context, owner, id string) error {
	_, err := r.Cache.create(ctx, owner, func(_ context.Context, file *os.File) (string, error) {
		_, err := file.Write(mebibyte)
		return id, err
	})
	return err
}

func (r *quotaRig) want(there bool, paths ...string) {
	r.Helper()
	for _, path := range paths {
		if exists(path) != there {
			r.Errorf("%s is there: %t", filepath.Base(path), !there)
		}
	}
}

func (r *quotaRig) wantRefusal(err error) {
	r.Helper()
	if fault.CodeOf(err) != fault.NoCapacity || !strings.Contains(err.Error(), "disk.tenant_quota_mb") {
		r.Errorf("got %v, want a refusal that names the option", err)
	}
}

func TestAQuotaEvictsTheTenantsUnusedFilesAndThenRefuses(t *testing.T) {
	r := newQuotaRig(t, 6)
	others := []string{r.disk("acme-2", "a"), r.disk(SharedOwner, "a")}
	used := template.Snapshot{BaseDisk: r.disk("acme", "root"), TopDisk: r.disk("acme", "top"), Dir: r.booted("%s", 0)}
	r.used = []string{used.BaseDisk, used.TopDisk, used.Dir}
	unused := []string{r.disk("acme", "z"), r.booted("%s", 1), r.disk("acme", "a")}

	request, done := context.WithCancel(t.Context())
	defer done()
	for i := range unused {
		check(t, r.create(request, "acme", fmt.Sprint(i)))
		r.want(false, unused[:i+1]...)
		r.want(true, unused[i+1:]...)
	}
	r.wantRefusal(r.create(request, "acme", "refused"))
	r.want(false, r.Path("acme", "refused"))
	check(t, r.create(request, "acme-2", "b"))
	for i := range 7 {
		check(t, r.create(request, SharedOwner, fmt.Sprint(i)))
	}
	done()
	check(t, r.create(t.Context(), "acme", "later"))
	r.want(true, append(others, used.BaseDisk, used.TopDisk, used.Dir)...)
}

func TestAQuotaStopsADiskWhileItIsWritten(t *testing.T) {
	r := newQuotaRig(t, 1)
	_, err := r.CreateHashed(t.Context(), "acme", func(ctx context.Context, file *os.File) error {
		scratch := file.Name() + image.ScratchMark + "1"
		defer os.Remove(scratch)
		check(t, errors.Join(os.WriteFile(file.Name(), mebibyte, 0), os.WriteFile(scratch, mebibyte, 0o600)))
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		<-ctx.Done()
		r.want(true, file.Name(), scratch)
		return ctx.Err()
	})
	r.wantRefusal(err)
	_, err = r.Spool(t.Context(), "acme", bytes.NewReader(bytes.Repeat(mebibyte, 2)))
	r.wantRefusal(err)
	if left, _ := os.ReadDir(r.dir); len(left) > 0 {
		t.Errorf("left: %v", left)
	}
}

func TestAQuotaCountsABootedSnapshotBeforeItIsKept(t *testing.T) {
	r := newQuotaRig(t, 2)
	room := r.Room(t.Context(), "acme", vmm.Spec{})
	found, unused := r.booted("%s", 0), r.disk("acme", "unused")
	room.Pin(found)
	r.booted(".build-%s/out", 1)
	check(t, room.Admit())
	r.want(false, unused)
	r.booted(".build-%s/out", 2)
	r.wantRefusal(room.Admit())
	r.want(true, found)
}

func TestTheDefaultQuotaTakesADiskAndCountsNoHoles(t *testing.T) {
	r := newQuotaRig(t, 0)
	check(t, r.create(t.Context(), "acme", "a"))
	// A hole takes no room.
	check(t, errors.Join(os.Truncate(r.Path("acme", "a"), r.quota.bytes+1), r.quota.enforce("acme")))
}
