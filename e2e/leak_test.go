package e2e

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/e2e/stack"
	"github.com/yurt-sandbox/yurt/internal/tapnet"
	"github.com/yurt-sandbox/yurt/internal/vmm/process"
	"github.com/yurt-sandbox/yurt/internal/vmm/volume"
)

func TestNothingLeaks(t *testing.T) {
	r := newLeakRig(t)
	r.wantNoLeak(6)
	r.wantOrphansRemoved()
}

func TestSlowNothingLeaksIn500Cycles(t *testing.T) {
	stack.Slow(t)
	newLeakRig(t).wantNoLeak(500)
}

// leakSlack is how far each measure may end above where it began. The others must not at all.
var leakSlack = map[string]int64{
	"heap KiB":     1 << 10,
	"resident KiB": 16 << 10, // Go returns freed memory slowly
	"volume KiB":   8 << 10,  // XFS's indexes stay
	"file KiB":     64,
}

// leakRig has a node with no warm slot, so that at rest it holds nothing.
type leakRig struct {
	poolRig
	dir string
	ids *sync.Map // of every sandbox so far
}

func newLeakRig(t *testing.T) leakRig {
	s := stack.Start(t, stack.Options{Template: "slim"})
	return leakRig{poolRigOn(t, s), s.Nodes[0].Dir, new(sync.Map)}
}

func (r leakRig) wantNoLeak(cycles int) {
	r.cycle(3) // the first ones make what lasts: a template, keys and connections
	before := r.atRest(nil)
	began := time.Now()
	r.cycle(cycles)
	took := time.Since(began)
	after := r.atRest(before)
	r.Logf("%d cycles in %s\nbefore: %v\nafter:  %v", cycles, took.Round(time.Second), before, after)
}

// cycle creates and destroys sandboxes, three at a time. One in ten runs a command that its gateway logs.
func (r leakRig) cycle(count int) {
	var next atomic.Int64
	_, errs := r.race(3, func(int) (model.Sandbox, error) {
		for i := next.Add(1); i <= int64(count); i = next.Add(1) {
			sandbox, err := r.api.Create(r.ctx(), model.CreateRequest{TimeoutSeconds: 1800}, "")
			if err != nil {
				return sandbox, err
			}
			r.ids.Store(sandbox.ID, true)
			if i%10 == 1 {
				_, err = r.api.Run(r.ctx(), sandbox.ID, model.CommandRequest{Command: []string{"getent", "ahostsv4", "localhost.invalid"}}, io.Discard, os.Stderr)
			}
			if err = errors.Join(err, r.api.Destroy(r.ctx(), sandbox.ID)); err != nil {
				return sandbox, err
			}
		}
		return model.Sandbox{}, nil
	})
	r.check(errors.Join(errs...))
}

// atRest has Nomad collect its allocations and lets the egress logs' day pass. It waits for the measures to be back at before.
func (r leakRig) atRest(before map[string]int64) (now map[string]int64) {
	logs, _ := filepath.Glob(filepath.Join(r.dir, "egress", "*"))
	if len(logs) == 0 {
		r.Fatal("the sandboxes left no egress log")
	}
	for _, log := range logs {
		_ = os.Chtimes(log, time.Time{}, time.Now().Add(-25*time.Hour)) // an empty one may have gone
	}
	stack.Eventually(r, "the node to hold no sandbox", func() error {
		// The client library tries to decode the empty reply.
		if err := r.stack.Nomad.Nodes().GC(r.stack.Nodes[0].ID, nil); err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		for _, pattern := range []string{"sandboxes/i*", "egress/*", "gateways/*"} {
			if left, _ := filepath.Glob(filepath.Join(r.dir, pattern)); len(left) > 0 {
				return fmt.Errorf("%d are left, such as %s", len(left), left[0])
			}
		}
		return nil
	})
	stack.Eventually(r, "the node to be back where it began", func() error {
		now = r.measure()
		for name, was := range before {
			if now[name] > was+leakSlack[name] {
				return fmt.Errorf("%s have grown\nbefore: %v\nnow:    %v", name, before, now)
			}
		}
		return nil
	})
	return now
}

func (r leakRig) scrape(name string) float64 {
	return stack.Scrape(r, r.stack.Nodes[0].MetricsURL(r)).Sum(name)
}

func (r leakRig) measure() map[string]int64 {
	m := map[string]int64{"heap KiB": 1 << 40, "goroutines": 1 << 40, "descriptors": 1 << 40}
	// Each scrape makes garbage. The least that is seen over two collections is what lives.
	for first := r.scrape("go_memstats_last_gc_time_seconds"); ; {
		metrics := stack.Scrape(r, r.stack.Nodes[0].MetricsURL(r))
		m["heap KiB"] = min(m["heap KiB"], int64(metrics.Sum("go_memstats_heap_alloc_bytes"))>>10)
		m["goroutines"] = min(m["goroutines"], int64(metrics.Sum("go_goroutines")))
		m["descriptors"] = min(m["descriptors"], int64(metrics.Sum("process_open_fds")))
		m["resident KiB"] = int64(metrics.Sum("process_resident_memory_bytes")) >> 10
		if last := metrics.Sum("go_memstats_last_gc_time_seconds"); last != first {
			if first, m["collections"] = last, m["collections"]+1; m["collections"] == 3 {
				break
			}
		}
	}
	delete(m, "collections")
	m["namespaces"], m["mounts"], m["cgroups"] = r.namespaces(), r.mounts(r.dir), 0
	for id := range r.ids.Range {
		m["cgroups"] += int64(len(cgroupsOf(id.(string))))
	}
	vms, err := process.Below(r.dir)
	r.check(err)
	m["VMs"] = int64(len(vms))
	r.check(filepath.Walk(r.dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil && filepath.Ext(path) == ".xfs" {
			// What is allocated and free is the reserve, which follows the largest VM. So does the balloon.
			var ready int64
			ready, _, err = volume.Usage(strings.TrimSuffix(path, ".xfs"))
			m["volume KiB"] = info.Sys().(*syscall.Stat_t).Blocks/2 - ready>>10
		} else if m["files"]++; err == nil && !info.IsDir() && info.Name() != ".balloon" {
			m["file KiB"] += info.Sys().(*syscall.Stat_t).Blocks / 2
		}
		return err
	}))
	return m
}

// namespaces counts the network namespaces that the plugin's threads are in, or that it has open.
func (r leakRig) namespaces() int64 {
	seen := map[string]bool{}
	for _, pattern := range []string{"/proc/%d/task/*/ns/net", "/proc/%d/fd/*"} {
		links, _ := filepath.Glob(fmt.Sprintf(pattern, r.stack.PID(r, stack.Plugin)))
		for _, link := range links {
			if target, _ := os.Readlink(link); strings.HasPrefix(target, "net:") || strings.Contains(target, "/netns") {
				seen[target] = true
			}
		}
	}
	return int64(len(seen))
}

func (r leakRig) mounts(below string) int64 {
	table, err := os.ReadFile("/proc/self/mounts")
	r.check(err)
	return int64(strings.Count(string(table), " "+below+"/"))
}

func cgroupsOf(id string) []string {
	unified, _ := filepath.Glob("/sys/fs/cgroup/yurt/" + id)
	split, _ := filepath.Glob("/sys/fs/cgroup/*/yurt/" + id)
	return append(unified, split...)
}

// wantOrphansRemoved leaves a VM without a directory, and a directory with mounts and without a VM, beside a sandbox that must run on.
func (r leakRig) wantOrphansRemoved() {
	kept, lost := r.create(model.CreateRequest{}).ID, r.create(model.CreateRequest{}).ID
	sandboxes := filepath.Join(r.dir, "sandboxes")
	if len(cgroupsOf(lost)) == 0 {
		r.Fatal("a running sandbox has no cgroup where this test looks")
	}
	r.stack.Suspend(r, stack.Plugin)
	r.check(errors.Join(tapnet.Remove(filepath.Join(sandboxes, lost, "netns")), os.RemoveAll(filepath.Join(sandboxes, lost))))
	r.check(os.WriteFile(filepath.Join(sandboxes, "notes.txt"), nil, 0o600))
	r.stack.Kill(r, stack.Plugin)
	stack.Eventually(r, "the next plugin to remove the VM", func() error {
		if left := cgroupsOf(lost); len(left) > 0 {
			return fmt.Errorf("%s is left", left)
		}
		return nil
	})

	resume := r.stack.Suspend(r, stack.Plugin)
	stray, foreign := filepath.Join(sandboxes, "i00000000000000000000"), r.TempDir()
	r.check(errors.Join(os.MkdirAll(filepath.Join(stray, "bound"), 0o700), os.WriteFile(filepath.Join(foreign, "precious"), nil, 0o600)))
	r.check(syscall.Mount(foreign, filepath.Join(stray, "bound"), "", syscall.MS_BIND, ""))
	namespace, err := tapnet.Create(filepath.Join(stray, "netns"), 0)
	r.check(err)
	r.check(namespace.Close())
	resume()
	stack.Eventually(r, "the running plugin to remove the directory", func() error {
		_, err := os.Stat(stray)
		if removed := r.scrape("yurt_node_orphans_removed_total"); err == nil || removed != 4 {
			return fmt.Errorf("it has counted %v of one VM, two mounts and one directory; stat says %w", removed, err)
		}
		return nil
	})
	for _, path := range []string{filepath.Join(foreign, "precious"), filepath.Join(sandboxes, "notes.txt")} {
		if _, err := os.Stat(path); err != nil {
			r.Errorf("a file that is not yurt's is gone: %v", err)
		}
	}
	r.output(kept, "true")
}
