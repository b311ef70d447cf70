package proc_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/guest"
	"github.com/yurt-sandbox/yurt/internal/guest/agent/proc"
	"github.com/yurt-sandbox/yurt/internal/needs"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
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

func newCgroup(t *testing.T) string {
	t.Helper()
	needs.Long(t, "makes a cgroup")
	for _, root := range []string{"/sys/fs/cgroup", "/sys/fs/cgroup/unified"} {
		if _, err := os.Stat(root + "/cgroup.controllers"); err != nil {
			continue
		}
		if dir, err := os.MkdirTemp(root, "yurt-test-"); err == nil {
			t.Cleanup(func() {
				children, _ := filepath.Glob(dir + "/commands/command-*")
				for _, cgroup := range append(children, dir+"/commands", dir) {
					eventually(t, "an empty cgroup", func() bool { err := os.Remove(cgroup); return err == nil || os.IsNotExist(err) })
				}
			})
			return dir
		}
	}
	t.Skip("needs the right to make a cgroup v2")
	return ""
}

func TestDaemonSurvivesExitButNotKill(t *testing.T) {
	runner, err := proc.New(proc.Config{Cgroup: newCgroup(t), User: "root"})
	must(t, err)
	p, err := runner.Start(proc.Spec{Command: "sh", Args: []string{"-c", `setsid sh -c 'echo ready; exec sleep 600' &`}})
	must(t, err)
	defer p.Close()
	output := bufio.NewReader(p.Stdout)
	_, err = output.ReadString('\n')
	must(t, err)
	if exit := p.Wait(); exit != (guest.Exit{}) || !p.Alive() {
		t.Errorf("exit %+v, daemon alive %v", exit, p.Alive())
	}
	must(t, p.Kill())
	eventually(t, "the daemon to die", func() bool { return !p.Alive() })
}

func TestCommandRunsAsItsUserWithoutTheAgentsEnvironment(t *testing.T) {
	needs.Root(t, "to change user")
	t.Setenv("AGENT_ONLY", "leaked")
	runner, err := proc.New(proc.Config{User: "nobody"})
	must(t, err)
	nobody, err := runner.LookupUser("")
	must(t, err)
	p, err := runner.Start(proc.Spec{Command: "sh", Args: []string{"-c", `echo $(id -u) $USER $AGENT_ONLY >/dev/stdout`}})
	must(t, err)
	defer p.Close()
	output, err := io.ReadAll(p.Stdout)
	must(t, err)
	if got, want := strings.TrimSpace(string(output)), strconv.Itoa(nobody.UID)+" nobody"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestUsersAndGroupsNeedNoAccount(t *testing.T) {
	runner, err := proc.New(proc.Config{User: "root"})
	must(t, err)
	runner.SetDefaults("4321:77", "/app")
	for name, want := range map[string]string{
		"": "4321:77 /", "4321": "4321:0 /", "4321:root": "4321:0 /", "root:77": "0:77 /root", "0": "0:0 /root",
		"nonesuch": "unknown", "root:nonesuch": "unknown", "-1": "unknown", "4294967295": "unknown", ":77": "unknown",
	} {
		user, err := runner.LookupUser(name)
		got := fmt.Sprintf("%d:%d %s", user.UID, user.GID, user.Path("~"))
		if errors.Is(err, proc.ErrUnknownUser) {
			got = "unknown"
		}
		if got != want || user.Path("") != "/app" {
			t.Errorf("%q is %s in %s, want %s", name, got, user.Path(""), want)
		}
	}
}

func TestPathsStartAtHome(t *testing.T) {
	user := proc.User{Home: "/home/u"}
	for path, want := range map[string]string{
		"": "/home/u", "~": "/home/u", "~/a": "/home/u/a", "a/../b": "/home/u/b", "~a": "/home/u/~a", "/etc/": "/etc",
	} {
		if got := user.Path(path); got != want {
			t.Errorf("Path(%q) = %q, want %q", path, got, want)
		}
	}
}
