package launch_test

import (
	"context"
	"encoding/json"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/fault"
	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/guest/agent/launch"
	"github.com/yurt-sandbox/yurt/internal/guest/agent/proc"
)

func sh(script string) []string { return []string{"sh", "-c", script} }

// newAgent returns the host's client of an agent that only launches, in a directory of its own.
func newAgent(t *testing.T) *guest.Client {
	runner, err := proc.New(proc.Config{})
	if err != nil {
		t.Fatal(err)
	}
	runner.SetDefaults(strconv.Itoa(os.Getuid())+":"+strconv.Itoa(os.Getgid()), t.TempDir())
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var request guest.LaunchRequest
		_ = json.NewDecoder(r.Body).Decode(&request)
		ctx, cancel := context.WithTimeout(r.Context(), request.Patience)
		defer cancel()
		_ = json.NewEncoder(w).Encode(launch.Template(ctx, runner, request, nil))
	}))
	t.Cleanup(server.Close)
	return guest.NewClient(func(ctx context.Context, _ int) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", server.Listener.Addr().String())
	})
}

func TestStartAndReady(t *testing.T) {
	for name, c := range map[string]struct {
		start, ready []string
		patience     time.Duration
		want         []string
	}{
		"ready after much output": {sh("seq 300000; touch up"), sh("test -e up"), time.Minute, nil},
		"a daemon":                {sh("(sleep 0.5; touch up) &"), sh("test -e up"), time.Minute, nil},
		"start fails": {sh("seq 9999; echo last $((6*7)); exit 3"), sh("false"), time.Hour,
			[]string{"the start command", "status 3", "9999\n  last 42"}},
		"start is missing": {[]string{"nonesuch"}, nil, time.Minute, []string{"status 127", "nonesuch: command not found"}},
		"never ready": {sh("printf 'a\\033b'"), sh("echo no $((6*7)) >&2; exit 7"), 3 * time.Second,
			[]string{"not ready after 3s", "status 7", "no 42", "the start command", "\n  a b"}},
		"ready hangs": {nil, sh("sleep 600"), time.Second, []string{`"sh -c sleep 600" is still running`}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			err := newAgent(t).Launch(t.Context(), guest.Settings{Start: c.start, Ready: c.ready}, c.patience)
			if (err != nil) != (c.want != nil) || err != nil && fault.CodeOf(err) != fault.StartFailed {
				t.Fatalf("got %v", err)
			}
			for _, part := range c.want {
				if !strings.Contains(fault.Public(err).Message, part) {
					t.Errorf("%q lacks %q", err, part)
				}
			}
		})
	}
}
