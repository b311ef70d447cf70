package vmm_test

import (
	"io"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/guest"
)

// BenchmarkVMM times each bare VMM, up to an answer from the guest's agent.
func BenchmarkVMM(b *testing.B) {
	for _, name := range slices.Sorted(maps.Keys(implementations)) {
		b.Run(name, func(b *testing.B) { newSuite(b, name).benchmark(b) })
	}
}

func (s *suite) benchmark(b *testing.B) {
	first := s.boot(b, s.newVM(b))
	check(b, first.agent.Warm(patient(b)))
	snapshot := first.snapshot(b, filepath.Join(b.TempDir(), "snapshot"))
	check(b, s.Cleanup(first.spec))

	starts := func(start func(*testing.B) *vm) func(*testing.B) {
		return func(b *testing.B) {
			var rss uint64
			for b.Loop() {
				v := start(b)
				b.StopTimer()
				rss = v.usage(b).RSS
				check(b, s.Cleanup(v.spec))
				b.StartTimer()
			}
			b.ReportMetric(float64(rss)/(1<<20), "private-MiB")
		}
	}
	b.Run("boot", starts(func(b *testing.B) *vm { return s.boot(b, s.newVM(b)) }))
	b.Run("restore", starts(func(b *testing.B) *vm { return s.restore(b, snapshot) }))

	v := s.restore(b, snapshot)
	check(b, v.agent.Prepare(patient(b), guest.Identity{Hostname: "bench", Entropy: make([]byte, 64)}, nil))
	b.Run("freeze and thaw", func(b *testing.B) {
		ctx := patient(b)
		for b.Loop() {
			check(b, v.Freeze(ctx))
			check(b, v.Thaw(ctx))
			check(b, v.agent.Ping(ctx))
		}
	})

	const size = 256 << 20 // more than the guest can cache
	upload := func(b *testing.B) {
		check(b, v.envd.Write(patient(b), "root", "/root/large", io.LimitReader(rand.NewChaCha8([32]byte{}), size)))
	}
	b.Run("upload", func(b *testing.B) {
		b.SetBytes(size)
		for b.Loop() {
			upload(b)
		}
	})
	b.Run("download", func(b *testing.B) {
		b.SetBytes(size)
		upload(b)
		for b.Loop() {
			content, _, err := v.envd.Read(patient(b), "root", "/root/large")
			check(b, err)
			_, err = io.CopyN(io.Discard, content, size)
			check(b, err)
			check(b, content.Close())
		}
	})
}
