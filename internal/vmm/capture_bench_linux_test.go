package vmm_test

import (
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/vmm"
	"github.com/yurt-sandbox/yurt/internal/vmm/files"
)

// BenchmarkSnapshots gives ratios of medians. The two sides of each take turns, so that a busy host slows both.
func BenchmarkSnapshots(b *testing.B) {
	for _, name := range slices.Sorted(maps.Keys(implementations)) {
		b.Run(name, func(b *testing.B) {
			small := *newSuite(b, name)
			large := small
			small.memoryMiB, large.memoryMiB = 256, 2048
			smallStore, largeStore := small.newBenchStore(b), large.newBenchStore(b)
			b.Run("capture", func(b *testing.B) {
				benchmarkCapture(b, small.restoreStored(b, smallStore), large.restoreStored(b, largeStore))
			})
			b.Run("idle", func(b *testing.B) { benchmarkIdle(b, small.restoreStored(b, smallStore)) })
			b.Run("resume", func(b *testing.B) { small.benchmarkResume(b, smallStore) })
		})
	}
}

func (s *suite) newBenchStore(b *testing.B) *store {
	v := s.boot(b, s.newVM(b))
	check(b, v.agent.Warm(patient(b)))
	template := v.snapshot(b, filepath.Join(b.TempDir(), "template"))
	check(b, s.Cleanup(v.spec))
	return newStore(b, template)
}

type samples []float64

func (s *samples) time(f func()) {
	start := time.Now()
	f()
	*s = append(*s, time.Since(start).Seconds()*1000)
}

func (s samples) median() float64 { return slices.Sorted(slices.Values(s))[len(s)/2] }

func benchmarkCapture(b *testing.B, small, large *storedVM) {
	const changed = 8 << 20
	var frozen, stored [2]samples
	for b.Loop() {
		for i, v := range []*storedVM{small, large} {
			v.sh(b, "dd if=/dev/urandom of=/dev/shm/noise bs=1M count=8 conv=notrunc status=none")
			var c vmm.Capture
			frozen[i].time(func() { c = v.capture(b, v.baseline) })
			stored[i] = append(stored[i], float64(v.commit(b, c).Stored))
		}
	}
	b.ReportMetric(frozen[0].median(), "frozen-256MiB-ms")
	b.ReportMetric(frozen[1].median(), "frozen-2GiB-ms")
	b.ReportMetric(frozen[1].median()/frozen[0].median(), "frozen-2GiB/256MiB")
	b.ReportMetric(slices.Max(stored[1])/changed, "most-stored/changed")
}

func benchmarkIdle(b *testing.B, v *storedVM) {
	v.save(b)
	var stored samples
	for b.Loop() {
		time.Sleep(time.Second)
		stored = append(stored, float64(v.save(b).Stored))
	}
	b.ReportMetric(slices.Max(stored)/float64(v.spec.MemoryBytes())*100, "most-%-of-memory")
}

// benchmarkResume times each start from its snapshot's id or directory to the agent's answer.
func (s *suite) benchmarkResume(b *testing.B, st *store) {
	v := s.restoreStored(b, st)
	var ids []string
	for range 100 {
		v.sh(b, "dd if=/dev/urandom of=/root/noise bs=64k count=4 conv=notrunc,fsync status=none")
		ids = append(ids, v.save(b).ID)
	}
	check(b, s.Cleanup(v.spec))

	var bare, first, hundredth, pass samples
	for b.Loop() {
		place := s.newVM(b)
		bare.time(func() { s.restoreIn(b, place, st.template) })
		check(b, s.Cleanup(place.spec))
		for id, times := range map[string]*samples{ids[0]: &first, ids[99]: &hundredth} {
			place := s.newVM(b)
			times.time(func() { s.resumeIn(b, place, st, id) })
			check(b, s.Cleanup(place.spec))
		}
		source, path := st.load(b, place, ids[0]).source(b), filepath.Join(place.spec.Dir, "pass")
		pass.time(func() { check(b, files.Unpack(b.Context(), path, source.Memory)) })
		check(b, errors.Join(files.Erase(path), source.Memory.Close(), source.Disk.Close()))
	}
	b.ReportMetric(bare.median(), "restore-ms")
	b.ReportMetric(first.median(), "resume-ms")
	b.ReportMetric(pass.median(), "decrypting-pass-ms")
	b.ReportMetric(first.median()/bare.median(), "resume/restore")
	b.ReportMetric((first.median()-pass.median())/bare.median(), "resume-less-pass/restore")
	b.ReportMetric(hundredth.median()/first.median(), "100th/1st")
}
