package cluster

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/nodeapi"
)

func TestEachOutageOfANodeIsLoggedOnce(t *testing.T) {
	var log strings.Builder
	c := &Nodes{log: slog.New(slog.NewTextHandler(&log, nil))}
	for _, err := range []error{nil, nodeapi.ErrUnreachable, nodeapi.ErrUnreachable, nodeapi.ErrUnreachable, nil, nil, nodeapi.ErrUnreachable} {
		c.logSilence("n1", err)
	}
	if got := log.String(); strings.Count(got, "level=WARN") != 2 || strings.Count(got, "level=INFO") != 1 {
		t.Errorf("two outages and one return were logged as\n%s", got)
	}
}
