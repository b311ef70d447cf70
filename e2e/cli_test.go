package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/yurt-sandbox/yurt/e2e/stack"
)

// TestCLIScripts runs the stories in testdata/cli. They share the sandbox $ID.
func TestCLIScripts(t *testing.T) {
	t.Parallel()
	s := stack.Shared(t)
	box := s.Sandbox(t, "--env", "GREETING=hello")
	stack.Net(t).Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		who := "anonymous"
		if r.Header.Get("Authorization") == "Bearer s3cret-of-the-cli" {
			who = "authenticated"
		}
		fmt.Fprintf(w, "%s: %s\n", r.Host, who)
	}), "api.cli.test", "docs.cli.test", "other.cli.test")

	testscript.Run(t, testscript.Params{
		Dir:      "testdata/cli",
		Deadline: time.Now().Add(2 * stack.Patience),
		Setup: func(env *testscript.Env) error {
			env.Vars = append(env.Vars, "YURT_ADDR="+s.Addr, "YURT_TOKEN="+s.Key, "ID="+box.ID, "VMM="+stack.VMM())
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			// status N PROGRAM [ARG...] runs a program that must exit with N.
			"status": func(ts *testscript.TestScript, _ bool, args []string) {
				err := ts.Exec(args[1], args[2:]...)
				if exit, ok := errors.AsType[*exec.ExitError](err); !ok || strconv.Itoa(exit.ExitCode()) != args[0] {
					ts.Fatalf("the result is %v, want exit status %s", err, args[0])
				}
			},
			// keep NAME sets a variable to the last output.
			"keep": func(ts *testscript.TestScript, _ bool, args []string) {
				ts.Setenv(args[0], strings.TrimSpace(ts.ReadFile("stdout")))
			},
		},
	})
}
