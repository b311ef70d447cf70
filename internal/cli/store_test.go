package cli

import (
	"strings"
	"testing"

	"github.com/yurt-sandbox/yurt/internal/snapshot"
)

func TestTakeOverNeedsOnlyTheStore(t *testing.T) {
	const first, second = "00000000000000aa", "00000000000000bb"
	dir := t.TempDir()
	for line, message := range map[string]string{
		"acme --store " + dir:      "16 hex digits",
		second:                     "give --store",
		second + " --store " + dir: "nothing in that store",
	} {
		if _, stderr, status := runAgainst(t, nil, "", strings.Fields("store take-over "+line)...); status == 0 || !strings.Contains(stderr, message) {
			t.Errorf("%s: status %d, %s", line, status, stderr)
		}
	}
	store, err := snapshot.Open(t.Context(), dir)
	if err == nil {
		err = store.SetInstallation(t.Context(), first)
	}
	if err != nil {
		t.Fatal(err)
	}
	_, stderr, _ := runAgainst(t, nil, "", "store", "take-over", second, "--store", dir)
	if owner, err := store.Installation(t.Context()); owner != second || !strings.Contains(stderr, first) {
		t.Errorf("the store is %s's (%v), after: %s", owner, err, stderr)
	}
}
