package telemetry

import (
	"context"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

const TimingHeader = "Server-Timing"

// Total names the last of a request's timings, which is the whole and no phase.
const Total = "total"

const maxRemotePhases = 32

type (
	timingsKey struct{}
	phaseKey   struct{}
)

// Timings divides one request's time among its phases. Each instant goes to the phase that began
// last and has not ended, so phases never overlap, even if they nest or run side by side.
type Timings struct {
	mu    sync.Mutex
	began time.Time
	// since is when the time was last handed out.
	since  time.Time
	open   []*string
	phases []Timing
	calls  map[string]remoteCall // by phase
}

// Timing is one entry of a Server-Timing header.
type Timing struct {
	Name string
	Took time.Duration
}

// remoteCall is the longest call to a node within one phase.
type remoteCall struct {
	took   time.Duration
	phases []Timing
}

// WithTimings starts the clock of a request.
func WithTimings(ctx context.Context) (context.Context, *Timings) {
	now := time.Now()
	t := &Timings{began: now, since: now, calls: map[string]remoteCall{}}
	return context.WithValue(ctx, timingsKey{}, t), t
}

func timingsOf(ctx context.Context) *Timings {
	t, _ := ctx.Value(timingsKey{}).(*Timings)
	return t
}

func (t *Timings) enter(name string) (leave func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.handOut()
	t.open = append(t.open, &name)
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.handOut()
		t.open = slices.DeleteFunc(t.open, func(other *string) bool { return other == &name })
	}
}

func (t *Timings) handOut() {
	now := time.Now()
	if len(t.open) > 0 {
		t.phases = addTiming(t.phases, Timing{*t.open[len(t.open)-1], now.Sub(t.since)})
	}
	t.since = now
}

func addTiming(all []Timing, more Timing) []Timing {
	if i := slices.IndexFunc(all, func(t Timing) bool { return t.Name == more.Name }); i >= 0 {
		all[i].Took += more.Took
		return all
	}
	return append(all, more)
}

// NoteNodeTimings takes the header of a node's reply into the request's timings. Of the calls within one
// phase only the longest counts, so that a fork's parallel claims do not add up to more than the phase.
func NoteNodeTimings(ctx context.Context, header string) {
	t := timingsOf(ctx)
	phase, within := ctx.Value(phaseKey{}).(string)
	if t == nil || !within {
		return
	}
	var call remoteCall
	for _, timing := range ParseTimings(header) {
		if timing.Name == Total {
			call.took = timing.Took
		} else if len(call.phases) < maxRemotePhases {
			call.phases = append(call.phases, Timing{"node." + timing.Name, timing.Took})
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if longest, found := t.calls[phase]; !found || call.took > longest.took {
		t.calls[phase] = call
	}
}

// Phases returns the time so far of each phase, each followed by what a node did within it, and last the total.
func (t *Timings) Phases() []Timing {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.handOut()
	var all []Timing
	for _, phase := range t.phases {
		all = append(all, phase)
		for _, timing := range t.calls[phase.Name].phases {
			all = addTiming(all, timing)
		}
	}
	return append(all, Timing{Total, t.since.Sub(t.began)})
}

// Header returns Phases as the value of a Server-Timing header.
func (t *Timings) Header() string {
	var entries []string
	for _, timing := range t.Phases() {
		entries = append(entries, timing.Name+";dur="+strconv.FormatFloat(float64(timing.Took.Microseconds())/1000, 'f', 3, 64))
	}
	return strings.Join(entries, ", ")
}

var timingEntry = regexp.MustCompile(`^ *([a-z0-9_.]{1,64});dur=([0-9.]{1,16})$`)

// ParseTimings reads what Header wrote, and passes over anything else.
func ParseTimings(header string) (all []Timing) {
	for entry := range strings.SplitSeq(header, ",") {
		if parts := timingEntry.FindStringSubmatch(entry); parts != nil {
			if took, err := time.ParseDuration(parts[2] + "ms"); err == nil {
				all = append(all, Timing{parts[1], took})
			}
		}
	}
	return all
}
