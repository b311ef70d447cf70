package catalog

import (
	"log/slog"
	"strings"
	"testing"
)

func TestEachOutageOfANodeIsLoggedOnce(t *testing.T) {
	var log strings.Builder
	c := &Catalog{log: slog.New(slog.NewTextHandler(&log, nil))}
	for _, err := range []error{nil, errNoReply, errNoReply, errNoReply, nil, nil, errNoReply} {
		c.logSilence("n1", err)
	}
	if got := log.String(); strings.Count(got, "level=WARN") != 2 || strings.Count(got, "level=INFO") != 1 {
		t.Errorf("two outages and one return were logged as\n%s", got)
	}
}
