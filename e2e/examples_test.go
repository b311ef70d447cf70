package e2e

import (
	"crypto/rand"
	"image/png"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/e2e/stack"
)

// runExample runs a program of examples/ in dir, and expects it to print these lines, among others.
func runExample(t *testing.T, dir string, env, argv []string, lines ...string) {
	t.Helper()
	python := sdkTool(t, ".cache", "sdks", "newest", "bin", "python")
	cmd := exec.CommandContext(t.Context(), python, append([]string{stack.RepoPath("examples", argv[0])}, argv[1:]...)...)
	cmd.Dir, cmd.Env = dir, env
	result := stack.Capture(t, cmd)
	t.Log(result)
	if result.Code != 0 {
		t.FailNow()
	}
	for _, line := range lines {
		if !strings.Contains("\n"+result.Stdout, "\n"+line+"\n") {
			t.Errorf("it did not print %q", line)
		}
	}
}

func TestExampleDataAnalysis(t *testing.T) {
	t.Parallel()
	s, dir := e2bStack(t), t.TempDir()
	runExample(t, dir, s.Environ(), []string{"data_analysis.py"}, "felt    2,520", "lattice 1,720", "rope      315")
	chart, err := os.Open(filepath.Join(dir, "revenue.png"))
	if err != nil {
		t.Fatal(err)
	}
	defer chart.Close()
	if _, err := png.Decode(chart); err != nil {
		t.Errorf("the chart: %v", err)
	}
}

func TestExamplePrivateRepository(t *testing.T) {
	t.Parallel()
	s, token := e2bStack(t), rand.Text()
	serveRepository(t, s, needProgram(t, "git"), "git.example.test", "x-access-token", token)
	runExample(t, t.TempDir(), append(s.Environ(), "GIT_TOKEN="+token), []string{"private_repository.py", "https://git.example.test/repo.git"},
		"Cloned. The last commit is: first", "The token is in the sandbox's environment or git's settings: False")
}

func TestExampleTryFixes(t *testing.T) {
	t.Parallel()
	runExample(t, t.TempDir(), e2bStack(t).Environ(), []string{"try_fixes.py"},
		"fails   return year % 4 == 0 and year % 100 != 0",
		"passes  return year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)",
		"fails   return year % 400 == 0",
		"    return year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)")
}
