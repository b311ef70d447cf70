package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/e2e/stack"
)

const snapshotIdentity = `identity {
	name = "yurt_snapshots"
	aud  = ["yurt-snapshots"]
	ttl  = "1h"
	file = true
}
`

const lookUpIdentity = "identity { file = true }\n"

// storedObjects lists one folder of the tenant's part of a stack's store.
func storedObjects(s *stack.Stack, folder, pattern string) []string {
	found, _ := filepath.Glob(filepath.Join(s.DataDir, "store", s.Tenant, folder, pattern))
	return found
}

func TestJobsTakeAndStartFromSnapshots(t *testing.T) {
	s := stack.Shared(t)
	t.Parallel()
	// The first job's command outlives it, in the second.
	first := runJob(t, s, "rolls", "", snapshotIdentity+shellConfig(
		`secret=$RANDOM$RANDOM; echo "$secret"; echo ready; until [ -e /tmp/ask ]; do sleep 0.2; done; echo "$secret" > /tmp/answer`,
		"template = \"slim\"\nsnapshots { every = \"5s\" }"))
	secret, _, _ := strings.Cut(first.awaitLog(t, "stdout", "ready\n"), "\n")
	id := first.sh(t, "hostname")
	stack.Eventually(t, "a rolling snapshot", func() error {
		if len(storedObjects(s, "snapshots", id+"-*")) == 0 {
			return errors.New("there is none")
		}
		return nil
	})
	s.Must(t, "yurt", "snapshot", id, "--name", "from-a-job")
	t.Cleanup(func() { s.Run(t, "yurt", "snapshot", "rm", "from-a-job") })
	if got := s.Run(t, "yurt", "pause", id); got.Code == 0 || !strings.Contains(got.Stderr, `job "rolls"`) {
		t.Errorf("pausing a job's sandbox: %s", got)
	}
	s.Must(t, "nomad", "job", "stop", "-detach", "rolls")

	second := runJob(t, s, "continues", "", lookUpIdentity+snapshotIdentity+shellConfig(
		`touch /tmp/ask; until [ -s /tmp/answer ]; do sleep 0.2; done; cat /tmp/answer; hostname; exit 3`, `from_snapshot = "from-a-job"`))
	if exit := second.termination(t); exit.ExitCode != 3 {
		t.Errorf("the task ended with %s", exit.DisplayMessage)
	}
	if log := second.awaitLog(t, "stdout", secret+"\ni"); strings.Contains(log, id) {
		t.Errorf("the second job has the first one's name: %q", log)
	}

	for i, c := range []struct{ task, want string }{
		{`config { from_snapshot = "from-a-job" }`, "yurt_snapshots"},
		{snapshotIdentity + `config { from_snapshot = "from-a-job" }`, "identity { file = true }"},
		{lookUpIdentity + snapshotIdentity + `config { from_snapshot = "nothing" }`, `no snapshot "nothing"`},
		{lookUpIdentity + snapshotIdentity + "config {\n from_snapshot = \"from-a-job\"\n disk_mb = 100\n}", "ask for its size"},
	} {
		if history := taskHistory(runJob(t, s, fmt.Sprint("misfit-", i), "", c.task).await(t, "dead")); !strings.Contains(history, c.want) {
			t.Errorf("no event says %q:\n%s", c.want, history)
		}
	}
}

func TestAPauseOutlivesThePlugin(t *testing.T) {
	s := stack.Shared(t)
	box := s.Sandbox(t, "--template", "slim")
	box.Sh(t, `setsid sleep 4321 >/dev/null 2>&1 & until pgrep -fx 'sleep 4321'; do :; done`)
	before := box.Sh(t, processIdentity)
	s.Must(t, "yurt", "snapshot", box.ID)
	unchanged := func(when, note string) {
		t.Helper()
		var got stack.Result
		stack.Eventually(t, "the sandbox answers "+when, func() error {
			if got = box.Exec(t, "bash", "-c", processIdentity+"; cat note"); got.Code != 0 {
				return errors.New(got.String())
			}
			return nil
		})
		if got.Stdout != before+"\n"+note+"\n" {
			t.Fatalf("%s the sandbox has %q, and it had %q and %q", when, got.Stdout, before, note)
		}
	}

	// Before the snapshot is stored, the pause has not happened.
	box.Sh(t, "echo one > note; head -c 48M /dev/urandom > ballast")
	packs := len(storedObjects(s, "packs", "*"))
	pause := s.Command(t, "yurt", "pause", box.ID)
	if err := pause.Start(); err != nil {
		t.Fatal(err)
	}
	// The upload is too brief for stack.Eventually.
	for limit := time.Now().Add(stack.Patience); len(storedObjects(s, "packs", "*")) <= packs && time.Now().Before(limit); {
		time.Sleep(time.Millisecond)
	}
	s.Kill(t, stack.Plugin)
	if pause.Wait() == nil {
		s.Must(t, "yurt", "resume", box.ID)
	}
	unchanged("after a crash in the upload", "one")

	// After that it holds, though the store cannot take the mark and the plugin dies before it can.
	box.Sh(t, "echo two > note")
	mark := filepath.Join(s.DataDir, "store", s.Tenant, "paused", box.ID)
	if err := errors.Join(os.RemoveAll(mark), os.MkdirAll(filepath.Join(mark, "in-the-way"), 0o700)); err != nil {
		t.Fatal(err)
	}
	s.Must(t, "yurt", "pause", box.ID)
	s.Kill(t, stack.Plugin)
	if err := os.RemoveAll(mark); err != nil {
		t.Fatal(err)
	}
	stack.Eventually(t, "the node marks the pause", func() error { _, err := os.Stat(mark); return err })
	s.Must(t, "yurt", "resume", box.ID)
	unchanged("after a crash before the mark", "two")
}
