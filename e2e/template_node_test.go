package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/e2e/stack"
)

// A node has a build only as a cache: it fetches it on demand, and drops it with the tenant's key.
func TestSlowBuildLivesInTheStore(t *testing.T) {
	stack.Slow(t)
	t.Parallel()
	r := newBuildRig(t)
	s := r.stack
	r.build(model.BuildReady, "notes", r.buildContext("Dockerfile", "FROM slim\nRUN echo from-$(echo the-build) > /tmp/note\n"), "--from", "slim")
	clearCopies := func() []string {
		found, _ := filepath.Glob(filepath.Join(s.DataDir, "node", "disks", s.Tenant+"@*"))
		return found
	}
	forget := func() {
		t.Helper()
		if len(clearCopies()) == 0 {
			t.Fatal("the node has no disk of the build")
		}
		for _, path := range append(clearCopies(), cachedPacks(s)...) {
			r.check(os.Remove(path))
		}
	}

	// A job names it, in a size of its own.
	forget()
	job := runJob(t, s, "notes", "", nomadIdentity+snapshotIdentity+shellConfig(
		`cat /tmp/note; nproc; df -BM --output=size / | tail -1`, "template = \"notes\"\nvcpus = 2\ndisk_mb = 300"))
	var size int
	log := job.awaitLog(t, "stdout", "M\n")
	if _, err := fmt.Sscanf(log, "from-the-build\n2\n %dM", &size); err != nil || size < 250 || size > 300 {
		t.Errorf("the job printed %q", log)
	}
	job.await(t, "dead")

	// Revoking the key takes the build off the node.
	box := r.create(model.CreateRequest{Template: "notes"})
	r.output(box.ID, "sh", "-c", "echo from-the-sandbox >> /tmp/note")
	key := "yurt-transit/keys/snapshots." + s.Tenant
	s.Must(t, "vault", "write", "-f", key+"/rotate")
	s.Must(t, "vault", "write", key+"/config", "min_decryption_version=2")
	stack.Eventually(t, "the node to drop the build", func() error {
		if left := clearCopies(); len(left) > 0 {
			return errors.New(strings.Join(left, " "))
		}
		return nil
	})
	s.Must(t, "vault", "write", key+"/config", "min_decryption_version=1")

	// The sandbox that this paused needs neither the node's copy nor the template.
	s.Must(t, "yurt", "template", "rm", "notes")
	s.Must(t, "yurt", "resume", box.ID)
	if got := r.output(box.ID, "cat", "/tmp/note"); got != "from-the-build\nfrom-the-sandbox" {
		t.Errorf("the resumed sandbox has %q", got)
	}
	r.destroyAll()
}
