package client

import (
	"context"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// Phase is a part of the time that the API took over a call. One whose name begins with "node." lies within another.
type Phase struct {
	Name string
	Took time.Duration
}

type phasesKey struct{}

// WithPhases returns a context whose calls each tell report where the API spent their time.
func WithPhases(ctx context.Context, report func([]Phase)) context.Context {
	return context.WithValue(ctx, phasesKey{}, report)
}

// reportPhases reads a Server-Timing header, to which proxies may have added entries of any form.
func reportPhases(ctx context.Context, header http.Header) {
	report, wanted := ctx.Value(phasesKey{}).(func([]Phase))
	if !wanted {
		return
	}
	var phases []Phase
	for entry := range strings.SplitSeq(strings.Join(header.Values("Server-Timing"), ","), ",") {
		fields := strings.Split(entry, ";")
		for _, field := range fields[1:] {
			text, isDuration := strings.CutPrefix(strings.TrimSpace(field), "dur=")
			if ms, err := strconv.ParseFloat(text, 64); isDuration && err == nil && ms >= 0 && ms < 1e9 {
				phases = append(phases, Phase{strings.TrimSpace(fields[0]), time.Duration(ms * float64(time.Millisecond))})
			}
		}
	}
	report(phases)
}
