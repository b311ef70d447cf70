package server_test

import (
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/guest/agent/proc"
	"github.com/yurt-sandbox/yurt/internal/guest/agent/server"
	"github.com/yurt-sandbox/yurt/internal/guest/envd"
)

// agent is the real server, run on the host, and the real client of it.
type agent struct {
	*envd.Client
	t       *testing.T
	url     string
	handler http.Handler
}

func newAgent(t *testing.T) agent {
	t.Helper()
	runner, err := proc.New(proc.Config{User: strconv.Itoa(os.Getuid())})
	must(t, err)
	must(t, runner.AddEnv(map[string]string{"SANDBOX": "wide", "BOTH": "sandbox"}))
	listener := httptest.NewServer(server.New(runner))
	t.Cleanup(listener.Close)
	return agent{envd.NewClient(listener.Client(), listener.URL), t, listener.URL, listener.Config.Handler}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got %#v, want %#v", got, want)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting for %s", what)
		}
	}
}

func exists(path string) bool { _, err := os.Lstat(path); return err == nil }

func (a agent) shell(script string, command envd.Command) *envd.Process {
	a.t.Helper()
	command.Program, command.Args = "sh", []string{"-c", script}
	process, err := a.Start(a.t.Context(), command)
	must(a.t, err)
	a.t.Cleanup(process.Close)
	return process
}

func (a agent) finish(process *envd.Process) (stdout, stderr string, exit envd.Exit) {
	a.t.Helper()
	var out, errs strings.Builder
	exit, err := process.Wait(&out, &errs)
	must(a.t, err)
	return out.String(), errs.String(), exit
}
