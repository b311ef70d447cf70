package sandbox

import (
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/node"
)

func TestOutboundSince(t *testing.T) {
	at := func(second int64) time.Time { return time.Unix(second, 0) }
	// Of 50 requests, the last three are remembered.
	all := node.Outbound{Count: 50, Latest: []audit.Decision{{Time: at(10)}, {Time: at(20)}, {Time: at(30)}}}
	for _, c := range []struct {
		name                  string
		moment                int64
		before, count, listed int
	}{
		{"none since", 40, 50, 0, 0},
		{"all are remembered", 15, 48, 2, 2},
		{"some are forgotten", 5, 7, 43, 3},
		{"before the sandbox was forked", 5, -1, 50, 3},
	} {
		if got := outboundSince(all, at(c.moment), c.before); got.Count != c.count || len(got.Latest) != c.listed {
			t.Errorf("%s: %d requests with %d listed, want %d with %d", c.name, got.Count, len(got.Latest), c.count, c.listed)
		}
	}
}
