package sim

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"log/slog"
	"math"
	mathrand "math/rand/v2"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/yurt-sandbox/yurt/internal/wait"
)

// world is one seed's cluster.
type world struct {
	seed  uint64
	dir   string
	began time.Time
	// out takes every call and log line, if the seed is being replayed.
	out io.Writer
	// latency, unless it is 0, is what every call takes.
	latency time.Duration
	crowd   crowd
	// changed rings when something that a fake may be waiting for has happened.
	changed wait.Bell
	// requested rings when a user calls the API.
	requested wait.Bell

	// mu guards the rest, and all the fakes' state. Nobody sleeps with it.
	mu       sync.Mutex
	nomad    *fakeNomad
	objects  map[string]object
	machines []*machine
	replicas []*replica
	// faultRate is the share of calls that meet a mishap, and down has the services that are away.
	faultRate float64
	down      map[string]bool
	// bootTime is how long a node takes for its first start of each shape.
	bootTime time.Duration
	// latest has the last VM that was started under each sandbox's id. exposed has the
	// sandboxes that have had a VM on a machine which was cut off or lost power.
	latest  map[string]*vm
	exposed map[string]bool
	// exchanges are all the users' requests to their guests.
	exchanges []*exchange
	result    Result
}

// Result is how a seed went.
type Result struct {
	// Failures are the broken invariants.
	Failures []string
	// Course is a digest of all calls and their times. A replay has the same.
	Course uint64
	// Counts says how often each kind of thing happened.
	Counts map[string]int
}

// Run plays one seed in a synctest bubble, with its files in dir. It writes what happens to out, unless that is nil.
// It replaces crypto/rand's source, so a process runs one seed at a time.
func Run(seed uint64, dir string, out io.Writer) Result {
	return newWorld(seed, dir, out).run(func(w *world) { w.checkNothingIsLeft(w.storm()) })
}

func newWorld(seed uint64, dir string, out io.Writer) *world {
	w := &world{
		seed: seed, dir: dir, began: time.Now(), out: out, objects: map[string]object{}, down: map[string]bool{},
		latest: map[string]*vm{}, exposed: map[string]bool{}, result: Result{Counts: map[string]int{}},
	}
	w.nomad = newFakeNomad(w)
	w.must(os.WriteFile(w.rootDisk(), []byte("root"), 0o600))
	for i := range 2 {
		w.machines, w.replicas = append(w.machines, newMachine(w, i)), append(w.replicas, &replica{w: w, name: fmt.Sprint("api", i)})
	}
	return w
}

// run starts the cluster, plays a story in it, and stops it.
func (w *world) run(story func(*world)) Result {
	defer func(source io.Reader) { rand.Reader = source }(rand.Reader)
	rand.Reader = &seededReader{w: w}
	for i := range 2 {
		w.machines[i].startPlugin()
		w.replicas[i].start()
	}

	story(w)

	for i := range 2 {
		w.replicas[i].crash()
		w.machines[i].shutDown()
	}
	time.Sleep(time.Hour) // a bubble must outlast its goroutines
	defer w.lock()()
	return w.result
}

func (w *world) lock() (unlock func()) {
	w.mu.Lock()
	return w.mu.Unlock
}

// change is for what a fake may be waiting for.
func (w *world) change(f func()) {
	defer w.changed.Ring()
	defer w.lock()()
	f()
}

// await returns once condition, which it calls with mu held, is true.
func (w *world) await(ctx context.Context, condition func() bool) error {
	for {
		next, unlock := w.changed.Next(), w.lock()
		met := condition()
		if unlock(); met {
			return nil
		}
		select {
		case <-next:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// dice gives random numbers that follow from the seed, the time and a label. So they do not depend on which goroutine ran first.
func (w *world) dice(label ...string) *mathrand.Rand {
	return mathrand.New(mathrand.NewPCG(w.digest(label...), w.seed))
}

func (w *world) digest(label ...string) uint64 {
	sum := (w.seed<<40 ^ uint64(time.Since(w.began))) * 0x9e3779b97f4a7c15
	for _, part := range label {
		for i := range len(part) {
			sum = (sum ^ uint64(part[i])) * 0x100000001b3 // FNV
		}
	}
	return sum
}

// upTo is a time below limit. A tenth of it is as likely to be passed as half.
func upTo(dice *mathrand.Rand, limit time.Duration) time.Duration {
	return time.Duration(float64(limit) * math.Pow(100, -dice.Float64()))
}

// note counts and shows something that has happened. The caller holds mu.
func (w *world) note(kind string, details ...string) {
	w.result.Counts[kind]++
	w.result.Course += w.digest(details...)
	if w.out != nil {
		fmt.Fprintf(w.out, "%12.6f %s: %s\n", time.Since(w.began).Seconds(), kind, strings.Join(details, " "))
	}
}

func (w *world) tell(kind string, details ...string) {
	defer w.lock()()
	w.note(kind, details...)
}

// broken notes a broken invariant. The caller holds mu.
func (w *world) broken(format string, args ...any) {
	failure := fmt.Sprintf(format, args...)
	w.note("FAILURE", failure)
	w.result.Failures = append(w.result.Failures, failure)
}

func (w *world) fail(format string, args ...any) {
	defer w.lock()()
	w.broken(format, args...)
}

func (w *world) must(err error) {
	if err != nil {
		w.fail("the simulation itself failed: %v", err)
	}
}

func (w *world) logger(name string) *slog.Logger {
	if w.out == nil {
		return slog.New(slog.DiscardHandler)
	}
	return slog.New(slog.NewTextHandler(w.out, &slog.HandlerOptions{Level: slog.LevelDebug})).With("in", name)
}

// seededReader stands in for the source of all ids and keys.
type seededReader struct {
	w *world

	mu    sync.Mutex
	at    time.Time
	reads map[int]int // at that time, by length
}

func (r *seededReader) Read(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if now := time.Now(); !now.Equal(r.at) {
		r.at, r.reads = now, map[int]int{}
	}
	r.reads[len(p)]++
	dice := r.w.dice(strconv.Itoa(len(p)), "/", strconv.Itoa(r.reads[len(p)]))
	for i := range p {
		p[i] = byte(dice.Uint32())
	}
	return len(p), nil
}
