package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/e2e/stack"
	"github.com/yurt-sandbox/yurt/internal/nodeapi"
)

// newBuildRig returns a new tenant of the shared stack, whose default pool has the smallest sandboxes.
func newBuildRig(t *testing.T) poolRig {
	r := poolRigOn(t, stack.Shared(t).NewTenant(t))
	r.runPool("size=0")
	return r
}

// buildContext writes files, given as pairs of a name and its content, to a new directory.
func (r poolRig) buildContext(files ...string) string {
	dir := r.TempDir()
	for i := 0; i < len(files); i += 2 {
		r.check(os.MkdirAll(filepath.Dir(filepath.Join(dir, files[i])), 0o755))
		r.check(os.WriteFile(filepath.Join(dir, files[i]), []byte(files[i+1]), 0o644))
	}
	return dir
}

// build runs `yurt template build`, expects a status, and returns the build and its log.
func (r poolRig) build(status string, args ...string) (build model.Build, log string) {
	r.Helper()
	began := time.Now()
	result := r.stack.Run(r, "yurt", append([]string{"template", "build", "--json"}, args...)...)
	if json.Unmarshal([]byte(result.Stdout), &build) != nil || build.Status != status || (result.Code == 0) != (status == model.BuildReady) {
		r.Fatalf("the build should be %s: %s", status, result)
	}
	r.Logf("after %s:\n%s", time.Since(began).Round(time.Second), result.Stderr)
	return build, result.Stderr
}

// page asks port 8000 of a sandbox once.
func (r poolRig) page(id string) string {
	r.Helper()
	conn, err := r.api.Dial(r.ctx(), id, 8000)
	r.check(err)
	defer conn.Close()
	_, err = io.WriteString(conn, "GET / HTTP/1.0\r\n\r\n")
	r.check(err)
	reply, err := io.ReadAll(conn)
	r.check(err)
	_, body, _ := strings.Cut(string(reply), "\r\n\r\n")
	return strings.TrimSpace(body)
}

// slotsOf counts by build the slots of a pool that are warm, or were until they were claimed.
func (r poolRig) slotsOf(pool string) (warm map[string]int, claimed int, _ error) {
	all, err := r.node.List(r.Context())
	warm = map[string]int{}
	for _, s := range all {
		switch {
		case s.Tenant != r.stack.Tenant || !strings.HasPrefix(s.JobID, pool+"/dispatch-"):
		case s.State == nodeapi.Warm:
			warm[s.Build]++
		case s.State != nodeapi.Preparing:
			claimed++
		}
	}
	return warm, claimed, err
}

func (r poolRig) awaitRolled(pool, build string, size int) {
	r.Helper()
	stack.Eventually(r, "the pool to have only slots of "+build, func() error {
		warm, _, err := r.slotsOf(pool)
		if err == nil && (len(warm) != 1 || warm[build] != size) {
			err = fmt.Errorf("it has %v", warm)
		}
		return err
	})
}

// watchSlots looks at a pool until its result is called, which gives the fewest slots that it had.
func (r poolRig) watchSlots(pool string) (fewest func() int) {
	done, least := make(chan struct{}), make(chan int, 1)
	go func() {
		seen := -1
		for {
			if warm, count, err := r.slotsOf(pool); err == nil {
				for _, n := range warm {
					count += n
				}
				if seen < 0 || count < seen {
					seen = count
				}
			}
			select {
			case <-done:
				least <- seen
				return
			case <-time.After(50 * time.Millisecond):
			}
		}
	}()
	fewest = sync.OnceValue(func() int { close(done); return <-least })
	r.Cleanup(func() { fewest() })
	return fewest
}

// wantNotStored searches the names and the bytes of the tenant's objects.
func (r poolRig) wantNotStored(texts ...string) {
	r.Helper()
	searched := 0
	r.check(filepath.WalkDir(filepath.Join(r.stack.DataDir, "store", r.stack.Tenant), func(path string, _ fs.DirEntry, _ error) error {
		content, _ := os.ReadFile(path) // or it is a folder, or has just been collected
		searched += len(content)
		for _, text := range texts {
			if strings.Contains(path, text) || strings.Contains(string(content), text) {
				r.Errorf("%s has %q in clear", path, text)
			}
		}
		return nil
	}))
	if searched == 0 {
		r.Error("the tenant has stored nothing")
	}
}

func (r poolRig) wantRefused(text string, args ...string) {
	r.Helper()
	if result := r.stack.Run(r, "yurt", args...); result.Code == 0 || !strings.Contains(result.Stderr, text) {
		r.Errorf("yurt %q should fail with %q: %s", args, text, result)
	}
}
