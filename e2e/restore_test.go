package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/e2e/stack"
)

// followBackupManual runs the commands below a heading of docs/operating/backup.md. `yurt dev` runs the API outside Nomad, so it has no job to restart.
func followBackupManual(t *testing.T, s *stack.Stack, dir, heading string) string {
	t.Helper()
	manual, err := os.ReadFile(stack.RepoPath("docs", "operating", "backup.md"))
	match := regexp.MustCompile(`(?s)## ` + heading + "\n[^#]*?```sh\n(.*?)```").FindSubmatch(manual)
	if match == nil {
		t.Fatalf("docs/operating/backup.md has no commands under %q: %v", heading, err)
	}
	script, _, restarts := strings.Cut(string(match[1]), "nomad job restart -namespace yurt-system -yes yurt-api\n")
	output := s.Must(t, "bash", "-ec", `cd "$0"`+"\n"+script, dir)
	if t.Log(output); restarts {
		s.Kill(t, stack.API)
	}
	return output
}

// awaitYurt waits until a command succeeds, with output that contains want.
func awaitYurt(t *testing.T, s *stack.Stack, want string, args ...string) {
	t.Helper()
	stack.Eventually(t, fmt.Sprintf("yurt %q to print %q", args, want), func() error {
		if result := s.Run(t, "yurt", args...); result.Code != 0 || !strings.Contains(result.Stdout, want) {
			return errors.New(result.String())
		}
		return nil
	})
}

func TestSlowRestoreOfNomadLosesNothing(t *testing.T) {
	stack.Slow(t)
	s, dir := stack.Start(t, stack.Options{Template: "slim", Warm: 1}), t.TempDir()
	work := func(box *stack.Sandbox, word string) { box.Sh(t, "echo "+word+" >/dev/shm/work") }
	older, killed, running := s.Sandbox(t), s.Sandbox(t), s.Sandbox(t)
	work(older, "old")
	work(running, "old")
	s.Must(t, "yurt", "pause", older.ID, killed.ID)
	leaked, user := s.Must(t, "yurt", "key", "create", "leaked"), s.Must(t, "yurt", "key", "create", "user")
	leakedID := regexp.MustCompile(`(?m)^(\w+) +leaked`).FindStringSubmatch(s.Must(t, "yurt", "key", "list"))[1]
	s.Must(t, "env", "YURT_TOKEN="+leaked, "yurt", "list")
	poolRigOn(t, s).awaitWarm(1, "slim")
	followBackupManual(t, s, dir, "Back up Nomad")

	busy, young := s.Sandbox(t), s.Sandbox(t) // the backup has the first one's allocation, as a warm slot
	busy.Sh(t, "echo built >note")
	s.Must(t, "yurt", "template", "build", "younger", "--sandbox", busy.ID, "--shared")
	s.Must(t, "yurt", "key", "revoke", leakedID)
	s.Must(t, "yurt", "kill", killed.ID)
	s.Must(t, "yurt", "pause", running.ID)
	for _, box := range []*stack.Sandbox{older, running} {
		s.Must(t, "yurt", "resume", box.ID)
	}
	survivors := []*stack.Sandbox{older, running, busy, young}
	for _, box := range survivors {
		work(box, "latest")
	}
	s.Must(t, "yurt", "pause", older.ID, young.ID)
	stack.Eventually(t, "the store to have the revocation", func() error {
		_, err := os.Stat(filepath.Join(s.DataDir, "store", s.Tenant, "revoked-api-keys", leakedID))
		return err
	})

	followBackupManual(t, s, dir, "Restore Nomad")
	awaitYurt(t, s, older.ID, "list")
	if result := s.Run(t, "env", "YURT_TOKEN="+leaked, "yurt", "list"); !strings.Contains(result.Stderr, "revoked") {
		t.Errorf("the key that was revoked: %s", result)
	}
	wantYurtToFail(t, s, killed.ID, "resume", killed.ID)
	if listed := s.Must(t, "yurt", "list"); strings.Contains(listed, killed.ID) {
		t.Errorf("the sandbox that was killed is back:\n%s", listed)
	}
	stack.Eventually(t, "both new sandboxes to be paused orphans", func() error {
		if listed := s.Must(t, "yurt", "store", "orphans"); strings.Count(listed, " yes ") != 2 {
			return errors.New(listed)
		}
		return nil
	})
	followBackupManual(t, s, dir, "Orphans")
	if listed := s.Must(t, "env", "YURT_TOKEN="+user, "yurt", "list"); strings.Contains(listed, young.ID) || !strings.Contains(listed, older.ID) {
		t.Errorf("a user's key lists:\n%s", listed)
	}
	if result := s.Run(t, "env", "YURT_TOKEN="+user, "yurt", "resume", young.ID); !strings.Contains(result.Stderr, "there is no sandbox") {
		t.Errorf("a user's key resumes an adopted sandbox: %s", result)
	}
	pause := s.Must(t, "yurt", "snapshot", young.ID)
	if result := s.Run(t, "env", "YURT_TOKEN="+user, "yurt", "fork", pause); !strings.Contains(result.Stderr, "there is no snapshot") {
		t.Errorf("a user's key forks an adopted sandbox's snapshot: %s", result)
	}
	for _, box := range survivors {
		s.Must(t, "yurt", "resume", box.ID)
		if got := box.Sh(t, "cat /dev/shm/work"); got != "latest" {
			t.Errorf("sandbox %s holds %q", box.ID, got)
		}
		s.Must(t, "yurt", "pause", box.ID)
	}
	if got := s.Must(t, "yurt", "run", "--template", "younger", "--", "cat", "note"); got != "built" {
		t.Errorf("the template that was built since the backup has %q", got)
	}
}

func TestASecondInstallationRefusesTheStore(t *testing.T) {
	first := stack.Start(t, stack.Options{Template: "slim"})
	store, dataDir := filepath.Join(first.DataDir, "store"), stack.NewDataDir(t, "")
	refused := first.Run(t, "yurt", "dev", "--data-dir", dataDir, "--vmm", stack.VMM(), "--template", "slim", "--warm", "0", "--store", store, "--", "true")
	command := regexp.MustCompile("`yurt (store take-over [0-9a-f]+)`").FindStringSubmatch(refused.Stderr)
	if refused.Code == 0 || command == nil {
		t.Fatalf("a second installation: %s", refused)
	}
	first.Must(t, "yurt", "store", "orphans")

	first.Must(t, "env", "-u", "NOMAD_ADDR", "sh", "-c", "yurt "+command[1]+` --store "$0"`, store)
	wantYurtToFail(t, first, "belongs to another installation", "store", "orphans")
	stack.Start(t, stack.Options{Template: "slim", DataDir: dataDir, Args: []string{"--store", store}})
}
