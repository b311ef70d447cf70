package audit

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

const smallLog = 64 << 10

var post = Decision{Verdict: Allow, Protocol: HTTPS, Host: "pay.test", Port: 443, Method: "POST", Path: "/charge"}

// write ignores errors, as the gateway does for all but injections.
func write(w *Writer, times int, d func(i int) Decision) {
	for i := range times {
		_ = w.Write(d(i))
	}
}

func posts(int) Decision { return post }

func refusals(i int) Decision {
	return Decision{Verdict: Deny, Protocol: DNS, Host: fmt.Sprintf("no%d.test", i)}
}

func openAt(t *testing.T, path string, start Start) *Writer {
	t.Helper()
	w, err := Continue(openFile(t, path), "box", smallLog, start)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = w.Close() })
	return w
}

func wantPosts(t *testing.T, when string, got Outbound, count int) {
	t.Helper()
	if got.Count != count || !maps.Equal(got.Hosts, map[string]int{"pay.test:443": count}) || got.Incomplete() {
		t.Errorf("%s: want %d requests to pay.test, got %d: %v, with %d gaps", when, count, got.Count, got.Hosts, got.Gaps)
	}
}

func TestCountsSurviveAFullLog(t *testing.T) {
	path, first := filepath.Join(t.TempDir(), "log"), Start{Time: time.Now()}
	w := openAt(t, path, first)
	write(w, 2, posts)
	snapshot, moment := w.Sent(), time.Now()
	write(w, 8000, refusals)
	write(w, 3, posts)
	since := w.Sent().Since(snapshot, moment)
	if wantPosts(t, "with a full log", since, 3); len(since.Latest) != 3 || since.Latest[0].Path != "/charge" {
		t.Errorf("listed %+v", since.Latest)
	}

	w = openAt(t, path, first) // as after kill -9: the first was not closed
	write(w, 10, posts)
	wantPosts(t, "after a restart", w.Sent().Since(snapshot, moment), 13)

	second := Start{Time: time.Now(), Sent: w.Sent()}
	write(openAt(t, path, second), 1, posts)
	w = openAt(t, path, second)
	wantPosts(t, "after a resume and a restart", w.Sent().Since(snapshot, moment), 14)

	moved := openAt(t, filepath.Join(t.TempDir(), "log"), Start{Time: time.Now(), Sent: w.Sent()})
	write(moved, 1, posts)
	wantPosts(t, "after a move", moved.Sent().Since(snapshot, moment), 15)

	log, decisions := read(t, path), map[Verdict]int{}
	for _, d := range log {
		decisions[d.Verdict] += max(1, d.Omitted)
	}
	if decisions[Allow] != 16 || decisions[Deny] != 8000 || !Incomplete(log) {
		t.Errorf("the log accounts for %v", decisions)
	}
}

func TestCountsAreBoundedAndStayExact(t *testing.T) {
	const restarts, hosts = 4, 3 * maxSentCounters
	path := filepath.Join(t.TempDir(), "log")
	for round := range restarts {
		write(openAt(t, path, Start{}), hosts, func(i int) Decision {
			return Decision{Verdict: Allow, Protocol: TLS, Host: fmt.Sprintf("%d.%d.%s", round, i, strings.Repeat("x", 240)), Port: 443}
		})
	}
	if sent := openAt(t, path, Start{}).Sent(); sent.Count != restarts*hosts || len(sent.Hosts) != maxHosts || len(sent.Latest) != MaxLatest {
		t.Errorf("%d requests, %d hosts, %d listed", sent.Count, len(sent.Hosts), len(sent.Latest))
	}
	if info, _ := os.Stat(path); info.Size() > smallLog+counterRoom+restarts*1024 {
		t.Errorf("the log has %d bytes", info.Size())
	}
}

func TestARefusedInjectionIsNotCountedAsSent(t *testing.T) {
	path, injection, sent := filepath.Join(t.TempDir(), "log"), post, 0
	injection.Secrets = []string{"key"}
	w := openAt(t, path, Start{})
	for range 1000 {
		if w.Write(injection) == nil {
			sent++
		}
	}
	if sent == 1000 {
		t.Fatal("the log never filled up")
	}
	wantPosts(t, "at once", w.Sent(), sent)
	wantPosts(t, "after a restart", openAt(t, path, Start{}).Sent(), sent)
}

func TestCountsOutlastAFileThatTakesNoWrites(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	w := openAt(t, path, Start{})
	readOnly, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer readOnly.Close()
	file := w.file
	w.file = readOnly
	write(w, 3, posts)
	wantPosts(t, "meanwhile", w.Sent(), 3)
	w.file = file
	write(w, 1, posts)
	wantPosts(t, "after a restart", openAt(t, path, Start{}).Sent(), 4)
	if !Incomplete(read(t, path)) {
		t.Error("the log does not say that it lacks lines")
	}
}

func TestWhatWasNotCountedIsIncomplete(t *testing.T) {
	// Both as release 28a3192 wrote them.
	const oldLog = `{"v":1,"time":"2026-01-02T03:04:05Z","sandbox":"box","verdict":"allow","protocol":"tls","host":"a.test","port":443,"rule":"*"}
{"v":1,"time":"2026-01-02T03:04:06Z","sandbox":"box","verdict":"error","rule":"yurt:audit-limit","reason":"the log is nearly full"}
`
	var old Outbound
	if err := json.Unmarshal([]byte(`{"count":7,"latest":[{"v":1,"time":"2026-01-01T00:00:00Z","verdict":"allow"}]}`), &old); err != nil {
		t.Fatal(err)
	}
	sentWith := func(log string) Outbound {
		path := filepath.Join(t.TempDir(), "log")
		if err := os.WriteFile(path, []byte(log), 0o600); err != nil {
			t.Fatal(err)
		}
		return openAt(t, path, Start{Sent: old}).Sent()
	}
	upgraded := sentWith(oldLog)
	if since := upgraded.Since(old, time.Time{}.Add(time.Hour)); upgraded.Count != 8 || since.Hosts["a.test:443"] != 1 || !since.Incomplete() {
		t.Errorf("since a snapshot of the old release: %+v", since)
	}
	if since := upgraded.Since(upgraded, time.Now()); since.Count != 0 || since.Incomplete() {
		t.Errorf("since a snapshot after the upgrade: %+v", since)
	}
	if since := sentWith(oldLog+"damaged\n").Since(upgraded, time.Now()); !since.Incomplete() {
		t.Errorf("with a damaged log: %+v", since)
	}
}
