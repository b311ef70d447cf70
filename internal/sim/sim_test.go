package sim

import (
	"flag"
	"io"
	"maps"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/yurt-sandbox/yurt/internal/needs"
)

var (
	firstSeed = flag.Uint64("first", 1, "the first seed")
	seedCount = flag.Uint64("seeds", 20, "how many seeds to play")
	show      = flag.Bool("show", false, "print every call and log line")
)

func TestMain(m *testing.M) {
	// With one processor, the goroutines that wake at one instant run in the same order each time.
	runtime.GOMAXPROCS(1)
	debug.SetGCPercent(1000)
	m.Run()
}

func play(t *testing.T, seed uint64) Result {
	return inBubble(t, func(dir string, out io.Writer) Result { return Run(seed, dir, out) })
}

// playStory plays a story in place of the storm, in a world that setUp has changed before it starts.
func playStory(t *testing.T, setUp, story func(*world)) {
	result := inBubble(t, func(dir string, out io.Writer) Result {
		w := newWorld(1, dir, out)
		setUp(w)
		return w.run(story)
	})
	for _, failure := range result.Failures {
		t.Error(failure)
	}
}

func inBubble(t *testing.T, run func(dir string, out io.Writer) Result) (result Result) {
	var out io.Writer
	if *show {
		out = os.Stdout
	}
	// The nodes sync their files, which costs nothing in memory.
	dir, err := os.MkdirTemp("/dev/shm", "yurt-sim")
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(dir)
	synctest.Test(t, func(*testing.T) { result = run(dir, out) })
	return result
}

func TestSeeds(t *testing.T) {
	counts := map[string]int{}
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		result := play(t, seed)
		if len(result.Failures) > 0 {
			t.Errorf("seed %d: %s", seed, result.Failures[0])
		}
		for kind, count := range result.Counts {
			counts[kind] += count
		}
	}
	for _, kind := range slices.Sorted(maps.Keys(counts)) {
		t.Logf("%9d %s", counts[kind], kind)
	}
}

// Two timers that are set for one instant fire in random order, which changes the course of about one seed in 500.
// A loop over a map in the real code would change most.
func TestSeedsReplay(t *testing.T) {
	needs.Long(t, "cannot pass under the race detector, which shuffles the goroutines")
	var strayed []uint64
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		if first, second := play(t, seed), play(t, seed); first.Course != second.Course {
			strayed = append(strayed, seed)
		}
	}
	if t.Logf("seeds that took another course: %v", strayed); len(strayed) > 2 {
		t.Fail()
	}
}
