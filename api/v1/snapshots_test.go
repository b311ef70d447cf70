package v1

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/yurt-sandbox/yurt/api/model"
	"github.com/yurt-sandbox/yurt/internal/guest"
)

func TestARewindHasOneTargetInThePast(t *testing.T) {
	now := time.Date(2030, 1, 2, 15, 0, 0, 0, time.UTC)
	for body, want := range map[string]string{
		`{"snapshot": "ready"}`:                 "ready",
		`{"seconds_ago": 300}`:                  "14:55:00",
		`{"time": "2030-01-02T16:00:30+01:00"}`: "15:00:30",
		`{"time": "2030-01-02T16:00:00Z"}`:      "in the future",
		`{"time": "5m"}`:                        `"5m" is not a time`,
		`{"seconds_ago": -5}`:                   "at least 1",
		`{"seconds_ago": 5, "snapshot": "a"}`:   "exactly one",
		`{}`:                                    "exactly one",
	} {
		var request model.RewindRequest
		err := decodeJSON([]byte(body), &request)
		target, checkErr := rewindRequest(request, now)
		got := target.Snapshot + target.Time.UTC().Format(time.TimeOnly)
		if err != nil {
			got = err.Error()
		} else if checkErr != nil {
			got = checkErr.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s gave %q, want %q", body, got, want)
		}
	}
}

func TestAPathThatIsNotUTF8SurvivesJSON(t *testing.T) {
	file := guest.FileState{Type: "file", Mode: 0o644}
	for want, change := range map[string]guest.FileChange{
		model.ChangeAdded:   {Path: "/\xff", After: file},
		model.ChangeChanged: {Path: "/\xfe", Before: file, After: guest.FileState{Type: "symlink"}},
		model.ChangeDeleted: {Path: "/\xfd", Before: file},
	} {
		var got model.FileChange
		encoded, _ := json.Marshal(fileChangeOf(change))
		if err := json.Unmarshal(encoded, &got); err != nil || got.Change != want || string(got.RawPath) != change.Path {
			t.Errorf("%q, which was %s, became %s", change.Path, want, encoded)
		}
	}
}
