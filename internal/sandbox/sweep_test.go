package sandbox

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/nodeapi"
)

func TestSweepBoundsTheLogsOfEndedSandboxes(t *testing.T) {
	s := bare(t, nodeapi.Running)
	h := s.host
	check(t, os.Mkdir(h.auditDir(), 0o700))
	logs := []struct {
		id   string
		size int
		age  time.Duration
		kept bool
	}{
		{s.id, 500, 2 * auditRetention, true},
		{"empty", 0, 0, false},
		{"newest", 60, time.Minute, true},
		{"fits", 40, time.Hour, true},
		{"beyond", 1, 2 * time.Hour, false},
	}
	for _, log := range logs {
		path := h.auditPath("acme", log.id)
		check(t, errors.Join(os.WriteFile(path, make([]byte, log.size), 0o600), os.Chtimes(path, time.Time{}, time.Now().Add(-log.age))))
	}
	h.sweepAuditLogs(100)
	for _, log := range logs {
		if exists(h.auditPath("acme", log.id)) != log.kept {
			t.Errorf("%+v: the opposite happened", log)
		}
	}
}

func TestSweepRemovesOnlyTheDirectoriesOfUnknownSandboxes(t *testing.T) {
	s := bare(t, nodeapi.Preparing)
	stray, foreign := filepath.Join(filepath.Dir(s.dir), newID()), filepath.Join(filepath.Dir(s.dir), "lost+found")
	check(t, errors.Join(os.Mkdir(stray, 0o700), os.Mkdir(foreign, 0o700)))
	if err := s.host.sweepOrphans(); errors.Is(err, os.ErrPermission) {
		t.Skip("unmounting needs root")
	} else {
		check(t, err)
	}
	if exists(stray) || !exists(foreign) || !exists(s.dir) {
		t.Errorf("left are the stray one (%t), lost+found (%t) and one that is starting (%t)", exists(stray), exists(foreign), exists(s.dir))
	}
}

func TestDisowningASlotEndsItsSuccessor(t *testing.T) {
	slot, resumed := bare(t, ended), bare(t, nodeapi.Running)
	slot.successor = resumed
	if spared := slot.Disown("nobody wants it"); spared || !resumed.Ended() {
		t.Error("it runs on")
	}
}
