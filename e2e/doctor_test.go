package e2e

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/e2e/stack"
)

func TestDoctor(t *testing.T) {
	t.Parallel()
	s := stack.Shared(t)
	for _, c := range []struct {
		name   string
		env    []string
		status int
		check  string // must fail, or with status 0 must not
		detail string
	}{
		{"healthy", nil, 0, "sandbox", "ran Linux"},
		{"wrong key", []string{"YURT_TOKEN=e2b_" + strings.Repeat("0", 40)}, 1, "key", "set YURT_TOKEN"},
		{"no API there", []string{"YURT_ADDR=http://127.0.0.1:1"}, 1, "api", "correct YURT_ADDR"},
		{"bad address", []string{"YURT_ADDR=localhost"}, 1, "api", "is not a URL"},
	} {
		t.Run(c.name, func(t *testing.T) {
			cmd := s.Command(t, "yurt", "doctor", "--json")
			cmd.Env = append(cmd.Env, c.env...)
			result := stack.Capture(t, cmd)
			var findings []struct{ Name, Status, Detail string }
			if err := json.Unmarshal([]byte(result.Stdout), &findings); err != nil {
				t.Fatalf("%v: %s", err, result)
			}
			for _, f := range findings {
				if f.Name == c.check && (f.Status == "failed") == (c.status != 0) && strings.Contains(f.Detail, c.detail) && result.Code == c.status {
					return
				}
			}
			t.Errorf("want status %d, and %q from the check %s; got %s", c.status, c.detail, c.check, result)
		})
	}
}
