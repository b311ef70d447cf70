package disks

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/template"
)

func TestWhatIsInClearGoesWhenRevokedOrUnused(t *testing.T) {
	snapshots := t.TempDir()
	d := &Cache{dir: t.TempDir(), templates: template.NewStore(template.Config{SnapshotDir: snapshots})}
	bootedOf := func(owner string) string {
		sum := sha256.Sum256([]byte(owner))
		return filepath.Join(snapshots, fmt.Sprintf("build%x-0123456789abcdef", sum[:16]))
	}
	stays := map[string]bool{"ada": false, "ada-2": true, "idle": false, "diskless": false}
	for owner := range stays {
		if err := errors.Join(os.WriteFile(d.Path(owner, "root"), nil, 0o600), os.Mkdir(bootedOf(owner), 0o700)); err != nil {
			t.Fatal(err)
		}
	}
	err := errors.Join(
		os.Chtimes(d.Path("idle", "root"), time.Time{}, time.Now().Add(-2*diskRetention)), os.Remove(d.Path("diskless", "root")),
		d.Sweep(nil, "ada"), d.Sweep(nil, "diskless"),
	)
	if err != nil {
		t.Fatal(err)
	}
	for owner, want := range stays {
		if disk, booted := exists(d.Path(owner, "root")), exists(bootedOf(owner)); disk != want || booted != want {
			t.Errorf("%s has its disk: %t, and its booted snapshot: %t", owner, disk, booted)
		}
	}
}
