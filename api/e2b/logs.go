package e2b

import (
	"cmp"
	"encoding/json"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/yurt-sandbox/yurt/api/internal/rest"
	"github.com/yurt-sandbox/yurt/internal/fault"
)

const defaultLogLimit = 1000

var levels = []string{"debug", "info", "warn", "error"}

type logEntry struct {
	Timestamp time.Time `json:"timestamp"`
	Level     string    `json:"level"`
	Message   string    `json:"message"`
	Fields    struct{}  `json:"fields"`
}

type logLine struct {
	Timestamp time.Time `json:"timestamp"`
	Line      string    `json:"line"` // a JSON object
}

// logEntries returns the entries from a time in milliseconds, which the parameter named from holds.
func (a sandboxAPI) logEntries(c call, from string) ([]logEntry, error) {
	query := c.URL.Query()
	direction, level := cmp.Or(query.Get("direction"), "forward"), slices.Index(levels, cmp.Or(query.Get("level"), "debug"))
	if level < 0 || (direction != "forward" && direction != "backward") {
		return nil, fault.New(fault.Invalid, "direction must be forward or backward, and level one of %s", strings.Join(levels, ", "))
	}
	first, last := int64(0), int64(math.MaxInt64)
	var fromErr error
	if direction == "backward" {
		last, fromErr = c.number(from, last)
	} else {
		first, fromErr = c.number(from, first)
	}
	limit, limitErr := c.number("limit", defaultLogLimit)
	if err := cmp.Or(fromErr, limitErr); err != nil {
		return nil, err
	}
	events, err := a.sandboxes.Logs(c.Context(), c.caller, c.id())
	if err != nil {
		return nil, err
	}
	entries := []logEntry{}
	for _, event := range events {
		at := event.Time.UnixMilli()
		if first <= at && at <= last && slices.Index(levels, event.Level) >= level && strings.Contains(event.Message, query.Get("search")) {
			entries = append(entries, logEntry{Timestamp: timestamp(event.Time), Level: event.Level, Message: event.Message})
		}
	}
	if direction == "backward" {
		slices.Reverse(entries)
	}
	return entries[:min(int64(len(entries)), limit)], nil
}

func (a sandboxAPI) logsV1(c call) error {
	entries, err := a.logEntries(c, "start")
	lines := rest.Map(entries, func(entry logEntry) logLine {
		line, _ := json.Marshal(map[string]string{"level": entry.Level, "message": entry.Message, "logger": "yurt"}) // strings always encode
		return logLine{entry.Timestamp, string(line)}
	})
	return c.reply(http.StatusOK, map[string]any{"logs": lines, "logEntries": entries}, err)
}

func (a sandboxAPI) logsV2(c call) error {
	entries, err := a.logEntries(c, "cursor")
	return c.reply(http.StatusOK, map[string]any{"logs": entries}, err)
}
