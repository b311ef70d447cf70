package egress_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/egress"
	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/egress/policy"
	"github.com/yurt-sandbox/yurt/internal/tapnet"
)

// BenchmarkSlotInTheProcess gives what the process adds to a warm slot, and to a claim, which sets the policy once.
// The aim is at most 1 MiB for a slot.
func BenchmarkSlotInTheProcess(b *testing.B) {
	const slots = 50
	n := newNode(b, egress.NewSite(b))
	privateKiB := func() (size float64) {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", n.pid()))
		_, rest, _ := strings.Cut(string(status), "RssAnon:")
		_, scanErr := fmt.Sscan(rest, &size)
		n.check(errors.Join(err, scanErr))
		return size
	}
	n.open(onlyA)
	first := privateKiB()
	for i := range slots {
		dir := b.TempDir()
		namespace, err := tapnet.Create(filepath.Join(dir, "netns"), 0)
		n.check(err)
		b.Cleanup(func() { n.check(errors.Join(namespace.Close(), tapnet.Remove(namespace.Path()))) })
		n.check(n.gateway(fmt.Sprint(i), dir).Open(namespace, onlyA, onlyA, audit.Start{}))
	}
	all := privateKiB()
	for i := 0; b.Loop(); i++ {
		n.check(n.SetPolicy([]policy.Policy{onlyA, onlyB}[i%2]))
	}
	b.ReportMetric(first, "KiB/tenant")
	b.ReportMetric((all-first)/slots, "KiB/slot")
}
