package e2e

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/e2e/probe"
	"github.com/yurt-sandbox/yurt/e2e/stack"
)

const probePath = "/tmp/probe"

// prober is root in a sandbox.
type prober struct {
	*stack.Sandbox
	stack *stack.Stack
}

func newProber(t *testing.T, s *stack.Stack, flags ...string) prober {
	binary := os.Getenv("YURT_TEST_PROBE") // an emulated host is too slow to compile
	if binary == "" {
		binary = filepath.Join(t.TempDir(), "probe")
		build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s", "-o", binary, "./probe/guest")
		build.Env = append(os.Environ(), "CGO_ENABLED=0")
		if result := stack.Capture(t, build); result.Code != 0 {
			t.Fatal(result)
		}
	}
	p := prober{s.Sandbox(t, flags...), s}
	s.Must(t, "yurt", "cp", binary, p.ID+":"+probePath)
	return p
}

func (p prober) setPolicy(t *testing.T, flags ...string) {
	t.Helper()
	p.stack.Must(t, "yurt", append([]string{"egress", "set", p.ID}, flags...)...)
}

func (p prober) asRoot(t *testing.T, input []byte, argv ...string) string {
	t.Helper()
	result := p.stack.RunInput(t, bytes.NewReader(input), "yurt", append([]string{"exec", "--user", "root", p.ID, "--"}, argv...)...)
	if result.Code != 0 {
		t.Fatalf("%q: %s", argv, result)
	}
	return result.Stdout
}

func (p prober) run(t *testing.T, tries ...probe.Try) (results []probe.Result) {
	t.Helper()
	input, _ := json.Marshal(tries)
	if err := json.Unmarshal([]byte(p.asRoot(t, input, probePath)), &results); err != nil {
		t.Fatal(err)
	}
	return results
}

func wantParts(t *testing.T, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("want %q in:\n%s", part, got)
		}
	}
}
