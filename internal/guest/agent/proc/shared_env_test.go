package proc_test

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/guest/agent/proc"
)

func TestSharedEnvFollowsTheSandboxs(t *testing.T) {
	runner, err := proc.New(proc.Config{User: strconv.Itoa(os.Getuid())})
	must(t, err)
	dir := filepath.Join(t.TempDir(), "yurt")
	must(t, runner.AddEnv(map[string]string{"A": "early"}))
	must(t, runner.ShareEnv(filepath.Join(dir, "env.json")))
	must(t, runner.AddEnv(map[string]string{"B": "two\nlines"}))
	text, err := os.ReadFile(filepath.Join(dir, "env.json"))
	must(t, err)
	if want := `{"A":"early","B":"two\nlines"}`; string(text) != want {
		t.Errorf("the file has %s, want %s", text, want)
	}
	info, err := os.Stat(dir)
	must(t, err)
	if info.Mode().Perm()&0o027 != 0 {
		t.Errorf("the directory has mode %v", info.Mode())
	}
	must(t, os.RemoveAll(dir))
	must(t, runner.AddEnv(map[string]string{"C": "still works"}))
}
