package gatewayd

import (
	"encoding/binary"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/fault"
)

func framed(text string) io.Reader {
	return strings.NewReader(string(binary.BigEndian.AppendUint32(nil, uint32(len(text)))) + text)
}

func TestRepliesAreBoundedAndDistrusted(t *testing.T) {
	if _, err := receiveReply(framed(`{"user":"` + strings.Repeat("x", maxReplyBytes) + `"}`)); err == nil {
		t.Error("a huge reply was taken")
	}
	out, err := receiveReply(framed(`{
		"failure": {"code": "key_revoked", "message": "m", "detail": "\u001b[2J"},
		"decision": {"rule": "\u001b[2J", "host": "` + strings.Repeat("h", 999) + `"},
		"report": {"decisions": {"allow": -1, "mine": 1}, "vault_calls": {"ok": -1}, "log": [` + strings.Repeat(`"\u001b",`, 99) + `""]},
		"sent": {"count": -1, "latest": [` + strings.Repeat("{},", 9999) + `{}]}}`))
	if err != nil {
		t.Fatal(err)
	}
	if err := out.Failure.err(); fault.CodeOf(err) != fault.Internal || strings.Contains(err.Error(), "\x1b") {
		t.Errorf("the failure became %s: %q", fault.CodeOf(err), err)
	}
	if d := out.Decision.Bounded(); d.Rule != "_[2J" || len(d.Host) > 256 {
		t.Errorf("the decision became %+v", d)
	}
	if sent := out.Sent.Bounded(); sent.Count != 0 || len(out.Sent.Outbound.Latest) > 0 {
		t.Errorf("the sum became %+v", sent)
	}
	var log strings.Builder
	out.Report.publish(slog.New(slog.NewTextHandler(&log, nil))) // a counter panics at a negative number
	if lines := strings.Count(log.String(), "text=_\n"); lines != maxReportLines {
		t.Errorf("the log got %d lines: %s", lines, &log)
	}
}

func TestALogOfTinyLinesIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	if err := os.WriteFile(path, []byte(strings.Repeat(`{"v":1}`+"\n", 1000)), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := audit.Read(path); err == nil || !audit.Sum(path, audit.Start{}).Incomplete() {
		t.Errorf("reading gave %v, or the sum passes for complete", err)
	}
}

func TestEitherClockEndsALease(t *testing.T) {
	good := *deadlineAt(time.Now().Add(time.Hour))
	for end, want := range map[deadline]bool{good: false, {Boot: good.Boot}: true, {Wall: good.Wall}: true} {
		var l lease
		l.set(&end, false, func() {})
		if l.stop(); l.lapsed() != want {
			t.Errorf("%+v: lapsed is not %v", end, want)
		}
	}
}
