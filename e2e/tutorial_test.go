package e2e

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/e2e/stack"
)

func TestTheTutorialRunsAsWritten(t *testing.T) {
	s := stack.Shared(t)
	t.Parallel()
	page, err := os.ReadFile(stack.RepoPath("docs", "using", "tutorial.md"))
	if err != nil {
		t.Fatal(err)
	}
	script := `cd "$0"` + "\n"
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllSubmatch(page, -1) {
		script += string(block[1])
	}
	if output := s.Must(t, "bash", "-euc", script, t.TempDir()); !slices.Contains(strings.Split(output, "\n"), "42") {
		t.Errorf("it printed:\n%s", output)
	}
}
