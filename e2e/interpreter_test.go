package e2e

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/yurt-sandbox/yurt/e2e/stack"
	"github.com/yurt-sandbox/yurt/internal/interpreter"
)

func init() {
	stack.NeedsImage(interpreter.Template, "TestSlowInterpreter", "TestSlowTemplateOnTheInterpreter", "TestExampleDataAnalysis")
}

func TestSlowInterpreter(t *testing.T) {
	stack.Slow(t)
	t.Parallel()
	s := e2bStack(t)
	const host = "private.interpreter.test"
	token := storeSecret(t, s, "interpreter", "--host", host)
	stack.Net(t).Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") == "Bearer "+token {
			fmt.Fprint(w, "authenticated")
		}
	}), host)
	// Its ports are public, as they are by default in a sandbox that an SDK makes.
	box := s.Sandbox(t, "--template", interpreter.Template, "--public-ports", "--env", "GIVEN=at create", "--credential", host+"=interpreter")
	env := append(s.Environ(), "INTERPRETER_ID="+box.ID, "PRIVATE_URL=https://"+host)

	t.Run("Python", func(t *testing.T) { pytest(t, "newest", env, "test_interpreter.py") })
	t.Run("JavaScript", func(t *testing.T) {
		// After a refusal, the SDK leaves its request's timer running.
		runSuite(t, nodeCommand(t, env, "--test", "--test-force-exit", "--test-reporter=spec", "interpreter.test.js"))
	})
}

func TestSlowTemplateOnTheInterpreter(t *testing.T) {
	stack.Slow(t)
	t.Parallel()
	pytest(t, "newest", e2bStack(t).Environ(), "test_interpreter_template.py")
}
