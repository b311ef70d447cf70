package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/e2e/stack"
)

func TestSlowRewindCountsPastAFullEgressLog(t *testing.T) {
	stack.Slow(t)
	s := stack.Shared(t)
	stack.Net(t).Serve(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}), "pay.full.test")
	box := s.Sandbox(t, "--timeout", "30m", "--allow", "POST pay.full.test/charge")
	yurt := func(args ...string) string { t.Helper(); return s.Must(t, "yurt", args...) }
	const charge = "curl -fsS --retry 20 --retry-all-errors --retry-delay 1 -d x http://pay.full.test/charge;"
	box.Sh(t, charge)
	yurt("snapshot", box.ID, "--name", "before-the-flood")

	// Each "&" takes six bytes of the log.
	box.Sh(t, "curl -s 'http://pay.full.test/[1-8000]"+strings.Repeat("&", 512)+"' >/dev/null;"+charge)
	s.Kill(t, stack.Plugin)
	stack.Eventually(t, "the plugin has the sandbox again", func() error {
		_, err := s.Client(t).ExplainEgress(t.Context(), box.ID, "GET", "http://pay.full.test/")
		return err
	})
	box.Sh(t, charge)
	yurt("pause", box.ID)
	yurt("resume", box.ID)
	box.Sh(t, charge)

	log := s.Run(t, "yurt", "egress", "log", box.ID)
	wantMatch(t, log.Stderr, `the log is incomplete`)
	wantMatch(t, log.Stdout[max(0, len(log.Stdout)-1<<15):], `allow +http +pay.full.test:80 .* counted but not listed`)
	wantMatch(t, s.Run(t, "yurt", "egress", "learn", box.ID).Stderr, `incomplete`)

	rewound := yurt("rewind", box.ID, "--to", "before-the-flood")
	t.Log(rewound)
	wantMatch(t, rewound, `3 outbound requests were made since.*\nTIME.*(\n.* POST pay.full.test:80/charge .*){3}`)
	if strings.Contains(rewound, "not be counted") {
		t.Error("the count is called incomplete")
	}
}
