package e2e

import (
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/e2e/stack"
)

func TestE2BPythonTemplates(t *testing.T) {
	t.Parallel()
	pytest(t, "newest", stack.Shared(t).Environ(), "test_templates.py")
}

func TestE2BJavaScriptTemplates(t *testing.T) {
	t.Parallel()
	env := append(stack.Shared(t).Environ(), "HOME="+t.TempDir(), "NO_UPDATE_NOTIFIER=1")
	runSuite(t, nodeCommand(t, env, "--test", "--test-reporter=spec", "templates.test.js"))
}

func TestSlowE2BTemplatesFromImages(t *testing.T) {
	stack.Slow(t)
	t.Parallel()
	image := serveRegistry(t, "e2b-registry.test", "reader", "open sesame").Push(t, "app:1", glibcImage(t))
	pytest(t, "newest", append(e2bStack(t).Environ(), "PRIVATE_IMAGE="+image), "test_template_bases.py")
}

// TestSlowTemplateVerbs goes through the verbs that the other tests of templates do not need.
func TestSlowTemplateVerbs(t *testing.T) {
	stack.Slow(t)
	t.Parallel()
	s := stack.Shared(t).NewTenant(t)
	want := func(code int, shows string, args ...string) string {
		t.Helper()
		got := s.Run(t, "yurt", append([]string{"template"}, args...)...)
		if got.Code != code || !strings.Contains(got.Stdout+got.Stderr, shows) {
			t.Fatalf("%q: %v; want status %d and %q", args, got, code, shows)
		}
		t.Log(args, "\n", got.Stderr, got.Stdout)
		return strings.TrimSpace(got.Stdout)
	}
	want(1, "no-such-pool", "build", "verbs", "--from", "slim", "--pool", "no-such-pool")
	want(1, "there is no template", "inspect", "verbs")
	want(1, "--operator-tenant", "build", "verbs", "--from", "slim", "--shared")

	id := want(0, "is ready", "build", "verbs:v1", "--from", "slim", "--start", "touch /tmp/up", "--ready", "test -e /tmp/up")
	want(1, "exited with status 3", "build", "verbs:v1", "--from", "slim", "--start", "exit 3")
	want(0, "", "tag", "verbs:v1", "latest")
	want(0, "touch /tmp/up", "inspect", "verbs")
	want(0, "failed", "list")
	want(0, id+" is ready", "logs", "verbs")
	want(1, "already ready", "cancel", id)
	want(1, "leads to build", "rm", id)
	want(0, "", "rm", "verbs:v1")
	want(0, id, "inspect", "verbs:latest", "--json")
	want(0, "", "rm", "verbs")
	want(1, "there is no template", "inspect", id)
}
