package audit

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func openFile(t *testing.T, path string) *os.File {
	t.Helper()
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		t.Fatal(err)
	}
	return file
}

func open(t *testing.T, path string, limit int64) *Writer {
	t.Helper()
	w, err := Continue(openFile(t, path), "box", limit, Start{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = w.Close() })
	return w
}

func read(t *testing.T, path string) []Decision {
	t.Helper()
	decisions, err := Read(path)
	if err != nil {
		t.Fatal(err)
	}
	return decisions
}

func TestAGuestsTextIsTamed(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	w := open(t, path, 1<<20)
	err := errors.Join(
		w.Write(Decision{Host: "a\x1b[2J\n.test", Path: "/x?token=hunter2"}),
		w.Write(Decision{Path: "/" + strings.Repeat("p", 5000)}))
	got := read(t, path)
	if err != nil || len(got) != 2 {
		t.Fatalf("%d lines, %v", len(got), err)
	}
	if got[0].Host != "a_[2J_.test" || got[0].Path != "/x" || got[0].Sandbox != "box" || got[0].Time.IsZero() {
		t.Errorf("first line: %+v", got[0])
	}
	if len(got[1].Path) != 513 || !strings.HasSuffix(got[1].Path, "*") {
		t.Errorf("a long path became %q", got[1].Path)
	}
}

func TestTheLastRoomIsKeptForInjections(t *testing.T) {
	const limit = 8 << 10
	path := filepath.Join(t.TempDir(), "log")
	fill := func(w *Writer, d Decision) (written int) {
		for ; written < limit; written++ {
			if err := w.Write(d); errors.Is(err, ErrFull) {
				break
			}
		}
		return written
	}
	noise, injection := Decision{Verdict: Deny}, Decision{Verdict: Allow, Secrets: []string{"key"}}
	noisy := fill(open(t, path, limit), noise)
	restarted := open(t, path, limit)
	if fill(restarted, noise) != 0 {
		t.Error("a restart made room for noise")
	}
	injected := fill(restarted, injection)
	got := slices.DeleteFunc(read(t, path), func(d Decision) bool { return d.Omitted > 0 })
	if noisy == 0 || injected == 0 || len(got) != noisy+1+injected || got[noisy].Rule != RuleFull {
		t.Errorf("%d noisy lines and %d injections left %d lines", noisy, injected, len(got))
	}
	if info, _ := os.Stat(path); info.Size() > limit {
		t.Errorf("the log has %d bytes", info.Size())
	}
}

func TestHalfALineIsSkippedAndThenOverwritten(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	if err := os.WriteFile(path, []byte(`{"v":1,"host":"old"}`+"\n"+`{"v":1,"ho`+strings.Repeat("x", 9000)), 0o600); err != nil {
		t.Fatal(err)
	}
	if got := read(t, path); len(got) != 1 {
		t.Fatalf("before: %+v", got)
	}
	if err := open(t, path, 1<<20).Write(Decision{Host: "new"}); err != nil {
		t.Fatal(err)
	}
	if got := read(t, path); len(got) != 2 || got[0].Host != "old" || got[1].Host != "new" {
		t.Errorf("after: %+v", got)
	}
}

func TestAnotherFormatIsRefused(t *testing.T) {
	if _, err := Decode(strings.NewReader(`{"v":2}` + "\n")); err == nil || !strings.Contains(err.Error(), "format 2") {
		t.Errorf("got %v", err)
	}
}
