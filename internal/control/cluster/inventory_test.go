package cluster

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/node"
)

func TestEachOutageOfANodeIsLoggedOnce(t *testing.T) {
	var log strings.Builder
	c := &Nodes{log: slog.New(slog.NewTextHandler(&log, nil))}
	for _, err := range []error{nil, node.ErrUnreachable, node.ErrUnreachable, node.ErrUnreachable, nil, nil, node.ErrUnreachable} {
		c.logSilence("n1", err)
	}
	if got := log.String(); strings.Count(got, "level=WARN") != 2 || strings.Count(got, "level=INFO") != 1 {
		t.Errorf("two outages and one return were logged as\n%s", got)
	}
}
