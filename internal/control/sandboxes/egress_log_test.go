package sandboxes

import (
	"errors"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/internal/egress/audit"
	"github.com/yurt-sandbox/yurt/internal/lifecycle"
)

func TestALogThatMayLackANodesPartSaysSo(t *testing.T) {
	now := time.Now()
	for name, c := range map[string]struct {
		record     lifecycle.Record
		failure    error
		incomplete bool
	}{
		"moved between nodes that answer": {lifecycle.Record{NodeID: "a", Moved: lifecycle.Moved{From: "b"}, StartedAt: now}, nil, false},
		"ended":                           {lifecycle.Record{}, nil, false},
		"a node is silent":                {lifecycle.Record{}, errors.New("timeout"), true},
		"moved from a dead node":          {lifecycle.Record{NodeID: "a", Moved: lifecycle.Moved{From: "dead"}}, nil, true},
		"paused on a dead node":           {lifecycle.Record{NodeID: "dead"}, nil, true},
		"older than a node keeps logs":    {lifecycle.Record{NodeID: "a", StartedAt: now.Add(-2 * audit.Retention)}, nil, true},
	} {
		logs := nodeLogs{decisions: []audit.Decision{{Host: "a.test"}}, asked: []string{"a", "b"}, failure: c.failure}
		if log := logs.joined(c.record, now); audit.Incomplete(log) != c.incomplete || log[0].Host != "a.test" {
			t.Errorf("%s: %+v", name, log)
		}
	}
}
